"""Writes a shard of small images in a child process, since their cost is mostly Python's."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from shardwright import storage
from shardwright.containers import CONTAINERS
from shardwright.errors import DecoderHung
from shardwright.planning.job import Job
from shardwright.planning.plan import Shard
from shardwright.runtime import parallel, processes, progress
from shardwright.storage import spill
from shardwright.storage.local import LocalStore
from shardwright.storage.spill import Packed
from shardwright.writing.stream import Part, Serializer, ShardWriter, decode_shard
from shardwright.writing.workspace import Receipt


class PackedShard(NamedTuple):
    """The launcher never unpacks its rows."""

    pieces: list[Packed]

    def unpack(self) -> Iterator[Shard]:
        return Shard.join(map(spill.unpack, self.pieces)).apart()


def has_small_files(job: Job) -> bool:
    """Files in archives stay with the launcher, which has opened or unpacked them."""
    is_small = max(job.source_bytes, job.sample_bytes) < processes.SMALL_BYTES
    is_plain = isinstance(storage.at(f"{job.root}/file"), LocalStore) and not job.slow_files
    return is_small and is_plain and not (job.transcodes or job.recipe.shards.batch)


def join_pieces(group: tuple[int, Iterable[Packed]], job: Job) -> Iterable[Shard | PackedShard]:
    packed, rows = PackedShard(list(group[1])), progress.of(job.token).total or 0
    pays = job.in_processes and rows >= processes.LEAST_ROWS and has_small_files(job)
    return [packed] if pays else packed.unpack()


def parts_of(shard: Shard | PackedShard, job: Job) -> Iterator[Part]:
    if isinstance(shard, Shard):
        yield from decode_shard(shard, job)
        return
    try:
        receipts = processes.call(job.token, parallel.on_one_thread, _write, shard, job)
    except (processes.Died, DecoderHung):  # Row by row, the file that is at fault is found.
        yield from (part for one in shard.unpack() for part in decode_shard(one, job))
        return
    for receipt in receipts:
        yield Part(receipt.shard_id, 0, [], done=receipt, changes=receipt.changes)


def _write(shard: PackedShard, job: Job) -> list[Receipt]:
    serializer, writer = Serializer(job), ShardWriter(job, CONTAINERS[job.recipe.shards.format])
    try:
        parts = (part for one in shard.unpack() for part in decode_shard(one, job))
        return list(filter(None, map(writer.write, map(serializer.serialize, parts))))
    finally:
        writer.abandon()
