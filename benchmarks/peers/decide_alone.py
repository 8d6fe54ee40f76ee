"""The deciding step on made-up keys. It prints the most bytes a row that the step has held."""

import dataclasses
import sys
import tracemalloc

import numpy as np

from shardwright.job.model import Output
from shardwright.planning import assign, blocks
from shardwright.preparing.prepare import make_job
from shardwright.sources.table import Source

source, out, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
options = {"image": "{id[0:3]}.jpg", "folds": 5, "stratify": True}
job = make_job(Source(source), "landmarks", options, output=Output(out)).job
first = blocks.parse(job, next(blocks.cut(job, None))).without_rows()


def made_up():
    """Yields copies of the source's first block, each with other ids."""
    chance, size = np.random.default_rng(0), len(first.keys)
    for number in range(count // size):
        arrays = {
            name: np.copy(one) for name, one in vars(first.keys).items() if hasattr(one, "dtype")
        }
        keys = dataclasses.replace(first.keys, **arrays)
        keys.index += number << 32
        keys.order, keys.group = (chance.integers(1 << 64, size=size, dtype="u8") for _ in "12")
        yield blocks.BlockKeys(number, keys, None if number else blocks.SourceNotes([], ""))


tracemalloc.start()
plan, placements, headers = assign.plan_blocks(job, made_up())
assert sum(len(one.index) for one in placements) == sum(len(one.span) for _, one in headers) > 0
print(f"{tracemalloc.get_traced_memory()[1] / plan.rows:.0f}")
