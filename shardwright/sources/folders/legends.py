"""The names and colours of a folder's masks: from a tool's file, or those of a public set."""

import contextlib
import re
import shlex

import numpy as np
from PIL import Image

from shardwright import storage
from shardwright.errors import Reject, UsageError, some
from shardwright.imaging import colours, decode
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.notices import Notice
from shardwright.recipe.model import Recipe
from shardwright.runtime import limits
from shardwright.sources import files, label_files
from shardwright.sources.table import Source, Table

_LEGEND = re.compile(
    r"(.*/)?(label_?map|label_?colou?rs|class_?dict|_?classes|class_?names|labels|codes)"
    r"\.(txt|csv)",
    re.IGNORECASE,
)
_CAMVID_MASK = re.compile(r"annot/[^/]+$|_L\.png$")
_CAMVID = {
    "Animal": "#408040", "Archway": "#c00080", "Bicyclist": "#0080c0", "Bridge": "#008040",
    "Building": "#800000", "Car": "#400080", "CartLuggagePram": "#4000c0", "Child": "#c08040",
    "Column_Pole": "#c0c080", "Fence": "#404080", "LaneMkgsDriv": "#8000c0",
    "LaneMkgsNonDriv": "#c00040", "Misc_Text": "#808040", "MotorcycleScooter": "#c000c0",
    "OtherMoving": "#804040", "ParkingBlock": "#40c080", "Pedestrian": "#404000",
    "Road": "#804080", "RoadShoulder": "#8080c0", "Sidewalk": "#0000c0", "SignSymbol": "#c08080",
    "Sky": "#808080", "SUVPickupTruck": "#4080c0", "TrafficCone": "#000040",
    "TrafficLight": "#004040", "Train": "#c04080", "Tree": "#808000", "Truck_Bus": "#c080c0",
    "Tunnel": "#400040", "VegetationMisc": "#c0c000", "Void": "#000000", "Wall": "#40c000",
}  # fmt: skip


def take(source: Source, recipe: Recipe, table: Table, names: list[str], mask: str) -> list[str]:
    """Gives them to the table, and returns the files that they came from. `mask` is the first."""
    found = _legends(source, recipe, names)
    if not found:
        _take_public(table, mask, may_name=not _is_given(recipe))
        return []
    name = next((name for name, (_, classes) in found.items() if classes), next(iter(found)))
    path, (vocabulary, classes) = f"{source.folder}/{name}", found[name]
    if recipe.labels.file and storage.real(recipe.labels.file) != storage.real(path):
        return []
    other = next((other for other, (own, _) in found.items() if own != vocabulary), None)
    if other and not recipe.labels.file:
        options = (f"--labels {shlex.quote(f'{source.folder}/{one}')}" for one in (name, other))
        raise UsageError(f"{name} and {other} list different classes. Choose: {some(options)}")
    table.vocabulary = vocabulary
    try:
        known = colours.colour_map(classes or [])
    except ValueError as error:
        raise UsageError(f"{path}: {error}. Change one.") from None
    image = _opened(mask) if known else None
    # A palette mask's classes are its indices, unless the legend knows better.
    if known and (not image or image.mode != "P" or _is_mapped_elsewhere(image, known)):
        table.colours = known
    table.warnings.append(
        Notice(
            "legend_used",
            f"The classes{' and their colours' if table.colours else ''} are those of {name}.",
        )
    )
    return list(found)


def _is_given(recipe: Recipe) -> bool:
    return bool(recipe.labels.file or recipe.labels.names) or _has_colours(recipe)


def _has_colours(recipe: Recipe) -> bool:
    return any(getattr(feature, "colours", None) for feature in recipe.features.values())


def _legends(
    source: Source, recipe: Recipe, names: list[str]
) -> dict[str, tuple[Vocabulary, colours.Legend | None]]:
    encoding, found = recipe.source.text_encoding, {}
    for name in filter(_LEGEND.fullmatch, names):
        with contextlib.suppress(UsageError):  # It may be a table of something else.
            vocabulary = label_files.read(path := f"{source.folder}/{name}", 0, encoding, source)
            if vocabulary.classes <= 256 and not any(map(files.is_wanted, vocabulary.numbers)):
                found[name] = vocabulary, label_files.legend_in(path, encoding)
    return found


def _take_public(table: Table, mask: str, *, may_name: bool) -> None:
    if _CAMVID_MASK.search(mask) and may_name:
        title, known = "CamVid's 32 classes", {rgb: at for at, rgb in enumerate(_CAMVID.values())}
        vocabulary = Vocabulary.of({name: at for at, name in enumerate(_CAMVID)})
    elif "/segmentationclass/" in mask.lower():
        title, known, vocabulary = "Pascal VOC's palette", _voc_palette(), None
    else:
        return
    image = _opened(mask)
    if image and image.mode in ("RGB", "RGBA"):
        pixels = np.asarray(image.convert("RGB"))
        with contextlib.suppress(Reject):
            colours.from_colours(pixels, known)
            if (pixels != pixels[..., :1]).any():
                table.colours, table.vocabulary = known, vocabulary
                table.colours_from = title


def _voc_palette() -> dict[str, int]:
    """A class's bits are dealt to red, green and blue in turn, from their top bits down."""

    def channel(number: int, first: int) -> int:
        return sum((number >> (first + 3 * at) & 1) << (7 - at) for at in range(3))

    numbers = (*range(64), 255)
    return {"#" + bytes(channel(n, first) for first in range(3)).hex(): n for n in numbers}


def _opened(mask: str) -> Image.Image | None:
    with contextlib.suppress(Reject, storage.Missing):  # Its own row will report that.
        image = decode.open_header(storage.read(mask))
        with decode.decoding():
            if image.width * image.height <= limits.PIXELS:
                image.load()
                return image
    return None


def _is_mapped_elsewhere(image: Image.Image, known: dict[str, int]) -> bool:
    try:
        classes = colours.from_colours(np.asarray(image.convert("RGB")), known)
    except Reject:
        return False
    return bool((classes != np.asarray(image)).any())
