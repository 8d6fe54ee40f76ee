"""Whether a row is kept, and why not."""

import enum

import numpy as np

from shardwright.errors import Filtered, Reject
from shardwright.manifest.rows import Row
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.planning.census import Census, Facts
from shardwright.runtime.dtypes import Array

LIMIT = "limit"


class Fate(enum.IntEnum):
    KEPT = 0
    OWN_PROBLEM = 1
    UNKNOWN_LABEL = 2
    MISSING_LABEL = 3
    MISSING_SPLIT = 4
    PAST_LIMIT = 5
    UNWANTED = 6


def judge(census: Census, facts: Facts, unknown: set[str]) -> Array:
    """`unknown` are the labels that have no number."""
    known = np.ones(len(census.label_sets), bool)
    if unknown:
        known[:] = list(map(unknown.isdisjoint, census.label_sets))
    labelled = np.array([name in facts.labelled_splits for name in census.split_names])
    unnamed = np.array([not name and len(facts.splits) > 1 for name in census.split_names])
    faults = {
        Fate.OWN_PROBLEM: ~census.usable,
        Fate.UNKNOWN_LABEL: ~known[census.labels],
        Fate.MISSING_LABEL: census.lacks_label & labelled[census.split],
        Fate.MISSING_SPLIT: unnamed[census.split],
    }
    return np.select(list(faults.values()), list(faults), Fate.KEPT).astype(np.int8)


def why_not(row: Row, fate: int, labels: Vocabulary, limit: int | None) -> Reject:
    if fate == Fate.UNKNOWN_LABEL:
        unknown = next(name for name in row.labels if name not in labels.numbers)
        return Reject("unknown_label", f"{unknown!r} is not in --labels. Add it there.")
    if fate == Fate.MISSING_LABEL:
        return Reject("missing_label", "The label is empty in a labelled split. Fill it in.")
    if fate == Fate.MISSING_SPLIT:
        return Reject("missing_split", "The split is empty, unlike other rows'. Fill it in.")
    if fate == Fate.PAST_LIMIT and not isinstance(row.problem, Filtered):
        return Filtered(LIMIT, f"Past the limit of {limit} rows.")
    assert row.problem
    return row.problem
