"""The base of the formats with columns: a payload that holds fields, and arrays as `.npy`."""

import array
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from shardwright.containers.base import Column, Container
from shardwright.containers.fields import Field, Fields, blobs, floats, ints
from shardwright.containers.tfrecord import tensor
from shardwright.errors import BadRecord


class WithColumns(Container):
    has_columns = True

    def __init__(self, columns: Sequence[Column] = (), shard: str = "") -> None:
        self.columns, self.shard = columns, shard

    def described(self, columns: Sequence[Column], shard: str) -> Container:
        return type(self)(columns, shard)

    def check(self, columns: Sequence[Column]) -> None:
        for column in columns:
            if column.holds == "image" and column.encoding in ("raw", "base64"):
                raise ValueError(f"{column.key!r} as {column.encoding} pixels")

    def serialize(self, fields: Iterable[tuple[str, Field]]) -> bytes:
        """Packs a sample in a form that is never stored, with floats rounded as in an Example."""
        return msgspec.msgpack.encode(
            [
                (key, kind, array.array("f", held).tolist() if kind == "float" else held)
                for key, (kind, held) in sorted(fields)
            ]
        )

    def parse(self, payload: bytes) -> Fields:
        return {key: Field(kind, values) for key, kind, values in msgspec.msgpack.decode(payload)}


def to_npy(data: bytes, column: Column) -> bytes:
    is_raw = column.encoding == "raw" and column.dtype
    values = (
        tensor.from_raw(data, column.dtype or "", column.shape) if is_raw else tensor.parse(data)
    )
    np.save(buffer := io.BytesIO(), values)
    return buffer.getvalue()


def from_npy(data: bytes, encoding: str) -> bytes:
    try:
        values = np.load(io.BytesIO(data))
        return tensor.to_raw(values) if encoding == "raw" else tensor.serialize(values)
    except MemoryError:
        raise
    except Exception as error:  # NumPy parses the header with several modules' help.
        raise BadRecord(f"an array cannot be read ({error})", "corrupt") from error


def fields_of(key: str, value: Any) -> Iterator[tuple[str, Field]]:
    """Yields the fields of a cell in anybody's file.

    An object gives a key for each of its own, and lists are flattened.
    """
    items = list(_flat(value))
    if objects := [item for item in items if isinstance(item, dict)]:
        for name in dict.fromkeys(name for one in objects for name in one):
            yield from fields_of(f"{key}/{name}".lstrip("/"), [one.get(name) for one in objects])
    elif items and all(isinstance(item, int) and -(2**63) <= item < 2**63 for item in items):
        yield key, ints(map(int, items))
    elif items and all(isinstance(item, int | float) for item in items):
        yield key, floats(map(float, items))
    elif items:
        yield (
            key,
            blobs(
                *(
                    item if isinstance(item, bytes) else str(item).encode(errors="replace")
                    for item in items
                )
            ),
        )


def _flat(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _flat(item)
    elif value is not None:
        yield value
