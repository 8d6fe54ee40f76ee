"""What a run has written and left out, added up so that no step holds every receipt or line."""

import collections
import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec

from shardwright import storage
from shardwright.dataset import metadata
from shardwright.manifest import spreadsheet
from shardwright.manifest.rows import ListedRow
from shardwright.planning.job import Job
from shardwright.planning.plan import LeftOut, ShardId
from shardwright.web import fetch
from shardwright.writing.samples import TILES_LEFT_OUT
from shardwright.writing.workspace import PARTS, Receipt, Workspace

TILES_LOST = "tiles_lost"
_LIST_COLUMNS = ("row", "id", "path", "reason", "detail")


@dataclass
class Totals:
    """Any two merge, in any order."""

    receipts: dict[ShardId, Receipt] = field(default_factory=dict)
    """Without their labels and lines."""
    labels: dict[str, collections.Counter[int]] = field(default_factory=dict)
    left_out: LeftOut = field(default_factory=LeftOut)
    parts: dict[tuple[str, int], bytes | str] = field(default_factory=dict)
    """By list and stretch of the source, its CSV or the file that holds it."""
    partly_lost: dict[int, ListedRow] = field(default_factory=dict)
    failed_downloads: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of_receipt(cls, receipt: Receipt) -> "Totals":
        brief = msgspec.structs.replace(receipt, labels={}, listed=[])
        return cls(
            {brief.shard_id: brief}, {brief.shard_id.split: collections.Counter(receipt.labels)}
        )

    @classmethod
    def of_lines(cls, job: Job, stretch: int, lines: Iterable[ListedRow]) -> "Totals":
        listed, workspace = sorted(lines, key=lambda line: line.index), Workspace.of(job)
        totals = cls(left_out=LeftOut.of(listed))
        for kind in totals.left_out.reasons:
            cells = (
                [getattr(n, column) for column in _LIST_COLUMNS] for n in listed if n.kind == kind
            )
            data = totals.parts[f"{kind}.csv", stretch] = spreadsheet.to_csv(cells)
            if job.is_spread:
                storage.write(path := workspace.own(f"{PARTS}/{kind}.{stretch}"), data)
                totals.parts[f"{kind}.csv", stretch] = path
        totals.partly_lost = {line.index: line for line in listed if line.reason == TILES_LOST}
        downloads = [n for n in listed if n.kind == "rejected" and _is_download(job, n)]
        is_replacing = downloads and storage.exists(workspace.path(metadata.FILE_NAME))
        if is_replacing and not workspace.output.overwrite:
            totals.failed_downloads = {line.id: line.reason for line in downloads}
        return totals

    @classmethod
    def of_run(cls, job: Job, done: Iterable[Receipt], planned: list[ListedRow]) -> "Totals":
        """For a job that is small enough for one step."""
        receipts = sorted({r.shard_id: r for r in done}.values(), key=lambda r: r.shard_id.index)
        lines = cls.of_lines(job, 0, [*planned, *_lines_of(receipts)])
        return functools.reduce(cls.merge, map(cls.of_receipt, receipts), lines)

    def merge(self, other: "Totals") -> "Totals":
        self.receipts |= other.receipts
        for split, counts in other.labels.items():
            self.labels.setdefault(split, collections.Counter()).update(counts)
        self.left_out.merge(other.left_out)
        self.parts |= other.parts
        self.partly_lost |= other.partly_lost
        self.failed_downloads |= other.failed_downloads
        return self

    @property
    def lists(self) -> list[str]:
        return sorted({name for name, _ in self.parts})

    def read_list(self, name: str) -> Iterator[bytes]:
        yield spreadsheet.to_csv([_LIST_COLUMNS])
        for (own, _), part in sorted(self.parts.items()):
            if own == name:
                yield part if isinstance(part, bytes) else storage.read(part)


def _is_download(job: Job, line: ListedRow) -> bool:
    """The line shows only the row's first file, so for a mask on the web the reason must tell."""
    return storage.is_url(line.path) or storage.is_url(job.root) or line.reason in fetch.REASONS


def _lines_of(receipts: list[Receipt]) -> Iterator[ListedRow]:
    """A row whose runs of tiles fared differently is written, and listed as adjusted."""
    written, by_row = {index for r in receipts for index in r.runs}, collections.defaultdict(list)
    for line in (line for receipt in receipts for line in receipt.listed):
        by_row[line.index].append(line)
    for index, lines in by_row.items():
        left_out = [line for line in lines if line.kind != "adjusted"]
        if index in written:
            changed = map(_as_adjusted, lines)
            yield from {(line.reason, line.detail): line for line in changed}.values()
        else:
            yield from sorted(left_out, key=lambda line: line.kind != "rejected")[:1] or lines


def _as_adjusted(line: ListedRow) -> ListedRow:
    if line.kind == "adjusted":
        return line
    reason, detail = (TILES_LOST, line.detail) if line.kind == "rejected" else TILES_LEFT_OUT
    return msgspec.structs.replace(line, kind="adjusted", reason=reason, detail=detail)
