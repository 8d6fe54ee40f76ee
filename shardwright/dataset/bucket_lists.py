"""The bucket of each of a shard's samples, so that a reader plans batches without reading any."""

import base64
import collections
import zlib
from collections.abc import Iterable, Sequence

import numpy as np

from shardwright.dataset.metadata import ShardEntry
from shardwright.errors import DataError
from shardwright.imaging.geometry import Size
from shardwright.runtime.dtypes import Array


def pack(sizes: Sequence[Size]) -> tuple[tuple[str, ...], str]:
    """Returns the `buckets` and the `bucket_order` of a shard whose images have these sizes."""
    numbers = {size: at for at, size in enumerate(sorted({*sizes}))}
    order = np.array([numbers[size] for size in sizes], "<u2").tobytes()
    names = tuple("{}x{}".format(*size) for size in numbers)
    return names, base64.b64encode(zlib.compress(order, 9)).decode() if sizes else ""


def order_of(entry: ShardEntry) -> Array:
    """Returns for each sample the place of its size in `entry.buckets`."""
    try:
        data = zlib.decompressobj().decompress(
            base64.b64decode(entry.bucket_order), 2 * entry.samples + 2
        )
        order = np.frombuffer(data, "<u2")
        if len(order) == entry.samples and (order < len(entry.buckets)).all():
            return order
    except (ValueError, zlib.error):
        pass
    raise DataError(f"dataset.json does not say which buckets {entry.name} holds. Convert again.")


def counts(entries: Iterable[ShardEntry]) -> dict[str, int]:
    """Returns how many samples each bucket has, the fullest first."""
    found = collections.Counter[str]()
    for entry in (entry for entry in entries if entry.buckets):
        found.update(dict(zip(entry.buckets, np.bincount(order_of(entry)).tolist(), strict=False)))
    return dict(sorted(found.items(), key=lambda item: (-item[1], item[0])))
