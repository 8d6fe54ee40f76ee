"""Applies the options of `convert`, which are shorthand for keys of a recipe."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from shardwright import storage
from shardwright.errors import UsageError, choices
from shardwright.features.cropping import OBJECT
from shardwright.manifest.columns import column_name, label_name
from shardwright.recipe import loading
from shardwright.recipe.model import Recipe
from shardwright.recipe.option_table import RECIPE_OPTIONS, flag

Table = dict[str, Any]

_BOXES = ("boxes", "instances")
_FIRST_FRAME = {
    "frame/index": {"type": "column", "value": "0", "dtype": "int"},
    "frame/time": {"type": "column", "value": "0", "dtype": "float"},
}
# These say how a picture is opened and stored, so they apply to both pictures of a pair.
_OF_BOTH_PICTURES = ("encoding", "quality", "channels", "window", "filter", "frames", "max_pixels")
_COLUMN_TYPES = {
    "str": "text",
    "string": "text",
    "bytes": "text",
    "int64": "int",
    "float32": "float",
}


def apply(recipe: Recipe, options: Mapping[str, Any]) -> Recipe:
    """Overrides a recipe with options, which are spelled as flags are but with underscores."""
    written: Table = msgspec.to_builtins(recipe)
    flags: dict[str, str] = {}
    given = {name: value for name, value in options.items() if value is not None}
    if name := min(given.keys() - RECIPE_OPTIONS.keys(), default=""):
        raise UsageError(f"There is no option {name!r}. {choices(name, RECIPE_OPTIONS)}")
    for one, other in (("split", "folds"), ("shards", "records_per_shard"), ("label", "no_label")):
        if one in given and given.get(other, False) is not False:
            raise UsageError(f"Give either {flag(one)} or {flag(other)}, not both.")
    # --label means something else beside --rle, and these two replace the label's feature.
    rank = {"rle": -1, "tile": -1, "crop": -1, "label_encoding": 1, "no_label": 2}
    for name, value in sorted(given.items(), key=lambda item: rank.get(item[0], 0)):
        for key in _SPECIAL.get(name, _plain)(written, name, value):
            flags[key] = flag(name)
    try:
        return loading.build(written)
    except loading.Mistake as mistake:
        where = flags.get(mistake.key)
        raise UsageError(f"{where}: {mistake}" if where else f"{mistake}.") from mistake


def _set(written: Table, name: str, value: Any, **others: Any) -> list[str]:
    """Sets the option's own key, and `others` beside it. Returns the key's full name."""
    section, _, key = RECIPE_OPTIONS[name].key.rpartition(".")
    if section.startswith("<"):
        section, table = _feature(written, section.strip("<>").split("|"), name)
    else:
        table = written.setdefault(section, {}) if section else written
    table.update({key: value, **others})
    if table.get("type") == "pair" and name in _OF_BOTH_PICTURES:
        for feature in written["features"].values():
            feature.update({key: value} if feature["type"] == "pair" else {})
    return [f"{section}.{key}".lstrip(".")]


def _feature(written: Table, types: list[str], name: str) -> tuple[str, Table]:
    for wanted in types:
        for key, feature in written["features"].items():
            if feature["type"] == wanted or (feature["type"], wanted) == ("pair", "image"):
                return f"features.{key}", feature
    raise UsageError(f"{flag(name)} needs a feature of type {' or '.join(types)}; there is none.")


def _plain(written: Table, name: str, value: Any) -> list[str]:
    kind = RECIPE_OPTIONS[name].kind
    if kind == "path":
        value = storage.absolute(value)
    elif kind == "word" and isinstance(value, str):
        value = value.lower().replace("jpg", "jpeg")
    return _set(written, name, value)


def _label(written: Table, name: str, value: Any) -> list[str]:
    types = {feature["type"] for feature in written["features"].values()}
    value = value if isinstance(value, str) else ",".join(value)
    if "target" in types:
        _feature(written, ["target"], name)[1]["from"] = value
        return []
    objects = (f for f in written["features"].values() if f["type"] in _BOXES or f.get("rle"))
    if "label" not in types and (feature := next(objects, None)):
        feature["label"] = value
        return []
    if "label" not in types:
        written["features"]["label"] = {"type": "label"}
    return _set(written, name, value, optional=False)


def _caption(written: Table, name: str, value: Any) -> list[str]:
    if not any(feature["type"] == "caption" for feature in written["features"].values()):
        if "caption" in written["features"]:
            raise UsageError("--caption: the records have a key named `caption` already.")
        written["features"]["caption"] = {"type": "caption"}
    return _set(written, name, value)


def _target(written: Table, name: str, value: Any) -> list[str]:
    pair = [key for key, feature in written["features"].items() if feature["type"] == "pair"]
    if len(pair) != 2:
        raise UsageError("--target names the second picture of a pair, with --recipe pairs.")
    written["features"][pair[1]]["from"] = value
    return [f"features.{pair[1]}.from"]


def _no_label(written: Table, name: str, value: Any) -> list[str]:
    for key, feature in list(written["features"].items()) if value else ():
        if feature["type"] in ("label", "target"):
            del written["features"][key]
        elif feature["type"] in _BOXES:
            feature["one_class"] = True
    return []


def _labels(written: Table, name: str, value: Any) -> list[str]:
    if isinstance(value, str | os.PathLike):
        return _set(written, name, storage.absolute(value), names=None)
    return _set(written, name, None, names=value.tolist() if hasattr(value, "tolist") else value)


def _rename_label(written: Table, name: str, value: Any) -> list[str]:
    if isinstance(value, Mapping):
        parts = [[str(old), str(new)] for old, new in value.items()]
    else:
        parts = [text.split("=") for text in ([value] if isinstance(value, str) else value)]
    pairs = {label_name(pair[0]): label_name(pair[1]) for pair in parts if len(pair) == 2}
    if len(pairs) != len(parts) or not all([*pairs, *pairs.values()]):
        raise UsageError("--rename-label takes OLD=NEW, once for each old name.")
    return [key.rpartition(".")[0] for key in _set(written, name, pairs)]


def _label_encoding(written: Table, name: str, value: Any) -> list[str]:
    encodings = ("index", "one-hot", "tensor", "one-hot-tensor", "float")
    if value not in encodings:
        raise UsageError(f"{flag(name)}: {choices(str(value), encodings)}")
    if value == "float":
        where, label = _feature(written, ["label", "target"], name)
        written["features"][where.removeprefix("features.")] = {
            "type": "target",
            "from": label.get("from"),
        }
        return []
    return _set(written, name, "one-hot" in value, tensor="tensor" in value)


def _keep(written: Table, name: str, value: Any) -> list[str]:
    keys = []
    for item in _items(value):
        column, _, dtype = item.partition(":")
        taken = written["features"].get(column)
        if taken and (taken["type"] != "caption" or taken.get("from")):
            raise UsageError(f"--keep {column}: the records have a key of that name already.")
        dtype = _COLUMN_TYPES.get(dtype.lower(), dtype.lower()) or "text"
        kind = {"list": "list", "label": "category"}.get(dtype)
        typed = {"type": kind} if kind else {"type": "column", "dtype": dtype}
        written["features"].pop(column, None)
        written["features"][column] = typed | {"from": column}
        keys.append(f"features.{column}.dtype")
    return keys


def _tile(written: Table, name: str, value: Any) -> list[str]:
    if not any(feature["type"] == "tile" for feature in written["features"].values()):
        if "tile" in written["features"]:
            written["features"]["tiles"] = {"type": "tile"}
        written["features"].setdefault("tile", {"type": "tile"})
    return _set(written, name, value)


def _frames(written: Table, name: str, value: Any) -> list[str]:
    """The first frame needs no splitting, so it goes with tiles, boxes and all else."""
    features, take = written["features"], str(value).lower().replace(" ", "")
    for key in [key for key, feature in features.items() if feature["type"] == "frames"]:
        del features[key]
    for key in _FIRST_FRAME:
        features.pop(key, None)
    if take == "first":
        features |= _FIRST_FRAME
        return _set(written, name, take)
    if "frame" in features:
        raise UsageError("--frames needs the name `frame`, which another feature has.")
    features["frame"] = {"type": "frames", "take": take}
    return [*_set(written, name, None), "features.frame"]


def _of_tiles(written: Table, name: str, value: Any) -> list[str]:
    if any(feature["type"] == "tile" for feature in written["features"].values()):
        return _set(written, name, value)
    if value:
        raise UsageError(f"{flag(name)} needs --tile.")
    return []


def format_name(value: Any) -> str:
    return re.sub("[_-]", "", str(value).lower())


def _joined(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _crop(written: Table, name: str, value: Any) -> list[str]:
    """The columns' names may tell their order, and that they hold a centre or a size."""
    parts = _items(_joined(value))
    words = {
        part: {*re.findall(r"[a-z]+", re.sub("(min|max|box)", r" \1 ", column_name(part)))}
        for part in parts
    }
    ends = {"max", "right", "bottom", "w", "width", "h", "height"}
    across, down = (
        sorted((part for part in parts if words[part] & axis), key=lambda p: bool(words[p] & ends))
        for axis in (
            {"x", "cx", "xc", "left", "right", "w", "width"},
            {"y", "cy", "yc", "top", "bottom", "h", "height"},
        )
    )
    if len(across) == len(down) == 2 and sorted(across + down) == sorted(parts):
        parts = [across[0], down[0], across[1], down[1]]
    is_sized = (
        len(parts) == 4 and words[parts[2]] & {"w", "width"} and words[parts[3]] & {"h", "height"}
    )
    is_centred = is_sized and any(
        "cent" in word or word in ("c", "cx", "xc") for word in words[parts[0]]
    )
    return _set(
        written, name, parts, crop_format="cxcywh" if is_centred else "xywh" if is_sized else None
    )


def _box_format(written: Table, name: str, value: Any) -> list[str]:
    for key, feature in written["features"].items():
        if feature.get("crop") and feature["crop"] != [OBJECT]:
            feature["crop_format"] = str(value).lower()
            return [f"features.{key}.crop_format"]
    return _plain(written, name, value)


def _mask_threshold(written: Table, name: str, value: Any) -> list[str]:
    text = str(value).lower()
    return _set(written, name, int(text) if text.isdecimal() else text, is_binary=False)


def _split(written: Table, name: str, value: Any) -> list[str]:
    if not isinstance(value, Mapping):
        pairs = [item.partition("=") for item in _items(value)]
        try:
            value = {key.strip(): float(share.rstrip("%") or 1) for key, _, share in pairs}
        except ValueError:
            value = {}
        if not value or len(value) != len(pairs) or "" in value:
            raise UsageError("--split takes distinct names with shares, as in train=0.8,val=0.2.")
    return _set(written, name, dict(value), folds=None)


def _items(value: Any) -> list[str]:
    listed = [value] if isinstance(value, str) else value
    return [item.strip() for text in listed for item in text.split(",")]


_SPECIAL: dict[str, Callable[[Table, str, Any], list[str]]] = {
    "label": _label,
    "no_label": _no_label,
    "labels": _labels,
    "rename_label": _rename_label,
    "label_encoding": _label_encoding,
    "keep": _keep,
    "split": _split,
    "format": lambda written, name, value: _set(written, name, format_name(value)),
    "frames": _frames,
    "caption": _caption,
    "target": _target,
    "tile": _tile,
    "tile_overlap": _of_tiles,
    "skip_empty_tiles": _of_tiles,
    "crop": _crop,
    "box_format": _box_format,
    "crop_margin": lambda written, name, value: _set(written, name, str(value).removesuffix("px")),
    "window": lambda written, name, value: _set(written, name, _joined(value).lower()),
    "annotations": lambda written, name, value: _set(written, name, _items(value)),
    "annotator": lambda written, name, value: _set(written, name, _items(_joined(value))),
    "mask_threshold": _mask_threshold,
    "clip_boxes": lambda written, name, value: _plain(written, name, value) if value else [],
    "columns": lambda written, name, value: _set(written, name, _items(value)),
    "folds": lambda written, name, value: _set(written, name, value, ratios=None),
    "no_shuffle": lambda written, name, value: _set(written, name, not value),
    "shards": lambda written, name, value: _set(written, name, value, records=None, min_records=1),
    "records_per_shard": lambda written, name, value: _set(written, name, value, count=None),
}
