"""Finds labels that a classifier, which has not seen them, confidently contradicts.

The classifier is linear discriminant analysis. It needs only each class's mean and one covariance,
so its memory grows with the images plus the classes, and not with their product. The votes of
each image's neighbours are added, which serves a class that has several looks.
"""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from shardwright.auditing.by_model import vectors
from shardwright.auditing.by_model.neighbours import Neighbours
from shardwright.runtime.dtypes import Array

FEWEST_IN_A_CLASS = 5
_FOLDS, _ROUNDS, _RIVALS = 5, 3, 8
_SHRINKAGE = 2  # In units of the mean variance.
_REACH_OF_A_VOTE, _WEIGHT_OF_VOTES = 0.1, 0.17
_CLASSES_FOR_THE_CROWD = 256
_IMAGINED_MISTAKES = 3  # So many random ones are added to those of each class, before any is seen.
_ROWS_FOR_THE_COVARIANCE, _ROWS_FOR_CALIBRATING = 20_000, 5000
# Real mistakes lie between classes that are alike, where they look like the classifier's own
# doubt. So the share of mistakes is never taken to be below the first of these.
_SHARES_OF_MISTAKES = (0.04, 0.06, 0.08, 0.1, 0.13, 0.16, 0.2, 0.3, 0.4)


class Scores(NamedTuple):
    """A classifier's logits for each image: of its own label, and of its likeliest others."""

    own: Array
    rivals: Array
    best_rival: Array
    crowd: Array
    """The mean and the variance of all its logits, which stand for the remaining classes."""

    def chance_of_own(self, rows: Array, sharpness: float, classes: int) -> Array:
        """Returns the softmax of each row's own label, with its logits times `sharpness`."""
        rivals, own = self.rivals[rows].astype(np.float64), self.own[rows, None]
        others = np.exp(np.minimum((rivals - own) * sharpness, 200)).sum(axis=1)
        if (remaining := classes - 1 - _RIVALS) > 0:
            # They are taken to be normally distributed, and none of them beats a rival.
            mean, variance = self.crowd[rows].T
            logit = np.minimum(mean + sharpness * variance / 2, rivals.min(axis=1))
            others += remaining * np.exp(np.minimum((logit - own[:, 0]) * sharpness, 200))
        return np.asarray(1 / (1 + others))

    @classmethod
    def gather(cls, parts: Iterable[tuple[Array, Array]], labels: Array) -> "Scores":
        """Takes rows with their logits for all classes. A row that is in no part has NaN."""
        own, best = np.full(len(labels), np.nan, np.float32), np.full(len(labels), -1)
        rivals = np.full((len(labels), _RIVALS), -np.inf, np.float32)
        crowd = np.zeros((len(labels), 2), np.float32)
        for rows, logits in (part for part in parts if len(part[0])):
            every, classes = np.arange(len(rows)), np.flatnonzero(np.isfinite(logits[0]))
            some = logits[:, vectors.sample(classes, _CLASSES_FOR_THE_CROWD)]
            crowd[rows] = np.column_stack([some.mean(axis=1), some.var(axis=1)])
            own[rows], logits[every, labels[rows]] = logits[every, labels[rows]], -np.inf
            best[rows] = logits.argmax(axis=1)
            top = np.partition(logits, -min(_RIVALS, logits.shape[1]), axis=1)[:, -_RIVALS:]
            rivals[rows, : top.shape[1]] = top
        return cls(own, rivals, best, crowd)


class Doubts(NamedTuple):
    chance: Array
    """The chance that each label is wrong. It is 0 where the label was not judged."""
    suggested: Array
    is_flagged: Array


def judged_rows(labels: Array) -> Array:
    """Returns the rows whose class is large enough to learn. A label of -1 stands for none."""
    sizes = np.bincount(labels + 1)
    return np.flatnonzero((labels >= 0) & (sizes[labels + 1] >= FEWEST_IN_A_CLASS))


def by_embeddings(embeddings: Array, labels: Array, neighbours: Neighbours) -> Doubts | None:
    """Each round learns less from the labels that the round before has doubted."""
    rows = judged_rows(labels)
    if (classes := len(np.unique(labels[rows]))) < 2:
        return None
    rows = rows[np.argsort(labels[rows], kind="stable")]  # So each fold has its share of a class.
    folds, trust = [rows[at::_FOLDS] for at in range(_FOLDS)], np.ones(len(labels), np.float32)
    for _ in range(_ROUNDS):
        logits = _held_out_logits(embeddings, labels, trust, folds)
        parts = _with_votes(logits, neighbours, labels, trust)
        doubts = by_scores(Scores.gather(parts, labels), labels, classes)
        trust = np.maximum(1 - doubts.chance, 0.01).astype(np.float32)
    return doubts


def _with_votes(
    parts: Iterable[tuple[Array, Array]], neighbours: Neighbours, labels: Array, trust: Array
) -> Iterable[tuple[Array, Array]]:
    """Adds to each class's logit for its share of the neighbours. The nearest count most."""
    usual_lead = 0.0
    for rows, logits in parts:
        usual_lead = usual_lead or float(np.diff(np.sort(logits)[:, -2:]).mean())
        voters, distances = neighbours.rows[rows], neighbours.distances[rows]
        votes = np.exp((distances.min(axis=1, keepdims=True) - distances) / _REACH_OF_A_VOTE)
        classes = labels[voters]
        votes *= trust[voters] * (classes >= 0)
        votes /= np.maximum(votes.sum(axis=1, keepdims=True), 1e-9)
        shares = ((classes[:, :, None] == classes[:, None, :]) * votes[:, None, :]).sum(axis=2)
        # A class that several neighbours have is raised once, as NumPy adds to a repeated place.
        at, voter = np.nonzero(classes >= 0)
        raised = _WEIGHT_OF_VOTES * usual_lead * np.log1p(20 * shares[at, voter])
        logits[at, classes[at, voter]] += raised
        yield rows, logits


def _held_out_logits(
    embeddings: Array, labels: Array, trust: Array, folds: list[Array]
) -> Iterable[tuple[Array, Array]]:
    of_folds = [vectors.sums(embeddings, fold, labels, trust) for fold in folds]
    all_totals, all_sizes = (np.sum(each, axis=0) for each in zip(*of_folds, strict=True))
    for at, (fold, (totals, sizes)) in enumerate(zip(folds, of_folds, strict=True)):
        sizes = np.maximum(all_sizes - sizes, 1e-6)
        means = (all_totals - totals) / sizes[:, None]
        others = np.concatenate(folds[:at] + folds[at + 1 :])
        some = vectors.sample(others, _ROWS_FOR_THE_COVARIANCE)
        spread = (embeddings[some] - means[labels[some]]) * np.sqrt(trust[some, None])
        covariance = spread.T @ spread / trust[some].sum()
        floor = max(_SHRINKAGE * float(covariance.diagonal().mean()), 1e-8)
        precision = np.linalg.inv(covariance + floor * np.eye(len(covariance), dtype=np.float32))
        weights = precision @ means.T
        # The mean of few images lies far from every image by chance. That is given back.
        by_chance = (precision * covariance).sum() / np.maximum(sizes, 1)
        offsets = (by_chance - (means * weights.T).sum(axis=1)) / 2
        offsets[all_sizes == 0] = -np.inf
        for rows, values in vectors.blocks(embeddings, fold, len(means)):
            yield rows, values @ weights + offsets


def _confusions(likeliest: Array, given: Array, leads: Array, classes: int) -> Array:
    """Returns for each row how often a mistake about its likeliest class gives its label.

    People confuse the same classes again and again. The other rows that are clearly wrong tell.
    """
    is_clear = leads > np.abs(leads).mean() / 2
    pairs = np.unique(likeliest * (given.max() + 1) + given, return_inverse=True)[1]
    of_pair, of_class = (np.bincount(one, is_clear)[one] - is_clear for one in (pairs, likeliest))
    return np.asarray(
        (of_pair + _IMAGINED_MISTAKES / (classes - 1)) / (of_class + _IMAGINED_MISTAKES)
    )


def by_scores(scores: Scores, labels: Array, classes: int) -> Doubts:
    """Fits the sharpness of the scores and the share and kind of mistakes. Bayes' rule follows."""
    rows = np.flatnonzero(~np.isnan(scores.own))
    chance, is_flagged = np.zeros(len(scores.own)), np.zeros(len(scores.own), bool)
    if not len(rows):
        return Doubts(chance, scores.best_rival, is_flagged)
    leads = scores.rivals[rows].max(axis=1) - scores.own[rows]
    some, usual_lead = vectors.sample(rows, _ROWS_FOR_CALIBRATING), max(np.abs(leads).mean(), 1e-9)

    at_random, by_habit = np.full(len(labels), 1 / (classes - 1)), np.zeros(len(labels))
    by_habit[rows] = _confusions(scores.best_rival[rows], labels[rows], leads, classes)

    sharpnesses = np.geomspace(0.1, 30, 26) / usual_lead
    of_some = {one: scores.chance_of_own(some, one, classes) for one in sharpnesses}

    def likelihood(setting: tuple[Array, float, float]) -> float:
        slips, sharpness, share = setting
        return float(
            np.log(np.add(*_right_and_wrong(of_some[sharpness], slips[some], share))).sum()
        )

    settings = itertools.product((at_random, by_habit), sharpnesses, _SHARES_OF_MISTAKES)
    slips, sharpness, share = max(settings, key=likelihood)
    right, wrong = _right_and_wrong(
        scores.chance_of_own(rows, sharpness, classes), slips[rows], share
    )
    chance[rows] = wrong / (right + wrong)
    is_flagged[rows] = (chance[rows] > 0.5) & (leads > 0)
    return Doubts(chance, scores.best_rival, is_flagged)


def _right_and_wrong(of_own: Array, slips: Array, share: float) -> tuple[Array, Array]:
    """Returns the chances of seeing each label as the right one, and as a mistake."""
    return of_own * (1 - share), (1 - of_own) * share * slips
