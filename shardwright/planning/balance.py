"""Says where the splits that we made are far from their shares, or lack a class."""

import collections
from collections.abc import Iterator

import numpy as np

from shardwright.errors import some
from shardwright.job.model import Job
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.notices import Notice
from shardwright.planning.keys import RowKeys
from shardwright.runtime.dtypes import Array

_FAR, _FAR_OF_ITS_SHARE = 0.1, 0.5
_ROWS_EXPECTED = 3
"""Without groups, chance alone often leaves a split without a class of which it expects fewer."""


def warnings(
    job: Job, keys: RowKeys, by_split: dict[str, Array], labels: Vocabulary
) -> Iterator[Notice]:
    settings, shares = job.recipe.splits, collections.defaultdict[str, float](float)
    for name, share in settings.shares.items():
        shares[settings.rename.get(name, name)] += share
    total = sum(len(by_split[name]) for name in shares)
    if len(shares) < 2 or not total:
        return
    found = {name: len(by_split[name]) / total for name in shares}
    if settings.group and any(
        abs(found[name] - share) > min(_FAR, share * _FAR_OF_ITS_SHARE)
        for name, share in shares.items()
    ):
        groups = sum(len(np.unique(keys.group[by_split[name]])) for name in shares)
        listed = (f"{name} {found[name]:.0%} for {share:.0%}" for name, share in shares.items())
        message = f"The {groups:,} groups miss the shares: {some(listed)}. {_remedy(job)}"
        yield Notice("shares_missed", message)
    counts = {name: _label_counts(keys, by_split[name], labels) for name in shares}
    whole, lacking = sum(counts.values(), collections.Counter()), []
    for name, share in shares.items():
        least = len(shares) if settings.group else _ROWS_EXPECTED / share
        absent = [label for label, n in whole.items() if n >= least and not counts[name][label]]
        if absent and len(by_split[name]):
            lacking.append(f"{name} has no {some(map(repr, sorted(absent)), 3)}")
    if lacking:
        yield Notice("split_lacks_label", f"{'; '.join(lacking[:3])}. {_remedy(job)}")


def _label_counts(keys: RowKeys, rows: Array, labels: Vocabulary) -> collections.Counter[str]:
    counts, uses = collections.Counter[str](), np.bincount(keys.labels[rows])
    for number in np.flatnonzero(uses).tolist():
        for name in keys.label_sets[number]:
            counts[labels.aliases.get(name, name)] += int(uses[number])
    return counts


def _remedy(job: Job) -> str:
    if not job.recipe.splits.stratify:
        return "--stratify balances them. For this output, add --fresh --overwrite too."
    if job.followed and not job.followed.why_afresh:
        return "Known images keep their splits. --fresh balances all of them anew."
    return "A group cannot be divided between splits, so you need more groups or other shares."
