"""Features for anybody's TFRecords, from a survey of their keys."""

from typing import Any

from shardwright.errors import UsageError, choices
from shardwright.features.array import ArrayFeature
from shardwright.features.base import Feature
from shardwright.features.boxes import BoxesFeature
from shardwright.features.collection import Features
from shardwright.features.image import Fact, ImageFeature
from shardwright.features.label import LabelFeature
from shardwright.features.mask import MaskFeature
from shardwright.features.pair import PairFeature
from shardwright.features.stored import StoredFeature
from shardwright.features.survey import KeySurvey, Survey, sibling
from shardwright.manifest.rows import CORNERS

LABEL_KEYS = ("label", "image/class/label", "class", "target", "labels", "class_id", "image/label")
_IMAGE_FORMATS = {"jpeg", "png", "gif", "webp", "bmp"}
_FACT_NAMES: dict[str, Fact] = {
    "height": "height", "width": "width", "depth": "channels", "channels": "channels",
    "format": "format", "key/sha256": "sha256",
}  # fmt: skip


def infer(survey: Survey, label_key: str | None = None) -> Features:
    keys = dict(sorted(survey.features.items()))
    single = {
        key: found
        for key, found in keys.items()
        if (found.records, found.min_values, found.max_values) == (survey.records, 1, 1)
    }
    features: dict[str, Feature] = {}
    if label_key:
        _require_label(label_key, keys)
    label_key = label_key or next((key for key in LABEL_KEYS if key in keys), None)
    label = _label(keys[label_key]) if label_key else None
    for key, found in single.items():
        taken = Features(features).schema
        free = {k: f for k, f in single.items() if k not in taken}
        if not (label and key == label_key) and (feature := _pixels(key, found, free)):
            features[key] = feature
    if isinstance(image := features.get("image"), ImageFeature) and _has_depth_target(single):
        features |= _pair_with_depth(image)
    if label_key and label:
        features[label_key] = label
    for prefix in (key.removesuffix("/bbox/xmin") for key in keys if key.endswith("/bbox/xmin")):
        if all(f"{prefix}/bbox/{corner}" in keys for corner in CORNERS):
            features[prefix] = BoxesFeature()
    taken = Features(features).schema
    for key, found in keys.items():
        if key not in taken and len(found.kinds) == 1:
            # A list beside the boxes varies with them, whatever the first records show.
            per_box = any(
                key.startswith(f"{k}/") for k, f in features.items() if isinstance(f, BoxesFeature)
            )
            fixed = found.records == survey.records and found.min_values == found.max_values
            count = found.max_values if fixed and not per_box else None
            is_label = key == label_key and _is_plain_label(found)
            features[key] = StoredFeature(
                kind=min(found.kinds), count=count or None, is_label=is_label
            )
    return Features(features)


def _has_depth_target(keys: dict[str, KeySurvey]) -> bool:
    return "target" in keys and keys["target"].has_16_bit_greys


def _pair_with_depth(image: ImageFeature) -> dict[str, Feature]:
    """As a plain image, the target would be cut to 8 bits."""
    return {
        "image": PairFeature(encoding=image.encoding, keys=image.keys, as_found=True),
        "target": PairFeature(
            keys={}, as_found=True, is_target=True, dtype="uint16", channels=1, filter="nearest"
        ),
    }


def _require_label(key: str, keys: dict[str, KeySurvey]) -> None:
    if key not in keys:
        raise UsageError(f"The records have no key {key!r}. {choices(key, keys)}")
    if not (_label(keys[key]) or _is_plain_label(keys[key])):
        raise UsageError(f"The key {key!r} holds no labels. See `shardwright inspect`.")


def _is_plain_label(found: KeySurvey) -> bool:
    if found.kinds == {"float"}:
        return found.max_values == 1
    return found.kinds == {"bytes"} and found.contents <= {"text", "empty"}


def _label(found: KeySurvey) -> LabelFeature | None:
    if found.kinds == {"int64"}:
        return LabelFeature(separator=None if found.min_values == found.max_values == 1 else ",")
    if found.contents == {"tensor"} and len(found.tensors) == 1:
        ((dtype, shape),) = found.tensors
        if (dtype, len(shape)) == ("float32", 1):
            return LabelFeature(tensor=True, one_hot=True, classes=shape[0], separator=",")
        if (dtype, shape) == ("int64", ()):
            return LabelFeature(tensor=True)
    return None


def _pixels(key: str, found: KeySurvey, single: dict[str, KeySurvey]) -> Feature | None:
    if found.contents == {"png"} and ("segmentation" in key or "mask" in key):
        return MaskFeature()
    facts = {fact: name for end, fact in _FACT_NAMES.items() if (name := sibling(key, end, single))}
    facts = {
        fact: name
        for fact, name in facts.items()
        if single[name].kinds == {"bytes" if fact in ("format", "sha256") else "int64"}
    }
    if "format" in facts and single[facts["format"]].upper_case:
        facts["FORMAT"] = facts.pop("format")
    encoding: Any = None
    if found.contents & _IMAGE_FORMATS:
        encoding = "png" if found.contents == {"png"} else "jpeg"
    elif found.contents in ({"raw"}, {"base64"}) and {"height", "width"} <= set(facts):
        encoding = min(found.contents)
    elif found.contents == {"tensor"}:
        if not all(t == "uint8" and len(s) == 3 and s[2] in (1, 3) for t, s in found.tensors):
            return _array(found)
        encoding = "tensor"
    return ImageFeature(encoding=encoding, keys=facts, as_found=True) if encoding else None


def _array(found: KeySurvey) -> ArrayFeature | None:
    dtypes: set[Any] = {dtype for dtype, _ in found.tensors}
    shape = list(min(found.tensors)[1]) if len(found.tensors) == 1 else None
    return ArrayFeature(dtype=dtypes.pop(), shape=shape) if len(dtypes) == 1 else None
