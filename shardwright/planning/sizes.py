"""How many shards a split gets, and how many rows each. Nothing here depends on the machine."""

import math

from shardwright.recipe.model import Shards

_LARGEST_SHARD_BYTES = 200e6
# Up to this many shards, small splits get one for each thousand records, to keep workers busy.
_PARALLEL_SHARDS = 64
# A shard's rows are held together, and one worker writes it.
MOST_RECORDS = 1 << 16
LEAST_BUNDLES = 128


def shard_sizes(rows: int, split: str, settings: Shards, sample_bytes: int) -> list[int]:
    batch = settings.batch or 1
    records = math.ceil(rows / batch)
    if settings.records:
        full, rest = divmod(records, settings.records)
        sizes = [settings.records] * full
        if rest:
            sizes.append(rest)
    else:
        count = _count(records, split, settings, sample_bytes * batch)
        small, larger = divmod(records, count)
        sizes = [small + 1] * larger + [small] * (count - larger)
    sizes = [size * batch for size in sizes]
    sizes[-1] -= sum(sizes) - rows
    return sizes


def shards_in_a_bundle(sizes: list[int], sample_bytes: int) -> int:
    """Returns how many shards go to a worker together. That changes none of them.

    Each block sends a piece to each bundle, so thousands of small shards would make tiny pieces.
    """
    fitting = min(MOST_RECORDS, _LARGEST_SHARD_BYTES // max(sample_bytes, 1))
    return max(1, min(int(fitting) // max(sizes, default=1), len(sizes) // LEAST_BUNDLES))


def _count(records: int, split: str, settings: Shards, record_bytes: int) -> int:
    wanted = settings.count.get(split) if isinstance(settings.count, dict) else settings.count
    if wanted:
        return min(wanted, math.ceil(records / settings.min_records))
    # A power of two, so that a slightly different estimate gives the same shards.
    fitting = 2 ** max(0, math.floor(math.log2(_LARGEST_SHARD_BYTES / max(record_bytes, 1))))
    by_size = math.ceil(records / min(fitting, MOST_RECORDS))
    return max(by_size, min(_PARALLEL_SHARDS, math.ceil(records / 1000)))
