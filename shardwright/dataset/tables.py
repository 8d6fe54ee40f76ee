"""Recipes and features as they are stored, apart from the structs that hold them in memory."""

from typing import Any

import msgspec

from shardwright.features import tag_of
from shardwright.features.collection import Features
from shardwright.recipe.model import Recipe

# Format 1 writes these keys in this order, and always. Never change them. A later key is written
# only where it is not at its default, so that adding one changes no existing dataset.
VERSION_1_FEATURES = {
    "image": "from resize upscale filter resizer encoding quality optimize reencode min_side "
    "max_aspect max_pixels keys as_found found",
    "label": "from optional one_hot tensor separator name_keys classes",
    "column": "from value dtype fill",
    "array": "from member optional source_shape source_dtype slice nodata mean variance stats "
    "fill dtype shape encoding mask",
    "mask": "from colours ignore frame format_key",
    "boxes": "label units frame attributes",
    "stored": "kind count is_label",
}
_VERSION_1_SECTIONS = {
    "source": "layout columns text_encoding id range limit max_file_mb",
    "labels": "file names first pbtxt",
    "splits": "column ratios folds stratify group rename drop",
    "shards": "name first records count min_records batch shuffle compression index",
}


def recipe_table(recipe: Recipe) -> dict[str, Any]:
    table = _table(recipe, "features seed source labels splits shards")
    sections = {key: _table(getattr(recipe, key), old) for key, old in _VERSION_1_SECTIONS.items()}
    return table | sections | {"features": features_table(recipe.features)}


def features_table(features: Features) -> dict[str, Any]:
    return {
        key: {"type": tag_of(f)} | _table(f, VERSION_1_FEATURES.get(tag_of(f), ""))
        for key, f in features.items()
    }


def _table(struct: msgspec.Struct, version_1: str) -> dict[str, Any]:
    values = msgspec.json.decode(msgspec.json.encode(struct))
    fields = msgspec.structs.fields(struct)
    later = [f.encode_name for f in fields if getattr(struct, f.name) != _default(f)]
    return {key: values[key] for key in (*version_1.split(), *later)} if version_1 else values


def _default(field: msgspec.structs.FieldInfo) -> object:
    return field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
