"""Adds up what a run has written and left out, without holding each shard's labels and issues."""

import collections
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec

from shardwright.errors import ListKind
from shardwright.manifest.rows import IssueCounts, RowIssue
from shardwright.output.lists import ListPart
from shardwright.output.shard_file import FinishedShard
from shardwright.planning.plan import ShardId
from shardwright.planning.removals import Removed
from shardwright.update.changes import ChangeCounts
from shardwright.update.identities import ShardIdentities
from shardwright.workspace.receipt import ObservedCounts, Receipt


@dataclass
class RunTotals:
    receipts: dict[ShardId, Receipt] = field(default_factory=dict)
    """The receipts without their labels and issues, which are added up here."""
    reused: set[ShardId] = field(default_factory=set)
    labels: dict[str, collections.Counter[int]] = field(default_factory=dict)
    """The counts of each split."""
    observed: ObservedCounts = field(default_factory=ObservedCounts)
    changes: ChangeCounts = field(default_factory=ChangeCounts)
    identities: dict[ShardId, ShardIdentities] = field(default_factory=dict)
    rejected: Removed = field(default_factory=Removed)
    filtered: Removed = field(default_factory=Removed)
    """The rows of the previous version whose files were rejected, and those that were filtered."""
    damaged: int = 0
    parts: list[ListPart] = field(default_factory=list)
    """The parts of the lists of rows, in the order of the source."""

    @classmethod
    def of(cls, results: Iterable[FinishedShard | ListPart]) -> "RunTotals":
        totals = cls()
        for result in results:
            if isinstance(result, ListPart):
                totals.parts.append(result)
            elif result.receipt.shard_id not in totals.receipts:
                totals._add(result)
        totals.parts.sort(key=lambda part: part.number)
        return totals

    @property
    def issues(self) -> IssueCounts:
        counts = IssueCounts()
        for part in self.parts:
            counts.merge(part.counts)
        return counts

    @property
    def first_rejected(self) -> RowIssue | None:
        return next((part.first_rejected for part in self.parts if part.first_rejected), None)

    @property
    def written_rows(self) -> int:
        receipts = self.receipts.values()
        partial = {index for receipt in receipts for index in receipt.partial_rows}
        return len(partial) + sum(receipt.rows for receipt in receipts)

    @property
    def decoded_rows(self) -> int:
        """Counts the rows that this run made from their files."""
        new = [receipt for key, receipt in self.receipts.items() if key not in self.reused]
        partial = {index for one in new for index, decoded in one.partial_rows.items() if decoded}
        return len(partial) + sum(receipt.rows - receipt.cached_rows for receipt in new)

    def _add(self, shard: FinishedShard) -> None:
        receipt, key = shard.receipt, shard.receipt.shard_id
        self.receipts[key] = msgspec.structs.replace(receipt, labels={}, issues=[])
        if shard.is_reused:
            self.reused.add(key)
        self.labels.setdefault(key.split, collections.Counter()).update(receipt.labels)
        self.observed.merge(receipt.observed)
        self.changes.merge(shard.changes)
        self.identities[key] = shard.identities
        self.rejected += _removed(shard, "rejected")
        self.filtered += _removed(shard, "filtered")
        self.damaged += shard.damaged


def _removed(shard: FinishedShard, kind: ListKind) -> Removed:
    lost = {issue.index for issue in shard.receipt.issues if issue.kind == kind}
    places = [at for row, at in shard.changes.unwritten.items() if row in lost]
    return Removed(len(places), collections.Counter(places))
