"""Counts what a conversion changed against the version that it follows."""

import collections
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from shardwright.dataset.digests import differences
from shardwright.dataset.metadata import Metadata
from shardwright.errors import some
from shardwright.job.model import Job
from shardwright.job.summary import Changes, Renumbering
from shardwright.manifest.rows import Row
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.notices import Notice
from shardwright.planning.plan import Plan
from shardwright.planning.removals import place_of
from shardwright.update.cache import Match
from shardwright.workspace.ledger import LedgerEntry

_KNOWN = "known"


@dataclass
class ChangeCounts:
    """Counts written rows that the previous version holds, and how they differ from it."""

    whole_rows: collections.Counter[str] = field(default_factory=collections.Counter)
    partial_rows: set[tuple[int, str]] = field(default_factory=set)
    """Each difference of a row that may lie in several shards, by index so that it counts once."""
    unwritten: dict[int, str] = field(default_factory=dict)
    """The place of each known row that gave no sample, by its index."""

    @classmethod
    def of(
        cls,
        rows: Iterable[Row],
        entries: Iterable[LedgerEntry | None],
        matches: Mapping[int, Match],
    ) -> "ChangeCounts":
        counts = cls()
        for row, entry in zip(rows, entries, strict=True) if matches else ():
            previous = matches[row.index].previous
            if not previous:
                continue
            if not entry or entry.failure:
                counts.unwritten[row.index] = place_of(row.path or row.id, previous.labels)
                continue
            kinds = [_KNOWN, *differences(previous, entry.sample)]
            if "moved" in kinds and not matches[row.index].has_same_picture:
                kinds.remove("moved")  # Its id has gone to another picture, and no picture moved.
            if row.is_partial:
                counts.partial_rows.update((row.index, kind) for kind in kinds)
            else:
                counts.whole_rows.update(kinds)
        return counts

    def merge(self, other: "ChangeCounts") -> None:
        self.whole_rows.update(other.whole_rows)
        self.partial_rows |= other.partial_rows


def renumbered(old: Vocabulary, new: Vocabulary, renamed: dict[str, str]) -> list[Renumbering]:
    """A class that was merged into another has no number of its own, so it is not among them."""
    return [
        Renumbering(name, n, new.numbers[name])
        for name, n in old.renamed(renamed).numbers.items()
        if new.numbers.get(name, n) != n
    ]


def add_up(job: Job, plan: Plan, dataset: Metadata, counted: ChangeCounts) -> Changes | None:
    if not job.followed:
        return None
    counts = counted.whole_rows + collections.Counter(kind for _, kind in counted.partial_rows)
    return Changes(
        added=dataset.rows.written - counts[_KNOWN],
        removed=job.followed.rows - counts[_KNOWN],
        changed=counts["changed"],
        relabelled=counts["relabelled"],
        moved=counts["moved"],
        renamed=counts["renamed"],
        renumbered=renumbered(
            Vocabulary.of(plan.previous_vocabulary), dataset.labels, plan.renamed
        ),
        renamed_labels=plan.renamed,
    )


def warnings(job: Job, plan: Plan, changes: Changes | None, dataset: Metadata) -> Iterator[Notice]:
    if not (changes and job.followed):
        return
    filled = {name for name, split in dataset.splits.items() if split.samples}
    gone = [name for name in plan.previous_splits if name not in filled]
    if gone and not (job.followed.why_afresh or job.followed.is_replaced):
        yield Notice("split_gone", f"No record is left in {some(gone)}.")
    if not changes.renumbered:
        return
    names = {one.label for one in changes.renumbered}
    uses = sum(n for s in dataset.splits.values() for name, n in s.labels.items() if name in names)
    listed = some((f"{one.label!r} {one.old} to {one.new}" for one in changes.renumbered), 3)
    is_given = job.vocabulary and not job.followed.is_fresh
    why = "as the source or --labels says" if is_given else "since they were assigned from scratch"
    yield Notice(
        "labels_renumbered",
        f"{len(changes.renumbered):,} label(s) were renumbered ({listed}), in {uses:,} record(s), "
        f"{why}. A model that was trained on the earlier version has the old numbers.",
    )
