"""The deciding step and the commit of an update, on made-up keys of which all are known.

It prints the most bytes a row that each has held.
"""

import dataclasses
import sys
import tracemalloc

import msgspec
import numpy as np

import shardwright
from shardwright import storage
from shardwright.job.model import Output
from shardwright.output.remember import remember
from shardwright.output.totals import RunTotals
from shardwright.planning import assign, blocks
from shardwright.planning.history import IDENTITY, History
from shardwright.planning.plan import ShardId
from shardwright.preparing.prepare import make_job
from shardwright.sources.table import Source
from shardwright.update.identities import ShardIdentities
from shardwright.workspace.folder import HISTORY_SO_FAR, Workspace

source, out, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
options = {"image": "{id[0:3]}.jpg", "folds": 5, "stratify": True}
shardwright.convert(source, out, recipe="landmarks", limit=100, **options)
job = make_job(Source(source), "landmarks", options, output=Output(out, overwrite=True)).job
first = blocks.parse(job, next(blocks.cut(job, None))).without_rows()
size, numbers = len(first.keys), range(count // len(first.keys))


def identities(number):
    """Returns the keys of a block's rows, which have no groups."""
    keys = np.random.default_rng(number).integers(1 << 64, size=4 * size, dtype="u8").view(IDENTITY)
    keys["group"] = 0
    return keys


def made_up():
    for number in numbers:
        arrays = {
            name: np.copy(one) for name, one in vars(first.keys).items() if hasattr(one, "dtype")
        }
        keys = dataclasses.replace(first.keys, **arrays, identity=identities(number))
        keys.index += number << 32
        keys.order, keys.group = keys.identity["id"].copy(), keys.identity["file"].copy()
        keys.previous_split = np.full(size, number % 5, np.int16)
        keys.has_same_picture = np.ones(size, bool)
        yield blocks.BlockKeys(number, keys, None if number else blocks.SourceNotes([], ""))


path = Workspace.of(job).own(HISTORY_SO_FAR)
storage.write(path, History.of((f"fold{n % 5}", identities(n)) for n in numbers).dumps())
job = dataclasses.replace(job, previous=(msgspec.structs.replace(job.followed, history=path),))

tracemalloc.start()
plan, placements, headers = assign.plan_blocks(job, made_up())
assert sum(len(one.index) for one in placements) == sum(len(one.span) for _, one in headers) > 0
deciding = tracemalloc.get_traced_memory()[1] / plan.rows

plan.history = b""
tracemalloc.reset_peak()
shards = [ShardId(f"fold{n % 5}", n, len(numbers)) for n in numbers]
written = {one: ShardIdentities(identities(one.index), np.zeros(size, bool)) for one in shards}
assert not len(remember(job, plan, RunTotals(identities=written)).leaks)
print(f"{deciding:.0f} and {tracemalloc.get_traced_memory()[1] / plan.rows:.0f}")
