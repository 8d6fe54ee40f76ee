"""Carries the records of a dataset into its next version, beside the rows of `--append`."""

import collections
from collections.abc import Iterator

import msgspec

from shardwright.features.collection import Features
from shardwright.features.protocols import Labelled
from shardwright.job.model import Job
from shardwright.manifest.rows import CARRIED, Origin, Row, UnitCount
from shardwright.update.cache import Match
from shardwright.update.recognise_files import MatchedRow
from shardwright.workspace import ledger
from shardwright.workspace.ledger import LedgerEntry

_BEFORE_THE_SOURCE = -1 << 62  # An index from which carried rows sort before the source's.
_SAMPLES_TOGETHER = 256


def carry(job: Job, kept: list[LedgerEntry], entries: list[LedgerEntry]) -> Iterator[MatchedRow]:
    """Yields a row for each entry that no row replaces. `entries` has all ranges of their units."""
    assert job.followed
    dataset, has_ledger = job.followed.metadata, job.followed.run is not None
    ranges = collections.defaultdict(list)
    for entry in entries:
        ranges[_row_of(entry, dataset.features, has_ledger=has_ledger)].append(entry)
    replaced = (
        set()
        if has_ledger
        else {_row_of(e, dataset.features, has_ledger=False) for e in entries if e.paired}
    )
    for first in kept:
        key = _row_of(first, dataset.features, has_ledger=has_ledger)
        first.paired, own, sample = True, ranges.pop(key, None), first.sample
        if not own or key in replaced:
            continue
        is_cache = len(own) == 1 and job.followed.has_same_pixels
        template = msgspec.structs.replace(
            first, units=first.units if is_cache else None, paired=False, shard=(0, 0)
        )
        labels = [name for name in sample.labels if name in dataset.vocabulary]
        has_label = sample.labels or dataset.splits[sample.split].labelled
        row = Row(
            place="",
            cells={},
            id=sample.id,
            labels=tuple(CARRIED + name for name in labels if dataset.features.having(Labelled)),
            index=_BEFORE_THE_SOURCE + (first.shard[1] << 32) + first.first,
            split=sample.split,
            lacks_label=bool(dataset.features.in_role("label")) and not has_label,
            unit_count=UnitCount(sum(entry.samples for entry in own), _SAMPLES_TOGETHER),
            origin=Origin(b"", first.group_key),
            carried=ledger.pack([template]),
        )
        match = Match(sample, has_same_picture=True, source=first.source, entries=own)
        match.as_previous = b"" if has_ledger else sample.picture
        yield MatchedRow(row.pack(), row, match)


def _row_of(entry: LedgerEntry, features: Features, *, has_ledger: bool) -> object:
    """Returns what the entries of one row share. Without a ledger, each record has its own."""
    if has_ledger:
        return entry.row
    return entry.sample.id if features.splitter and entry.sample.id else (entry.shard, entry.first)
