"""The one planner: from the keys of all rows to each row's status and position."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardwright import storage
from shardwright.job.model import Job
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.notices import Notice
from shardwright.planning import (
    assign_splits,
    balance,
    copies,
    excluding,
    inherit_labels,
    removals,
    reviewing,
    selection,
    shard_layout,
)
from shardwright.planning.blocks import SourceNotes
from shardwright.planning.copies import Copies
from shardwright.planning.history import History
from shardwright.planning.keys import RowKeys, row_type, sorted_rows
from shardwright.planning.known import Known
from shardwright.planning.plan import Plan
from shardwright.planning.shard_layout import SplitContents
from shardwright.planning.status import Status, count_issues, first_rejected, initial_status
from shardwright.runtime.dtypes import Array


@dataclass
class Given:
    """All that the decision rests on, other than the job and the rows' keys."""

    notes: SourceNotes
    copies: Copies
    excluded: list[int]
    """The indices of the rows that --exclude leaves out."""
    exclude_warnings: list[Notice]
    history: History

    @classmethod
    def load(cls, job: Job, keys: RowKeys, notes: SourceNotes) -> "Given":
        excluded, warnings = excluding.excluded_rows(job, keys.named_in_exclude)
        if job.followed and job.followed.history:
            history = History.loads(storage.read(job.followed.history))
        else:
            history = History.of(keys.previous_keys)
        return cls(notes, copies.load(job, len(keys)), excluded, warnings, history)


class Repeats(NamedTuple):
    rows: int
    """How many rows repeat an earlier id."""
    first: int
    """The index of the first of those."""


@dataclass
class Decision:
    plan: Plan
    labels: Vocabulary
    """The numbers of the labels, by the names that the source writes."""
    status: Array
    position: Array
    """The position of each kept row's first sample, counted through all shards in order."""
    rows: Array
    """The kept rows, in the order of their positions."""
    copy_ids: dict[int, str]
    """The ids that the rows among the copies had when those were found."""
    originals: dict[int, str]
    """For each copy that is left out: the id of the row that is kept, or for a leak its split."""
    repeats: Repeats | None


def decide(keys: RowKeys, job: Job, given: Given) -> Decision:
    """Decides about every row. It reads no image, and does not know how the rows were cut."""
    plan = Plan(len(keys), {}, warnings=list(given.notes.warnings))
    plan.splits_from = shard_layout.splits_from(job.recipe, given.notes.splits_from)
    plan.reviewed, of_review = reviewing.conclude(job, keys.reviewed)
    plan.warnings += of_review
    seen = {name for names in keys.label_sets for name in names}
    vocabulary, source_labels = inherit_labels.number_labels(job, keys, seen, plan)
    plan.vocabulary = vocabulary.numbers

    status = initial_status(
        keys, seen - source_labels.numbers.keys(), by_shares=bool(job.recipe.splits.shares)
    )
    rows = sorted_rows(keys.order)
    repeats = _repeated_ids(rows[status[rows] == Status.KEPT], keys)
    if not job.recipe.shards.shuffle:
        rows.sort()
    kept = rows[status[rows] == Status.KEPT] if job.followed else rows[:0]
    known = assign_splits.look_up(job, keys, kept, given.history, plan)
    spare = _select(rows, status, keys, source_labels, known, given, job, plan)
    rows = rows[status[rows] == Status.KEPT]

    near_copies = copies.indices_of(given.copies)
    assigned = assign_splits.assign(job, keys, rows, source_labels, known, near_copies, plan)
    left_out = assigned.leaks | _splits_of(spare, rows, assigned.split, known)
    status[list(assigned.leaks)] = Status.LEAK
    is_kept = status[rows] == Status.KEPT
    rows, split, names = rows[is_kept], assigned.split[is_kept], known.names
    plan.history = assign_splits.to_remember(job, rows, split, known, left_out, plan).dumps()
    plan.issues, plan.first_rejected = count_issues(keys, status), first_rejected(keys, status)
    plan.removed = removals.at_planning(job, keys, status)
    plan.counts_filtered_files = removals.counts_filtered_files(job)
    before = job.followed.metadata.splits if job.followed else {}
    plan.previous_splits = [name for name, held in before.items() if held.samples]
    plan.warnings += removals.check_replacements(job, keys, status)

    by_split = {
        name: rows[split == names.index(name)] for name in shard_layout.sorted_splits(names)
    }
    contents = {name: SplitContents.of(keys, own) for name, own in by_split.items()}
    plan.warnings += balance.warnings(job, keys, by_split, source_labels)
    rows = np.concatenate([rows[:0], *by_split.values()])
    shard_layout.add_shards(job, plan, contents)
    shard_layout.warn_of_labels(job, plan, seen, source_labels, contents)
    copy_ids = {index: name for group in given.copies for index, name in group}
    originals = {index: copy_ids[best] for index, best in spare.items()} | assigned.leaks
    return Decision(
        plan, source_labels, status, _positions(rows, keys), rows, copy_ids, originals, repeats
    )


def _splits_of(spare: dict[int, int], rows: Array, split: Array, known: Known) -> dict[int, str]:
    """Returns for each dropped copy the split of the row that is kept in its place."""
    at = np.flatnonzero(np.isin(rows, [*spare.values()]))
    of_best = dict(zip(rows[at].tolist(), split[at].tolist(), strict=True))
    return {index: known.names[of_best[best]] for index, best in spare.items() if best in of_best}


def _repeated_ids(by_hash: Array, keys: RowKeys) -> Repeats | None:
    hashes = keys.order[by_hash]
    repeats = by_hash[1:][hashes[1:] == hashes[:-1]]
    return Repeats(len(repeats), int(repeats.min())) if len(repeats) else None


def _select(
    ordered: Array,
    status: Array,
    keys: RowKeys,
    source_labels: Vocabulary,
    known: Known,
    given: Given,
    job: Job,
    plan: Plan,
) -> dict[int, int]:
    """Sets the status of the rows that the user chose to lose. Returns the copies' originals.

    The limit comes first, so that a trial run sees the same rows whatever else is left out.
    """
    source, originals = job.recipe.source, {}
    if source.limit:
        status[selection.past_limit(ordered, status, keys, source.limit)] = Status.LIMIT
    candidates = np.count_nonzero(status == Status.KEPT)
    if source.finds_near_copies and not job.copies:
        message = "Copies are found only in a real run, so --duplicates is not counted here."
        plan.warnings.append(Notice("copies_not_counted", message))
    plan.warnings += given.exclude_warnings
    status[[index for index in given.excluded if status[index] != Status.LIMIT]] = Status.EXCLUDED
    if source.duplicates == "drop":
        named = None if job.recipe.splits.shares else keys.split
        groups = copies.indices_of(given.copies)
        originals = copies.spare_copies(groups, status == Status.KEPT, known, named)
        status[list(originals)] = Status.DUPLICATE
    if source.max_per_label:
        rows = ordered[status[ordered] == Status.KEPT]
        is_new = np.zeros(len(rows), bool)
        if plan.follows_history and keys.previous_split is not None:
            is_new = keys.previous_split[rows] < 0
        past_cap = selection.past_cap(rows, keys, source_labels, source.max_per_label, is_new)
        status[past_cap] = Status.MAX_PER_LABEL
    # Strata that have lost rows to these options cannot be split again from the source alone.
    has_lost = np.count_nonzero(status == Status.KEPT) < candidates
    plan.kept_splits = bool(job.recipe.splits.stratify and has_lost)
    return originals


def _positions(rows: Array, keys: RowKeys) -> Array:
    """Lays the samples of `rows` end to end, and returns where each row's first one lies."""
    units = np.ones(len(rows), np.int8) if keys.units is None else keys.units[rows]
    position = np.zeros(len(keys), row_type(int(units.sum())))
    position[rows] = np.cumsum(units, dtype=position.dtype) - units
    return position
