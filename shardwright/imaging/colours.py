"""The colours of class masks, and the files in which tools list them."""

import re
from collections.abc import Mapping

import numpy as np

from shardwright.errors import Reject
from shardwright.runtime.dtypes import Array

Legend = list[tuple[str, str | None]]

_RGB = r"(?P<rgb>\d{1,3}[\s,;]+\d{1,3}[\s,;]+\d{1,3}|#[0-9a-fA-F]{6})"
_LINES = (
    re.compile(rf"(?P<name>[^#:][^:]*):{_RGB}?:.*"),  # CVAT's labelmap.txt.
    re.compile(rf"{_RGB}[\s,;]+(?P<name>\D.*)"),  # CamVid's label_colors.txt.
    re.compile(
        rf"((?P<id>\d+)[\t,;]\s*)?(?P<name>[^#\t,;]+)[\t,;]\s*{_RGB}"
    ),  # Kaggle's class_dict.csv.
)
_HEADER = re.compile(r"[^\t,;\d]*|\D*(\b(r|red|rgb)\b|colou?r)\D*", re.IGNORECASE)
_GREY = 0x010101


def packed(colour: str) -> int:
    if re.fullmatch(r"#[0-9a-fA-F]{6}", colour):
        return int(colour[1:], 16)
    parts = [int(part) for part in re.findall(r"\d+", colour)]
    if len(parts) != 3 or max(parts) > 255:
        raise ValueError(f"the colour {colour!r} is neither '#rrggbb' nor 'r,g,b'")
    return int.from_bytes(bytes(parts), "big")


def legend(text: str) -> Legend | None:
    """Parses a list of classes with their colours, or returns None if the text is none."""
    lines = [line for raw in text.splitlines() if (line := raw.strip(" \t,;"))]
    lines = [line for line in lines if not line.startswith("# ") and len(line) < 500]
    for pattern in _LINES:
        found = [pattern.fullmatch(line.replace('"', "")) for line in lines]
        body = [*filter(None, found)]
        above = lines[: -len(body)]
        titled = len(above) <= min(2, len(body)) and all(map(_HEADER.fullmatch, above))
        ids = [match.groupdict().get("id") or str(at) for at, match in enumerate(body)]
        if body and all(found[-len(body) :]) and titled and ids == [*map(str, range(len(ids)))]:
            try:
                pairs = [(m["name"].strip(), m["rgb"] and f"#{packed(m['rgb']):06x}") for m in body]
            except ValueError:
                return None
            return pairs if any(colour for _, colour in pairs) else None
    return None


def colour_map(classes: Legend) -> dict[str, int]:
    known: dict[str, int] = {}
    for number, (name, colour) in enumerate(classes):
        if colour and (other := known.setdefault(colour, number)) != number:
            raise ValueError(f"{classes[other][0]!r} and {name!r} have the same colour")
    return known


def from_colours(rgb: Array, colours: Mapping[str, int]) -> Array:
    wide = rgb.astype(np.uint32)
    if not colours and (wide == wide[..., :1]).all():
        return wide[..., 0]
    values = wide[..., 0] << 16 | wide[..., 1] << 8 | wide[..., 2]
    found, known = np.unique(values), {packed(colour): n for colour, n in colours.items()}
    if unknown := [colour for colour in found.tolist() if colour not in known]:
        raise _without_class(unknown, bool(known))
    table = np.array([known[colour] for colour in found.tolist()], np.uint8)
    return table[np.searchsorted(found, values)]


def from_greys(values: Array, colours: Mapping[str, int], ignore: int) -> Array:
    """Returns a grey mask's classes: by the map if that has these greys, or else as they are."""
    known = {packed(colour): number for colour, number in colours.items()}
    greys = {colour // _GREY: number for colour, number in known.items() if not colour % _GREY}
    found = set(np.flatnonzero(np.bincount(values.ravel())).tolist())
    if found <= greys.keys() and (found != {0} or len(greys) == len(known)):
        return np.array([greys.get(grey, 0) for grey in range(256)], np.uint8)[values]
    all_grey = len(greys) == len(known)
    if all_grey and not found <= {*known.values(), ignore} - (greys.keys() - {0}):
        raise _without_class([grey * _GREY for grey in sorted(found - greys.keys())], True)
    return values


def _without_class(colours: list[int], has_map: bool) -> Reject:
    names = [f"#{colour:06x}" for colour in colours[:8]]
    return Reject(
        "unknown_colour" if has_map else "colour_mask",
        f"The mask has colours without a class: {', '.join(names)}. Give a colour "
        f'map with --colour-map FILE.json, such as {{"{names[0]}": 0}}.',
    )
