"""The audit's job on hashes that are made up, not decoded. Arguments: photos, count.

Each mixes three real photos' terms, in any turn and with their finer signs drawn anew. One in a
hundred is a noisy copy of the one before.
"""

import os
import sys
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

from shardwright.auditing import image_metrics, measuring, signature
from shardwright.checking.shards import Checker
from shardwright.imaging.decoders import open_picture
from shardwright.job.resources import Resources
from shardwright.pipeline import audit
from shardwright.pipeline.runners import Runner

count, shards = int(sys.argv[2]), 64
real = [
    image_metrics.of(open_picture(path.read_bytes())) for path in Path(sys.argv[1]).glob("*/*.jpg")
]
hashes = np.frombuffer(b"".join(hashed for _, hashed in real), np.int8)
roots = hashes.reshape(-1, signature.TERMS, signature.TERMS).astype(np.float32)
roots = np.concatenate([signature.turned(roots, turn) for turn in range(8)])
is_fine = np.add.outer(*[np.arange(signature.TERMS)] * 2) > 4


def of_shard(_, number, _side):
    chance = np.random.default_rng(number)
    for start in range(0, count // shards, 625):
        size = min(625, count // shards - start)
        mixed = sum(one * np.abs(one) for one in roots[chance.integers(len(roots), size=(3, size))])
        mixed *= np.where(is_fine & (chance.random(mixed.shape) < 0.5), -1, 1)
        mixed[1::100] = mixed[0:-1:100] * chance.normal(1, 0.4, mixed[1::100].shape)
        made = np.copysign(np.sqrt(np.abs(mixed)), mixed)
        made = (made * 127 / np.abs(made).max(axis=(1, 2), keepdims=True)).astype(np.int8)
        for at, hashed in enumerate(made, start):
            yield measuring.Seen(f"{number}/{at}", "train", (), real[0][0]), hashed.tobytes()


class Sized:
    metadata, shards = None, range(shards)

    def count(self, shards):
        return [count // len(shards)] * len(shards)


measuring.of_shard, Checker.dataset = of_shard, Sized()
with Runner([], None, show_progress=False) as runner:
    found = audit.run(Checker("", None, "made-up", Resources()), runner)
groups = [[name.split("/") for name in one.ids] for one in found.findings]
true = sum(
    len(g) == 2 and g[0][0] == g[1][0] and abs(int(g[0][1]) - int(g[1][1])) == 1 for g in groups
)
made = shards * sum(
    len(range(1, min(625, count // shards - s), 100)) for s in range(0, count // shards, 625)
)
print(f"{true / made:.1%} of the copies, {len(groups) - true} false")
