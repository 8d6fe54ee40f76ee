"""Applies reviews to rows: that of --review by their ids, and earlier ones by their pictures."""

import collections
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from shardwright.errors import Filtered, UsageError, choices
from shardwright.job.model import Job
from shardwright.manifest.rows import ReviewLine, Row
from shardwright.notices import Notice
from shardwright.planning import excluding, relabelling
from shardwright.sources import reviews
from shardwright.sources.reviews import Verdict

DROPPED = "reviewed"
"""The reason in `filtered.csv`."""


@dataclass
class Outcome:
    """What reviews have done to some rows. Any two add up."""

    verdicts: list[Verdict] = field(default_factory=list)
    replaced: set[Verdict] = field(default_factory=set)
    """The remembered verdicts for which those stand now."""
    named: set[tuple[str, str]] = field(default_factory=set)
    """The ids of --review's lines, each with the id of a row that it was applied to."""
    new_labels: set[tuple[str, str]] = field(default_factory=set)
    """The labels that reviews give, each with the id of a row that gets it."""
    source_labels: set[str] = field(default_factory=set)

    def add(self, other: "Outcome") -> None:
        self.verdicts += other.verdicts
        self.replaced |= other.replaced
        self.named |= other.named
        self.new_labels |= other.new_labels
        self.source_labels |= other.source_labels


class Candidate(NamedTuple):
    row: Row
    picture: str
    """A digest of its file, if that is known."""
    is_held: bool
    """True if the previous version has it, so that a reviewer can have seen it."""


def find_lines(job: Job, rows: Iterable[Row]) -> Iterator[Row]:
    """Gives rows their lines of --review, and yields those. It needs all rows of an id."""
    lines, by_id = job.review.lines if job.review else {}, collections.defaultdict(list)
    for row in rows if lines else ():
        # A spreadsheet saves an id of digits without its leading zeros.
        name = row.id if row.id in lines or not row.id.isdigit() else row.id.lstrip("0") or "0"
        if name in lines:
            by_id[row.id, name].append(row)
    for (_, name), same in by_id.items():
        splits = {row.split for row in same}
        if splits.issuperset(line.split for line in lines[name]) and len(splits) > 1:
            for split in splits:
                own = [line for line in lines[name] if line.split == split]
                yield from _hand_out(own, [row for row in same if row.split == split])
        else:
            yield from _hand_out(lines[name], same)


def _hand_out(lines: list[ReviewLine], rows: list[Row]) -> Iterator[Row]:
    """Takes lines and rows that nothing tells apart. A row that is listed twice has a line each."""
    wishes = {(line.keep, line.labels) for line in lines}
    if len(wishes) > 1 and len(lines) > len(rows):
        raise UsageError(
            f"Rows {lines[0].place} and {lines[1].place} of the review disagree about "
            f"{lines[0].id!r}. Keep one."
        )
    are_alike = (
        len({(row.folder, row.path, row.split, row.labels, row.record) for row in rows}) == 1
    )
    is_for_all = len(wishes) == 1 and len(lines) >= len(rows)
    if lines and not (are_alike or is_for_all):
        raise UsageError(
            f"Row {lines[0].place} of the review names {lines[0].id!r}, and {len(rows):,} "
            "different rows have that id. Give each row its own with --id, and audit again."
        )
    for line, row in zip(lines, rows, strict=False):
        row.review_line = line
        yield row


def apply(job: Job, candidates: Iterable[Candidate]) -> Outcome:
    """All rows of a picture must be among them."""
    assert job.review
    outcome, by_picture = Outcome(), collections.defaultdict(list)
    for one in candidates:
        by_picture[one.picture, "" if one.picture else one.row.id].append(one)
    for labels in {one.row.labels for copies in by_picture.values() for one in copies}:
        outcome.source_labels |= relabelling.dataset_names(job, labels)
    for (picture, _), copies in by_picture.items():
        rows = [one.row for one in copies]
        earlier = job.review.about(picture, [row.id for row in rows])
        if not (earlier or any(row.review_line for row in rows)):
            continue
        before, absent = _earlier_verdicts(rows, earlier, picture)
        # A copy that the dataset had left out must not step in for the one that was reviewed.
        seen = next((one.row.review_line for one in copies if one.is_held), None)
        for one, verdict in zip(copies, before, strict=True):
            if seen and verdict.keep and not (one.is_held or one.row.review_line):
                one.row.review_line = seen._replace(place="")
        verdicts = [_decide(job, *pair, outcome) for pair in zip(rows, before, strict=True)]
        verdicts += (verdict._replace(in_source=False) for verdict in absent)
        outcome.replaced.update(earlier)
        # A copy that stays as it is needs a verdict too, or it would follow one that was dropped.
        if any(verdict.labels or not verdict.keep for verdict in verdicts):
            outcome.verdicts += verdicts
    return outcome


def _has_its_id(row: Row, verdict: Verdict) -> bool:
    return (row.id, row.split) == (verdict.id, verdict.split)


def _has_its_file_name(row: Row, verdict: Verdict) -> bool:
    return row.id.rpartition("/")[2] == verdict.id.rpartition("/")[2]


def _earlier_verdicts(
    copies: list[Row], earlier: list[Verdict], picture: str
) -> tuple[list[Verdict], list[Verdict]]:
    """Returns a verdict for each copy, and those that are left over.

    A copy takes the verdict of its id, or else that of a copy that is gone, or what all agree on.
    """
    left, found = sorted(earlier, key=lambda verdict: not verdict.keep), dict[int, Verdict]()
    for fits in (_has_its_id, _has_its_file_name, None):
        for at, row in enumerate(copies):
            own = next((verdict for verdict in left if not fits or fits(row, verdict)), None)
            if own and at not in found:
                found[at] = own
                left.remove(own)
    kept = {verdict.labels for verdict in earlier if verdict.keep}
    agreed = Verdict(keep=bool(kept) or not earlier, labels=min(kept) if len(kept) == 1 else "")
    verdicts = []
    for at, row in enumerate(copies):
        own = found.get(at, agreed)._replace(id=row.id, split=row.split, in_source=True)
        verdicts.append(own._replace(picture=picture or own.picture))
    return verdicts, left


def _decide(job: Job, row: Row, verdict: Verdict, outcome: Outcome) -> Verdict:
    if line := row.review_line:
        row.review_line = None
        if line.place:  # Otherwise it is the line of a copy.
            outcome.named.add((line.id, row.id))
        verdict = verdict._replace(keep=line.keep, line=line.mark)
        if relabelling.differs(job, line.labels, row.labels) and not row.problem:
            verdict = verdict._replace(labels=line.labels)
        elif line.labels and not (row.carried or row.problem):  # It goes back to the source's.
            verdict = verdict._replace(labels="")
    _enforce(job, row, verdict)
    if row.labels_in_source is not None:
        outcome.new_labels.update((n, row.id) for n in relabelling.dataset_names(job, row.labels))
    return verdict


def _enforce(job: Job, row: Row, verdict: Verdict) -> None:
    if not verdict.keep:
        row.problem = Filtered(DROPPED, "A review dropped it.")
    elif not row.problem and relabelling.differs(job, verdict.labels, row.labels):
        relabelling.relabel(job, row, verdict.labels)


def apply_as_stored(job: Job, rows: Iterable[Row]) -> None:
    """Serves a check against the sources, which must find the rows as the last run had them."""
    assert job.review
    for row in rows:
        own = (one for one in job.review.by_id.get(row.id, ()) if _has_its_id(row, one))
        # Where one of two equal rows was dropped, the lists account for it.
        if verdict := max((one for one in own if one.in_source), default=None):
            _enforce(job, row, verdict)


def conclude(job: Job, outcome: Outcome) -> tuple[bytes, list[Notice]]:
    """Returns what the dataset is to remember, and what the user should know of --review."""
    if not (job.review and job.output):
        return b"", []
    absent = (one for one in job.review.remembered if one not in outcome.replaced)
    verdicts = [*outcome.verdicts, *(one._replace(in_source=False) for one in absent)]
    remembered = reviews.to_csv(verdicts) if verdicts else b""
    _require_known_labels(job, outcome)
    if not (path := job.output.review):
        return remembered, []
    named = collections.Counter(name for name, _ in outcome.named)
    if vague := min((name for name, rows in named.items() if rows > 1), default=None):
        raise UsageError(
            f"In {path}, {vague!r} may be several ids. Write it with its leading zeros."
        )
    present = [verdict for verdict in outcome.verdicts if verdict.in_source]
    dropped = sum(not verdict.keep for verdict in present)
    relabelled = sum(verdict.keep and bool(verdict.labels) for verdict in present)
    message = (
        f"The reviews leave out {dropped:,} row(s), and change the labels of {relabelled:,} "
        f"row(s). Later runs apply them without --review, and {reviews.FILE_NAME} lists them."
    )
    notices = [Notice("review_applied", message)]
    ids = {line.id for lines in job.review.lines.values() for line in lines}
    if unknown := sorted(ids - named.keys()):
        message = excluding.of_absent(job, path, unknown, len(named) + job.review.applied_before)
        notices.append(Notice("reviewed_ids_absent", message))
    return remembered, notices


def _require_known_labels(job: Job, outcome: Outcome) -> None:
    """No slip of the finger, and no name that the source has given up, may become a class."""
    given = job.vocabulary.renamed(job.recipe.labels.rename).numbers if job.vocabulary else ()
    known = {*outcome.source_labels, *given}
    if unknown := sorted(one for one in outcome.new_labels if one[0] not in known):
        label, name = unknown[0]
        raise UsageError(
            f"A review labels {name!r} as {label!r}, and the source has no such label. "
            f"{choices(label, sorted(known))} Correct it in the file of --review, or pass "
            "--rename-label if that class has a new name. A new class must be listed in --labels."
        )
