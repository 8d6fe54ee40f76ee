"""Finds the features that describe the records of several datasets at once."""

from collections.abc import Iterator, Mapping

from shardwright.containers.fields import Fields, as_text, floats
from shardwright.errors import UsageError, some
from shardwright.features.base import FieldSpec
from shardwright.features.collection import Features
from shardwright.features.pair import PairFeature
from shardwright.notices import Notice

_KINDS = {"bytes": "text or bytes", "int64": "integers", "float": "floats"}


def merged_features(parts: Mapping[str, Features]) -> Features:
    """`parts` has each dataset's features by its place. Of equals, the first's settings stay."""
    _require_one_factor(parts)
    merged, owners = Features(), dict[str, str]()
    for place, features in parts.items():
        for key, feature in features.items():
            owner = owners.setdefault(key, place)
            both = merged[key].merged_with(key, feature) if key in merged else feature
            if both is None:
                ours, theirs = parts[owner][key], feature
                raise refusal(owner, ours.schema(key), place, theirs.schema(key), key)
            merged[key] = both
    for place, features in parts.items():
        for key in merged.keys() - features.keys():
            if not (merged[key].role == "label" or merged[key].has_empty_value):
                raise refusal(owners[key], merged[key].schema(key), place, {}, key)
    fullest = max(parts.values(), key=len)
    return Features({key: merged[key] for key in (*fullest, *merged)})


def _require_one_factor(parts: Mapping[str, Features]) -> None:
    factors = {
        one.factor: place
        for place, features in parts.items()
        for one in features.having(PairFeature).values()
        if one.is_target
    }
    if len(factors) > 1:
        each = (f"{factor} times in {place}" for factor, place in factors.items())
        raise UsageError(
            f"The pairs differ in how large the target is beside the image: {some(each)}. Keep "
            "them as two datasets."
        )


def refusal(
    one: str, ours: Mapping[str, FieldSpec], other: str, theirs: Mapping[str, FieldSpec], key: str
) -> UsageError:
    differences = [
        f"{name!r} is {_described(ours.get(name))} in the first and "
        f"{_described(theirs.get(name))} in the second"
        for name in {**ours, **theirs}
        if ours.get(name) != theirs.get(name)
    ]
    listed = some(differences, 3) or f"{key!r} has other sizes, names or numbers in each"
    return UsageError(
        f"{one} and {other} differ in their keys: {listed}. Convert one of them again, with the "
        "recipe and options of the other."
    )


def _described(spec: FieldSpec | None) -> str:
    if spec is None:
        return "absent"
    if spec.encoding and spec.dtype:
        return f"{spec.encoding} of {spec.dtype} {'x'.join(map(str, spec.shape))}".replace(
            "-1", "N"
        )
    count = {None: "a list of ", 1: ""}.get(spec.count, f"{spec.count} ")
    return f"{count}{spec.encoding or _KINDS[spec.kind]}{f' ({spec.meaning})' * bool(spec.meaning)}"


def empty_value_warnings(merged: Features, parts: Mapping[str, Features]) -> Iterator[Notice]:
    for place, features in parts.items():
        # It stands for a record with one box, so that a value for each box shows.
        record: Fields = {name: floats([0]) for name in features.schema}
        filled = (item for key, f in merged.items() for item in f.empty_values(key, record).items())
        values = [f"{name} = {_shown(field.values)}" for name, field in filled]
        if values:
            message = f"{place} lacks some keys, so its records hold {some(values, 10)}."
            yield Notice("empty_values", message)


def _shown(values: list[bytes | int | float]) -> str:
    if not values:
        return "[]"
    return repr(as_text(values[0]) if isinstance(values[0], bytes) else values[0])
