"""What a conversion changed against the version that it follows."""

import collections
from collections.abc import Iterable, Iterator

import msgspec

from shardwright.dataset.metadata import Metadata
from shardwright.dataset.traces import differences
from shardwright.errors import some
from shardwright.manifest.rows import Row
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.planning.earlier import Entry, KnownRow
from shardwright.planning.job import Job
from shardwright.planning.plan import Plan


class Renumbering(msgspec.Struct, frozen=True):
    label: str
    old: int
    new: int


class Changes(msgspec.Struct, frozen=True):
    """Counts of rows. `moved` is to another split, and `renamed` to another id."""

    added: int
    removed: int
    changed: int
    relabelled: int
    moved: int
    renamed: int
    renumbered: list[Renumbering]
    renamed_labels: dict[str, str]


def count(rows: Iterable[Row], entries: Iterable[Entry | None]) -> dict[str, int]:
    counts: collections.Counter[str] = collections.Counter()
    for row, entry in zip(rows, entries, strict=True):
        if isinstance(row, KnownRow) and row.was and entry and not entry.verdict:
            own = f" {row.index}" if row.is_cut else ""  # Its runs count once in all.
            counts[f"known{own}"] += 1
            if row.was != entry.trace:
                counts.update(kind + own for kind in differences(row.was, entry.trace))
    return dict(counts)


def renumbered(old: Vocabulary, new: Vocabulary, renamed: dict[str, str]) -> list[Renumbering]:
    names = ((renamed.get(name, name), number) for name, number in old.numbers.items())
    return [
        Renumbering(name, n, new.numbers[name])
        for name, n in names
        if new.numbers.get(name, n) != n
    ]


def add_up(
    job: Job, plan: Plan, dataset: Metadata, counted: Iterable[dict[str, int]]
) -> Changes | None:
    if not job.earlier or job.earlier[0].is_draft:
        return None
    counts: collections.Counter[str] = collections.Counter()
    for one in counted:
        counts.update(one)
    counts.update([key.partition(" ")[0] for key in counts if " " in key])
    return Changes(
        dataset.rows.written - counts["known"],
        job.earlier[0].rows - counts["known"],
        counts["changed"],
        counts["relabelled"],
        counts["moved"],
        counts["renamed"],
        renumbered(Vocabulary.of(plan.earlier_vocabulary), dataset.labels, plan.renamed),
        plan.renamed,
    )


def warnings(job: Job, changes: Changes | None, dataset: Metadata) -> Iterator[str]:
    if not changes or job.base:
        return
    remedy = "--base DATASET keeps the splits and numbers of an earlier version."
    if changes.moved:
        yield (
            f"{changes.moved:,} image(s) moved to another split, so a model that was trained on "
            f"the earlier version may have seen them. {remedy}"
        )
    if changes.renumbered:
        names = {one.label for one in changes.renumbered}
        uses = sum(
            n for s in dataset.splits.values() for name, n in s.labels.items() if name in names
        )
        listed = some((f"{one.label!r} {one.old} to {one.new}" for one in changes.renumbered), 3)
        yield (
            f"{len(changes.renumbered):,} label(s) were renumbered ({listed}), in {uses:,} "
            f"record(s). {remedy}"
        )
