"""An audit as one HTML page that needs no other file and runs no script."""

import collections

from shardwright.auditing.report import OF_COPIES, Audit, Finding, Member
from shardwright.checking.shards import Checker
from shardwright.job.model import Job
from shardwright.views import page, text, thumbnails

SIGNATURE = b": audit report</title>"
_GROUPS, _MEMBERS, _IMAGES, _LINES = 60, 6, 24, 30


def render(target: str, audit: Audit, subject: Checker | Job) -> bytes:
    shown: dict[str, list[Finding]] = collections.defaultdict(list)
    for finding in audit.findings:
        most = _GROUPS if finding.kind in OF_COPIES else _IMAGES if finding.members else _LINES
        if len(shown[finding.kind]) < (_LINES if finding.kind == "unreadable" else most):
            shown[finding.kind].append(finding)
    chosen = {
        m
        for kind, own in shown.items()
        if kind != "unreadable"
        for one in own
        for m in _some_of(one)
    }
    if isinstance(subject, Checker):
        by_place = thumbnails.of_samples(subject.dataset, filter(None, (m.place for m in chosen)))
        pictures = {m: by_place.get(m.place) for m in chosen if m.place}
    else:
        by_row = thumbnails.of_rows(subject, {m.row for m in chosen if m.row is not None})
        pictures = {m: by_row.get(m.row) for m in chosen if m.row is not None}
    return page.fill(
        "audit.html",
        target,
        audit=audit,
        shown=shown,
        pictures=pictures,
        some_of=_some_of,
        kinds=text.KINDS_OF_FINDING,
        of_copies=OF_COPIES,
        charts={split: page.largest(counts) for split, counts in audit.labels.items() if counts},
    )


def _some_of(finding: Finding) -> list[Member]:
    """Returns the members of a finding that the page shows.

    One of each split and label goes first, so that a shortened group still shows its fault.
    """
    firsts = {(member.split, member.labels): member for member in reversed(finding.members)}
    return sorted(finding.members, key=lambda m: firsts[m.split, m.labels] is not m)[:_MEMBERS]
