"""Adds the rows that a run has written to the dataset's history, and finds those that leak."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shardwright import storage
from shardwright.errors import some
from shardwright.job.model import Job
from shardwright.notices import Notice
from shardwright.output.totals import RunTotals
from shardwright.planning.history import PICTURE_KEYS, History, left_out_keys
from shardwright.planning.plan import Plan
from shardwright.runtime.dtypes import Array
from shardwright.update import origins
from shardwright.workspace import ledger
from shardwright.workspace.folder import HISTORY, HISTORY_SO_FAR, Workspace

_LEAKS_SHOWN = 3


class Remembered(NamedTuple):
    history: History
    needs_second_pass: bool
    """True if a picture that the plan could not know yet has landed apart from its copies."""
    leaks: Array
    """The keys of the written pictures that lie in several splits."""


def remember(job: Job, plan: Plan, totals: RunTotals) -> Remembered:
    workspace = Workspace.of(job)
    try:
        before, is_repeat = History.loads(storage.read(workspace.own(HISTORY_SO_FAR))), False
    except storage.Missing:  # A runner repeats the commit, and the first one has tidied up.
        workspace.confirm()
        before, is_repeat = History.loads(storage.read(workspace.own(HISTORY))), True
    written = [(shard.split, own) for shard, own in totals.identities.items()]
    pictures = History.of((split, own.keys[key]) for split, own in written for key in PICTURE_KEYS)
    names = History.of((split, own.keys[key]) for split, own in written for key in ("id", "group"))
    # An id or a group is remembered where it lay last, and a picture wherever it has been.
    earlier = before
    if before.by_split:
        earlier = before.without(np.concatenate([names.keys(), left_out_keys(names.keys())]))
    history = History.of(
        item for part in (earlier, pictures, names) for item in part.by_split.items()
    )
    if not job.recipe.splits.shares:
        for inherited in origins.histories(job):
            history |= inherited.without(history.keys())

    leaks = pictures.shared_keys()
    if job.recipe.source.duplicates == "keep":
        return Remembered(history, False, leaks[:0])
    apart = (before | pictures).shared_keys() if before.by_split else leaks
    unforeseen = (
        own.keys[key][own.is_new] if plan.follows_history else own.keys[key]
        for _, own in written
        for key in PICTURE_KEYS
    )
    may_repeat = not (is_repeat or job.is_second_pass or workspace.output.own_steps)
    is_ours_to_mend = bool(job.recipe.splits.shares) or plan.follows_history
    is_unforeseen = len(apart) > 0 and any(np.isin(keys, apart).any() for keys in unforeseen)
    return Remembered(history, may_repeat and is_ours_to_mend and is_unforeseen, leaks)


def warnings(job: Job, plan: Plan, totals: RunTotals, leaks: Array) -> Iterator[Notice]:
    if leaked := plan.issues.reasons.get("filtered", {}).get("leak"):
        message = (
            f"{leaked:,} row(s) were left out, because each is a copy of a picture in another "
            "split. filtered.csv lists them."
        )
        yield Notice("copies_left_out", message)
    if not len(leaks):
        return
    pictures = _leaking_pictures(job, totals, leaks)
    listed = (" = ".join(sorted(places)[:3]) for places in pictures)
    if job.recipe.splits.shares:
        why = "They stayed where their --group or an earlier version has put them."
    else:
        why = "The source's splits were kept. Remove the copies, or leave them out with --exclude."
    message = (
        f"{len(pictures):,} picture(s) lie in several splits: {some(listed, _LEAKS_SHOWN)}. {why} "
        "`shardwright validate` lists them all."
    )
    yield Notice("splits_leak", message)


def _leaking_pictures(job: Job, totals: RunTotals, leaks: Array) -> list[set[str]]:
    """Returns for each such picture the id and the split of its rows, as far as ledgers tell."""
    workspace, places = Workspace.of(job), collections.defaultdict[int, set[str]](set)
    for shard, own in totals.identities.items():
        by_file, by_stored = (np.isin(own.keys[key], leaks) for key in PICTURE_KEYS)
        if not len(rows := np.flatnonzero(by_file | by_stored)):
            continue
        data = workspace.read_ledger(totals.receipts[shard], job.run_id)
        entries = ledger.loads(data) if data else []
        pictures = np.where(by_stored, own.keys["stored"], own.keys["file"])
        for at in rows.tolist():
            name = entry.sample.id if entries and (entry := entries[at]) else "a row"
            places[int(pictures[at])].add(f"{name} ({shard.split})")
    return sorted(places.values(), key=min)
