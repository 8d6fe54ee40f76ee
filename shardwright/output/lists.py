"""Makes rejected.csv, filtered.csv and adjusted.csv, in parts, on many workers."""

import collections
import itertools
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import msgspec

from shardwright import storage
from shardwright.dataset import metadata
from shardwright.encoding.samples import units_left_out, units_lost
from shardwright.features.collection import Features
from shardwright.job.model import Job
from shardwright.manifest import spreadsheet
from shardwright.manifest.rows import IssueCounts, RowIssue
from shardwright.notices import Notice
from shardwright.planning.tasks import IssueBatch
from shardwright.web import fetch
from shardwright.workspace.folder import Workspace
from shardwright.workspace.receipt import Receipt

ROWS_IN_A_PART = 100_000
_COLUMNS = ("row", "id", "path", "reason", "detail")


@dataclass
class ListPart:
    """The issues of one range of the source's rows."""

    number: int
    counts: IssueCounts
    compressed_csv: dict[str, bytes]
    """The lines of each list, by its file name."""
    first_rejected: RowIssue | None
    partly_lost: list[RowIssue]
    """One issue for each row of which some units could not be read."""
    failed_downloads: dict[str, str]
    """The reason for each id, if the dataset that is being replaced may hold these images."""
    warnings: list[Notice]


def issues_of(receipt: Receipt) -> IssueBatch:
    return IssueBatch(receipt.shard_id.index, receipt.issues, [], set(receipt.partial_rows))


def by_part(batch: IssueBatch) -> Iterable[tuple[int, IssueBatch]]:
    """Returns the batch's share of each part. The first gets the warnings, and always exists."""
    parts = collections.defaultdict[int, IssueBatch](lambda: IssueBatch(batch.number))
    parts[0].warnings = batch.warnings
    for issue in batch.issues:
        parts[issue.index // ROWS_IN_A_PART].issues.append(issue)
    for index in batch.partly_written:
        parts[index // ROWS_IN_A_PART].partly_written.add(index)
    return parts.items()


def make_part(job: Job, number: int, batches: Iterable[IssueBatch]) -> ListPart:
    ordered, features = sorted(batches, key=lambda batch: batch.number), job.recipe.features
    issues = list(_one_outcome_a_row(ordered, features))
    counts, lists = IssueCounts.of(issues), {}
    for kind in counts.reasons:
        lines = ([getattr(one, name) for name in _COLUMNS] for one in issues if one.kind == kind)
        lists[f"{kind}.csv"] = zlib.compress(spreadsheet.to_csv(lines), 1)
    rejected = [issue for issue in issues if issue.kind == "rejected"]
    lost = {issue.index: issue for issue in issues if issue.reason == units_lost(features)}
    return ListPart(
        number=number,
        counts=counts,
        compressed_csv=lists,
        first_rejected=next(iter(rejected), None),
        partly_lost=list(lost.values()),
        failed_downloads=_failed_downloads(job, rejected),
        warnings=[warning for batch in ordered for warning in batch.warnings],
    )


def files_of(parts: list[ListPart]) -> dict[str, Iterable[bytes]]:
    """Returns the content of each list, in pieces that can be read once."""

    def content(name: str) -> Iterator[bytes]:
        yield spreadsheet.to_csv([_COLUMNS])
        for part in parts:
            if name in part.compressed_csv:
                yield zlib.decompress(part.compressed_csv[name])

    names = sorted({name for part in parts for name in part.compressed_csv})
    return {name: content(name) for name in names}


def _one_outcome_a_row(batches: list[IssueBatch], features: Features) -> Iterator[RowIssue]:
    """A row whose ranges of units fared differently is written, and is listed as adjusted."""
    written = set[int]().union(*(batch.partly_written for batch in batches))
    issues = sorted((one for batch in batches for one in batch.issues), key=lambda one: one.index)
    for index, group in itertools.groupby(issues, lambda issue: issue.index):
        own = list(group)
        if index in written:
            adjusted = (_as_adjusted(issue, features) for issue in own)
            yield from {(issue.reason, issue.detail): issue for issue in adjusted}.values()
        elif left_out := [issue for issue in own if issue.kind != "adjusted"]:
            yield min(left_out, key=lambda issue: issue.kind != "rejected")
        else:
            yield from own


def _as_adjusted(issue: RowIssue, features: Features) -> RowIssue:
    if issue.kind == "adjusted":
        return issue
    reason, detail = units_lost(features), issue.detail
    if issue.kind == "filtered":
        reason, detail = units_left_out(features)
    return msgspec.structs.replace(issue, kind="adjusted", reason=reason, detail=detail)


def _failed_downloads(job: Job, rejected: list[RowIssue]) -> dict[str, str]:
    # An issue shows only the row's first file, so for a mask on the web the reason must tell.
    failed = {
        issue.id: issue.reason
        for issue in rejected
        if storage.is_url(issue.path) or storage.is_url(job.root) or issue.reason in fetch.REASONS
    }
    workspace = Workspace.of(job)
    if not failed or workspace.output.overwrite:
        return {}
    return failed if storage.exists(workspace.path(metadata.FILE_NAME)) else {}
