"""A sample as every container takes it: for each key, a list of one kind of value."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

Kind = Literal["bytes", "int64", "float"]


class Field(NamedTuple):
    kind: Kind
    values: list[Any]


Fields = dict[str, Field]


def ints(values: Iterable[int]) -> Field:
    return Field("int64", list(values))


def floats(values: Iterable[float]) -> Field:
    return Field("float", list(values))


def blobs(*values: bytes | str) -> Field:
    return Field("bytes", [v.encode() if isinstance(v, str) else v for v in values])


def values_of(fields: Fields, key: str) -> list[Any]:
    return fields[key].values if key in fields else []


def as_text(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def size_of(fields: Fields) -> int:
    """A little more than the serialized size."""
    size = 0
    for key, (kind, values) in fields.items():
        size += (
            len(key)
            + 24
            + (sum(map(len, values)) + 6 * len(values) if kind == "bytes" else 10 * len(values))
        )
    return size
