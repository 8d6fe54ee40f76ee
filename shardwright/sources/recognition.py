"""Tells a source's layout and its recipe by one rule: the reading that explains the folder wins.

Each layout says which files it would use and how. The job stops where two readings explain the
folder, or where annotations are left that none explains. `accounting` does the same for the images,
once all of them have been listed.
"""

import dataclasses
import itertools
import posixpath
from collections.abc import Collection

from shardwright.errors import Reject, UsageError, choices, some
from shardwright.features.boxes import BoxesFeature
from shardwright.features.image import ImageFeature
from shardwright.manifest.columns import IMAGE_COLUMNS, SPLIT_COLUMNS, fill
from shardwright.recipe import loading
from shardwright.recipe.model import Recipe
from shardwright.sources import LAYOUTS, objects, sniff, unexplained
from shardwright.sources.folders.class_tree import classes_among
from shardwright.sources.table import Reading, Source

_ROWS_COMPARED = 200
_AS_CLASSES = "--layout folders reads its folders as classes."


def recognise(source: Source, recipe: Recipe) -> str:
    """Returns the layout from which `recipe` can be filled."""
    recipe = objects.as_detection(recipe)
    if (name := recipe.source.layout) not in ("auto", "samples"):
        return _named(name, source, recipe)
    claims = (layout.claims for layout in LAYOUTS.values() if layout.claims)
    if certain := _certain(source, recipe):
        return certain
    if not (source.is_folder or any(own(*item) for own in claims for item in source.heads.items())):
        return "manifest"  # No tool claims the file, so it need not be opened here.
    return _winner(source, recipe, _readings(source, recipe))


def suitable_recipe(source: Source, recipe: Recipe, *, was_named: bool) -> str | None:
    """Returns the packaged recipe to use in place of one that would pass over annotations."""
    recipe, name = objects.as_detection(recipe), recipe.source.layout
    if _needs(recipe) or not recipe.features.having(ImageFeature):
        return None
    if name != "auto":
        explains = LAYOUTS[name].explains if name in LAYOUTS and not was_named else None
        reading = explains(source, recipe) if explains else None
        fallback = "detection" if explains and LAYOUTS[name].claims else None
        usual = {} if was_named else {"pairs": "pairs"}
        return (
            reading.recipe if reading else (usual | {"masks": "segmentation"}).get(name, fallback)
        )
    if _certain(source, recipe) or (was_named and not source.is_folder):
        return None
    readings = _readings(source, recipe)
    reading = readings.get(_winner(source, recipe, readings))
    if reading and reading.recipe and was_named:
        raise UsageError(
            f"{source.location} holds {_described(reading)}, which this recipe would ignore. "
            f"--recipe {reading.recipe} keeps them, and {_AS_CLASSES}"
        )
    return reading.recipe if reading else None


def refuse_if_missed(source: Source, recipe: Recipe, names: Collection[str]) -> None:
    """Refuses annotations that the full listing of class folders has met, and the look has not."""
    names = [f"{source.location}/{name}"[len(source.folder) + 1 :] for name in names]
    seen = source.seen
    complete = {*seen.folders} - seen.cut_short
    for name in (name for name in names if name[: name.rfind("/") + 1] not in complete):
        late = dataclasses.replace(source)
        heads = {name: sniff.head_of(f"{source.folder}/{name}", source.text_encoding)}
        vars(late).update(folder=source.folder, seen=dataclasses.replace(seen, heads=heads))
        for layout, reading in _readings(late, recipe).items():
            if name in reading.files:
                remedy = (
                    "Give that file as the source"
                    if layout == "manifest"
                    else f"--layout {layout} reads it"
                )
                raise UsageError(f"{source.folder} also holds {name}. {remedy}. {_AS_CLASSES}")


def _certain(source: Source, recipe: Recipe) -> str | None:
    tests = ((name, layout.recognises) for name, layout in LAYOUTS.items())
    return next((name for name, test in tests if test and test(source, recipe)), None)


def _needs(recipe: Recipe) -> str:
    features = recipe.features
    if features.having(BoxesFeature):
        return "boxes"
    if features.pair:
        return "pairs"
    return "masks" if any(f.role == "mask" and f.needs_geometry for f in features.values()) else ""


def _readings(source: Source, recipe: Recipe) -> dict[str, Reading]:
    """Returns by layout the readings of the source. Of two that use one file, the first stays."""
    if not recipe.features.having(ImageFeature):
        return {}
    found: dict[str, Reading] = {}
    for name, layout in LAYOUTS.items():
        reading = layout.explains(source, recipe) if layout.explains else None
        if reading and all(reading.files.isdisjoint(other.files) for other in found.values()):
            found[name] = reading
    return found


def _winner(source: Source, recipe: Recipe, readings: dict[str, Reading]) -> str:
    needs = _needs(recipe)
    fitting = (
        {name: one for name, one in readings.items() if one.kind == needs}
        or {name: one for name, one in readings.items() if needs == "masks" and one.kind == "boxes"}
        or {name: one for name, one in readings.items() if one.kind not in ("list", "captions")}
        or readings
    )
    if needs == "pairs" and not any(one.kind == needs for one in fitting.values()):
        return "manifest" if "manifest" in readings or not source.is_folder else "pairs"
    fitting = {name: one for name, one in fitting.items() if not _yields(one, fitting)}
    if not source.is_folder:
        return next(iter(fitting), "manifest")
    if len(fitting) == 2 and "manifest" in fitting and _table_repeats(source, recipe, fitting):
        del fitting["manifest"]
    if len(fitting) > 1:
        ways = (f"--layout {name} takes {_described(one)}" for name, one in fitting.items())
        raise UsageError(
            f"{source.location} can be read in several ways: {some(ways)}. Choose one."
        )
    name, best = next(iter(fitting.items()), ("", None))
    if not needs and recipe.features.having(ImageFeature):
        _refuse_doubts(source, name, best)
    return name or {"boxes": "voc", "masks": "masks"}.get(needs, "folders")


def _yields(reading: Reading, others: dict[str, Reading]) -> bool:
    """Folders of pairs give way only to a table that pairs them too."""
    other = others.get(reading.yields_to)
    return bool(other and (reading.kind != "pairs" or other.kind == "pairs"))


def _table_repeats(source: Source, recipe: Recipe, readings: dict[str, Reading]) -> bool:
    """True if one table has only the boxes of the export beside it, as scripts make them."""
    if len(readings["manifest"].files) > 1 or any(one.kind != "boxes" for one in readings.values()):
        return False
    plain = loading.load("detection")[0].replace(source=recipe.source.replace(layout="manifest"))

    def boxes_by_image(layout: str) -> dict[str, list[tuple[object, ...]]]:
        table = LAYOUTS[layout].read(source, plain, None)
        template = table.inferred.get("image") or table.offered("").usual(IMAGE_COLUMNS, "", "")
        has_splits = layout == "manifest" and not {*SPLIT_COLUMNS}.isdisjoint(table.columns)
        return {
            posixpath.basename(fill(template or "", row)): sorted(
                (box.label, *map(round, box.corners)) for box in row.annotation.boxes
            )
            for row in itertools.islice(table.rows, 0 if has_splits else _ROWS_COMPARED)
            if row.annotation and row.annotation.boxes
        }

    try:
        one, other = map(boxes_by_image, readings)
    except (UsageError, Reject):
        return False
    shared = one.keys() & other.keys()
    return bool(shared) and all(one[name] == other[name] for name in shared)


def _refuse_doubts(source: Source, name: str, best: Reading | None) -> None:
    if not (best and best.kind == "boxes") and (what := unexplained.known_kind(source.seen)):
        raise UsageError(f"{source.location} holds {what} {_AS_CLASSES}")
    if not best or best.kind == "list":
        if what := unexplained.annotations(source, best.files if best else frozenset()):
            other = f"--layout {name} reads {min(best.files)} alone." if best else _AS_CLASSES
            raise UsageError(f"{source.location} holds {what} {other}")
        return
    doubt = best.doubt
    holders = {posixpath.dirname(file) + "/" for file in best.files} & source.seen.images.keys()
    if best.per_image and len(classes := classes_among(holders)) > 1:
        doubt = f"in folders that may be classes ({some(sorted(classes), 3)})"
    if doubt:
        raise UsageError(
            f"{source.location} holds {_described(best)} {doubt}. --layout {name} keeps the "
            f"{best.kind}, and {best.otherwise or _AS_CLASSES}"
        )


def _described(reading: Reading) -> str:
    example = min(reading.files).rstrip("/") or "beside the images"
    return f"{'the rows' if reading.kind == 'list' else reading.kind} ({example})"


def _named(name: str, source: Source, recipe: Recipe) -> str:
    if name not in LAYOUTS:
        raise UsageError(f"There is no layout {name!r}. {choices(name, LAYOUTS)}")
    layout = LAYOUTS[name]
    reading = layout.explains(source, recipe) if layout.claims and layout.explains else None
    if not (source.is_folder or reading or name in ("records", "manifest", "webdataset")):
        raise UsageError(f"--layout {name} reads a folder, and {source.location} is not one.")
    takes_boxes = recipe.features.having(BoxesFeature) or recipe.features.outlined
    if layout.claims and not takes_boxes and not (reading and reading.recipe != "detection"):
        raise UsageError(f"--layout {name} gives boxes, so it needs --recipe detection.")
    return name
