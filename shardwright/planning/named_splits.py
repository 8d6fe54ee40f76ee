"""Follows the splits that a source names, and keeps out the newcomers that would leak."""

import numpy as np

from shardwright.job.model import Job
from shardwright.manifest.split_names import usual_order
from shardwright.notices import Notice
from shardwright.planning import copies
from shardwright.planning.keys import RowKeys
from shardwright.planning.known import Claim, Known
from shardwright.runtime.dtypes import Array

NOT_LEFT_OUT = -1


def keep_the_base(
    job: Job, keys: RowKeys, rows: Array, named: Array, known: Known
) -> tuple[Array, list[Notice]]:
    """Returns the splits under `--base`, where a known row stays whatever the source says."""
    assert job.base
    base, split = job.base.metadata.splits, known.split[rows]
    labelled = np.array([name in base and base[name].labelled for name in known.names])
    if labelled.any() and job.recipe.features.in_role("label"):
        # A row that gained or lost its label cannot stay among rows of the other kind.
        split[labelled[split] == keys.lacks_label[rows]] = -1
    if job.recipe.splits.column:
        split[known.further_copies(rows)] = -1
    split = np.where(split < 0, named, split)
    if not (job.recipe.splits.column and (stayed := np.count_nonzero(split != named))):
        return split, []
    message = (
        f"The source puts {stayed:,} known image(s) into other splits, and they stayed where they "
        "were. To follow the source, convert into that dataset without --base or --append."
    )
    return split, [Notice("base_splits_kept", message)]


def find_leaks(rows: Array, split: Array, known: Known, groups: list[list[int]]) -> Array:
    """Returns for each of `rows` the other split whose picture it copies, if it is a newcomer."""
    claim, original = known.claim[rows], np.full(len(rows), NOT_LEFT_OUT, np.int16)
    is_elsewhere = (claim == Claim.SAME_PICTURE) & ~known.was_in(rows, split)
    original[is_elsewhere] = known.split[rows[is_elsewhere]]
    remaining = np.flatnonzero(~is_elsewhere)
    for cluster in copies.places_of(rows[remaining], groups):
        places = remaining[cluster]
        strongest = claim[places].max()
        held = sorted(
            {*split[places[claim[places] == strongest]].tolist()},
            key=lambda number: usual_order(known.names[number]),
        )
        if strongest < Claim.SAME_ROW:
            del held[:-1]  # Among newcomers, a split that evaluates keeps its picture.
        original[places[~np.isin(split[places], held)]] = held[-1]
    return original
