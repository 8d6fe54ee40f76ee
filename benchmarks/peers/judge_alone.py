"""Judges made-up embeddings as the last step of an audit does. A tenth of the labels are wrong."""

import sys

import numpy as np

from shardwright.auditing import clustering
from shardwright.auditing.by_model import vectors
from shardwright.auditing.by_model.gathering import Chunk
from shardwright.auditing.by_model.judging import Evidence
from shardwright.auditing.by_model.views import View
from shardwright.auditing.image_metrics import ImageMetrics
from shardwright.auditing.measuring import Seen

count, classes, step = int(sys.argv[1]), int(sys.argv[2]), 8000
chance, metrics = np.random.default_rng(0), ImageMetrics((500, 375), 1, 50, 120, False)
means = chance.standard_normal((classes, 384), np.float32)


def chunks():
    for first in range(0, count, step):
        numbers = np.arange(first, min(first + step, count))
        truth = chance.integers(classes, size=len(numbers))
        given = np.where(numbers % 10, truth, (truth + 1) % classes)
        noise = chance.standard_normal((len(numbers), 384), np.float32)
        rows = zip(numbers.tolist(), given, vectors.stored(means[truth] + noise), strict=True)
        seen = [
            Seen(
                f"images/{n}", "train" if n % 7 else "val", (f"class {label}",), metrics, n
            )._replace(views=(View(None, embedding),))
            for n, label, embedding in rows
        ]
        yield Chunk.of(first, seen)


found = clustering.conclude(chunks(), Evidence()).findings
flagged = np.array([one.members[0].row for one in found if one.kind == "wrong_label"])
print(np.count_nonzero(flagged % 10 == 0), len(flagged), len(found) - len(flagged))
