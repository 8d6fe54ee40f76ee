"""Finds images that are far from every class. Others like them do not shield them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shardwright.auditing import search
from shardwright.auditing.by_model import vectors, wrong_labels
from shardwright.runtime.dtypes import Array

_FAR = 2.9  # In robust standard deviations.
_SMALLEST_DEVIATION = 0.04  # Of a cosine. It keeps the noise of a uniform set from counting.
_LARGEST_SHARE, _ALWAYS_ALLOWED = 0.02, 20
_IMAGES_IN_A_CLUSTER, _MOST_CLUSTERS, _FEWEST_IN_A_CLUSTER = 60, 256, 25
_ROUNDS, _TYPICAL = 2, 3


class Classes(NamedTuple):
    means: Array
    closeness: Array
    """Each image's cosine to the mean of the others of its class, or NaN if it has no class."""

    @classmethod
    def of(cls, embeddings: Array, labels: Array) -> "Classes":
        rows, weights = wrong_labels.judged_rows(labels), np.ones(len(labels), np.float32)
        closeness = np.full(len(labels), np.nan, np.float32)
        for _ in range(_ROUNDS):  # With each round, strays pull less at a mean.
            totals, _ = vectors.sums(embeddings, rows, labels, weights)
            for own, values in vectors.blocks(embeddings, rows):
                others = vectors.unit(totals[labels[own]] - values * weights[own, None])
                closeness[own] = (others * values).sum(axis=1)
            weights[rows] = np.clip(closeness[rows], 0.05, None) ** 2
        return cls(vectors.unit(totals), closeness)

    def typical(self, labels: Array) -> Iterator[tuple[int, list[int]]]:
        """Yields each class with the few images that lie nearest to its mean."""
        rows = np.flatnonzero(~np.isnan(self.closeness))
        rows = rows[np.argsort(-self.closeness[rows], kind="stable")]
        return (
            (label, rows[own[:_TYPICAL]].tolist()) for label, own in search.by_key(labels[rows])
        )


def find(embeddings: Array, labels: Array) -> dict[int, float]:
    """Returns the outliers, worst first, each with its distance in standard deviations."""
    if 2 * len(wrong_labels.judged_rows(labels)) < len(labels):
        labels = _clusters(embeddings)
    if len(rows := wrong_labels.judged_rows(labels)) < _FEWEST_IN_A_CLUSTER:
        return {}
    classes = Classes.of(embeddings, labels)
    usual = np.zeros(len(classes.means), np.float32)
    for label, own in search.by_key(labels[rows]):
        usual[label] = np.median(classes.closeness[rows[own]])
    overall = float(np.median(classes.closeness[rows]))
    shortfall = usual[labels[rows]] - classes.closeness[rows]
    deviation = max(1.48 * float(np.median(np.abs(shortfall))), _SMALLEST_DEVIATION)
    # A class whose images vary much sets a lower bar for them, and a uniform one no higher.
    bar = np.full(len(labels), overall, np.float32)
    bar[rows] = np.minimum((usual[labels[rows]] + overall) / 2, overall)
    # The images of a class that is too small to have a mean are not judged.
    is_suspect = (labels < 0) | ((bar - classes.closeness) / deviation > _FAR)
    found: dict[int, float] = {}
    for own, values in vectors.blocks(embeddings, np.flatnonzero(is_suspect), len(usual)):
        cosines = values @ classes.means.T
        distances = (bar[own] - cosines.max(axis=1)) / deviation
        found |= dict(zip(own.tolist(), distances.tolist(), strict=True))
    worst = sorted((row for row in found if found[row] > _FAR), key=lambda row: -found[row])
    return {
        row: found[row] for row in worst[: max(_ALWAYS_ALLOWED, int(_LARGEST_SHARE * len(labels)))]
    }


def _clusters(embeddings: Array) -> Array:
    """Stands in for labels. A small cluster may be a group of outliers, and so gets none."""
    rows = np.arange(len(embeddings))
    count = min(_MOST_CLUSTERS, 1 + len(rows) // _IMAGES_IN_A_CLUSTER)
    centres = vectors.centres(embeddings, rows, count)
    found = vectors.nearest_centres(embeddings, rows, centres)[:, 0]
    blocks = vectors.blocks(embeddings, rows)
    cosines = np.concatenate([(values * centres[found[own]]).sum(axis=1) for own, values in blocks])
    # Strays end up in some cluster too, and must not make it look large.
    sizes = np.bincount(found, cosines > 0.8 * np.median(cosines))
    return np.where(sizes[found] >= _FEWEST_IN_A_CLUSTER, found, -1)
