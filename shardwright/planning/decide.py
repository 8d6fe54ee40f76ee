"""The one planner: from the keys of all rows to each row's status and position."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardwright.dataset.metadata import Metadata
from shardwright.job.model import Job
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.notices import Notice
from shardwright.planning import copies, excluding, inherit, labels, selection, shard_layout, splits
from shardwright.planning.blocks import SourceNotes
from shardwright.planning.copies import Copies
from shardwright.planning.keys import RowKeys, row_type, sorted_rows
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
    previous: Metadata | None

    @classmethod
    def load(cls, job: Job, keys: RowKeys, notes: SourceNotes) -> "Given":
        previous = job.previous[0].open().metadata if job.previous else None
        excluded, warnings = excluding.excluded_rows(job, keys.named_in_exclude)
        return cls(notes, copies.load(job, len(keys)), excluded, warnings, previous)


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
    """The id of the row that is kept, by the index of each row that is dropped as its copy."""
    repeats: Repeats | None


def decide(keys: RowKeys, job: Job, given: Given) -> Decision:
    """Decides about every row. It reads no file, and does not know how the rows were cut."""
    plan = Plan(len(keys), {}, warnings=list(given.notes.warnings))
    plan.splits_from = shard_layout.splits_from(job.recipe, given.notes.splits_from)
    seen = {name for names in keys.label_sets for name in names}
    vocabulary, source_labels = labels.number_labels(job, seen)
    if given.previous:
        vocabulary, source_labels = inherit.inherit_labels(
            job, given.previous, keys, vocabulary, source_labels, plan
        )
    plan.vocabulary = vocabulary.numbers

    status = initial_status(keys, seen - source_labels.numbers.keys())
    rows = sorted_rows(keys.order)
    repeats = _repeated_ids(rows[status[rows] == Status.KEPT], keys)
    if not job.recipe.shards.shuffle:
        rows.sort()
    originals = _select(rows, status, keys, source_labels, given, job, plan)
    rows = rows[status[rows] == Status.KEPT]
    plan.issues, plan.first_rejected = count_issues(keys, status), first_rejected(keys, status)

    split, names = _assign_splits(rows, keys, source_labels, given, job, plan)
    by_split = {
        name: rows[split == names.index(name)] for name in shard_layout.sorted_splits(names)
    }
    contents = {name: SplitContents.of(keys, own) for name, own in by_split.items()}
    rows = np.concatenate(list(by_split.values()))
    shard_layout.add_shards(job, plan, contents)
    shard_layout.warn_of_labels(job, plan, seen, source_labels, contents)
    copy_ids = {index: name for group in given.copies for index, name in group}
    return Decision(
        plan, source_labels, status, _positions(rows, keys), rows, copy_ids, originals, repeats
    )


def _repeated_ids(by_hash: Array, keys: RowKeys) -> Repeats | None:
    hashes = keys.order[by_hash]
    repeats = by_hash[1:][hashes[1:] == hashes[:-1]]
    return Repeats(len(repeats), int(repeats.min())) if len(repeats) else None


def _select(
    ordered: Array,
    status: Array,
    keys: RowKeys,
    source_labels: Vocabulary,
    given: Given,
    job: Job,
    plan: Plan,
) -> dict[int, str]:
    """Sets the status of the rows that the user chose to lose. Returns the copies' originals.

    The limit comes first, so that a trial run sees the same rows whatever else is left out.
    """
    source, originals = job.recipe.source, {}
    if source.limit:
        status[selection.past_limit(ordered, status, keys, source.limit)] = Status.LIMIT
    candidates = np.count_nonzero(status == Status.KEPT)
    if source.duplicates != "keep" and not job.copies:
        message = "Copies are found only in a real run, so --duplicates is not counted here."
        plan.warnings.append(Notice("copies_not_counted", message))
    plan.warnings += given.exclude_warnings
    status[[index for index in given.excluded if status[index] != Status.LIMIT]] = Status.EXCLUDED
    if source.duplicates == "drop":
        originals = copies.spare_copies(given.copies, status == Status.KEPT)
        status[list(originals)] = Status.DUPLICATE
    if source.max_per_label:
        rows = ordered[status[ordered] == Status.KEPT]
        is_new = np.zeros(len(rows), bool)
        if job.base and keys.previous_split is not None:
            is_new = keys.previous_split[rows] < 0
        past_cap = selection.past_cap(rows, keys, source_labels, source.max_per_label, is_new)
        status[past_cap] = Status.MAX_PER_LABEL
    # Strata that have lost rows to these options cannot be split again from the source alone.
    has_lost = np.count_nonzero(status == Status.KEPT) < candidates
    plan.kept_splits = bool(job.recipe.splits.stratify and has_lost)
    return originals


def _assign_splits(
    rows: Array, keys: RowKeys, source_labels: Vocabulary, given: Given, job: Job, plan: Plan
) -> tuple[Array, list[str]]:
    """Returns the split of each of `rows`, as an index into the names."""
    settings = job.recipe.splits
    shares = list(settings.shares.values()) if len(rows) else []
    names = splits.names(settings, keys.split_names, by_shares=bool(shares))
    strata = splits.strata_of(keys, source_labels)[rows] if settings.stratify else None

    def split_by(group_keys: Array) -> Array:
        if not shares:
            return np.asarray(keys.split[rows])
        if strata is None:
            return splits.by_hash(group_keys, shares)
        return splits.stratified(group_keys, strata, shares)

    group_keys, clusters = keys.group[rows], []
    assigned = from_the_source = split_by(group_keys)
    if job.recipe.source.duplicates == "together":
        clusters = copies.clusters_among(rows, given.copies, keys)
    if clusters:
        group_keys = copies.shared_keys(clusters, rows, keys)
        assigned = split_by(group_keys)
    if job.base and given.previous and len(rows):
        assigned, names = inherit.inherit_splits(
            job, given.previous, keys, rows, assigned, names, group_keys, strata, plan
        )
    if clusters:
        assigned, warnings = copies.bring_together(
            clusters, assigned, names, keys.lacks_label[rows]
        )
        plan.warnings += warnings
    first = splits.first_of_each(names)
    plan.kept_splits |= bool((first[assigned] != first[from_the_source]).any())
    return first[assigned], names


def _positions(rows: Array, keys: RowKeys) -> Array:
    """Lays the samples of `rows` end to end, and returns where each row's first one lies."""
    units = np.ones(len(rows), np.int8) if keys.units is None else keys.units[rows]
    position = np.zeros(len(keys), row_type(int(units.sum())))
    position[rows] = np.cumsum(units, dtype=position.dtype) - units
    return position
