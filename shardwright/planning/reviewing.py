"""Applies reviews to rows: that of --review by their ids, and earlier ones by their pictures."""

import collections
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from shardwright.errors import Filtered, UsageError, choices
from shardwright.job.model import Job
from shardwright.manifest.rows import Row
from shardwright.notices import Notice
from shardwright.planning import excluding, relabelling
from shardwright.sources import reviews
from shardwright.sources.reviews import Line, Verdict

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
    """The labels that --review gives, each with a row of the file that does."""
    source_labels: set[str] = field(default_factory=set)

    def add(self, other: "Outcome") -> None:
        self.verdicts += other.verdicts
        self.replaced |= other.replaced
        self.named |= other.named
        self.new_labels |= other.new_labels
        self.source_labels |= other.source_labels


def find_lines(job: Job, rows: Iterable[Row]) -> Iterator[Row]:
    """Gives rows their lines of --review, and yields those. It needs all rows of an id."""
    lines, by_id = job.review.lines if job.review else {}, collections.defaultdict(list)
    for row in rows if lines else ():
        # A spreadsheet saves an id of digits without its leading zeros.
        name = row.id if row.id in lines or not row.id.isdigit() else row.id.lstrip("0") or "0"
        if name in lines:
            by_id[row.id, name].append(row)
    for (_, name), same in by_id.items():
        # Splits tell the rows of one id apart, unless we make them.
        by_split = not {row.split for row in same}.isdisjoint(one.split for one in lines[name])
        waiting = collections.defaultdict[str, list[Line]](list)
        for line in lines[name]:
            waiting[line.split if by_split else ""].append(line)
        if (
            len(same) == 1
            and len({(n.keep, n.labels) for n in waiting[same[0].split * by_split]}) > 1
        ):
            places = " and ".join(line.place for line in lines[name][:2])
            raise UsageError(f"Rows {places} of the review disagree about {name!r}. Keep one.")
        for row in same:
            if own := waiting[row.split if by_split else ""]:
                row.review_line = own.pop(0) if len(own) > 1 else own[0]
                yield row


def apply(job: Job, rows: Iterable[tuple[Row, str]]) -> Outcome:
    """Takes each row with the digest of its picture. All rows of a picture must be among them."""
    assert job.review
    outcome, by_picture = Outcome(), collections.defaultdict(list)
    for row, picture in rows:
        by_picture[picture, "" if picture else row.id].append(row)
    for (picture, _), copies in by_picture.items():
        earlier = job.review.about(picture, [row.id for row in copies])
        for labels in {row.labels for row in copies}:
            outcome.source_labels |= relabelling.dataset_names(job, labels)
        if not (earlier or any(row.review_line for row in copies)):
            continue
        before = _earlier_verdicts(copies, earlier, picture)
        verdicts = [_decide(job, row, before[at], outcome) for at, row in enumerate(copies)]
        outcome.replaced.update(earlier)
        # A copy that stays as it is needs a verdict too, or it would follow one that was dropped.
        if any(verdict.labels or not verdict.keep for verdict in verdicts):
            outcome.verdicts += verdicts
    return outcome


def _earlier_verdicts(copies: list[Row], earlier: list[Verdict], picture: str) -> list[Verdict]:
    """A row takes the verdict of its id, or that of a copy that is gone, or what all agree on."""
    left, found = sorted(earlier, key=lambda verdict: not verdict.keep), dict[int, Verdict]()
    ways = (
        lambda row, verdict: (row.id, row.split) == (verdict.id, verdict.split),
        lambda row, verdict: row.id.rpartition("/")[2] == verdict.id.rpartition("/")[2],
        lambda row, verdict: True,
    )
    for fits in ways:
        for at, row in enumerate(copies):
            if at not in found and (own := next((one for one in left if fits(row, one)), None)):
                left.remove(found.setdefault(at, own))
    labels = {verdict.labels for verdict in earlier if verdict.keep}
    agreed = Verdict(
        "", "", bool(labels) or not earlier, min(labels) if len(labels) == 1 else "", ""
    )
    return [
        (own := found.get(at, agreed))._replace(
            id=row.id, split=row.split, picture=picture or own.picture, in_source=True
        )
        for at, row in enumerate(copies)
    ]


def _decide(job: Job, row: Row, verdict: Verdict, outcome: Outcome) -> Verdict:
    if row.review_line:
        line, row.review_line = Line(*row.review_line), None
        outcome.named.add((line.id, row.id))
        verdict = verdict._replace(keep=line.keep)
        if relabelling.differs(job, line.labels, row.labels) and not row.problem:
            verdict = verdict._replace(labels=line.labels)
            outcome.new_labels.update(
                (n, line.place) for n in relabelling.names_in(job, line.labels)
            )
        elif line.labels and not (row.carried or row.problem):  # It goes back to the source's.
            verdict = verdict._replace(labels="")
    _enforce(job, row, verdict)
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
        own = job.review.by_id.get(row.id, ())
        for verdict in [one for one in own if one.in_source and one.split == row.split][:1]:
            _enforce(job, row, verdict)


def conclude(job: Job, outcome: Outcome) -> tuple[bytes, list[Notice]]:
    """Returns what the dataset is to remember, and what the user should know of --review."""
    if not (job.review and job.output):
        return b"", []
    absent = (one for one in job.review.remembered if one not in outcome.replaced)
    verdicts = [*outcome.verdicts, *(one._replace(in_source=False) for one in absent)]
    remembered = reviews.to_csv(verdicts) if verdicts else b""
    if not (path := job.output.review):
        return remembered, []
    _require_known_labels(job, path, outcome)
    named = collections.Counter(name for name, _ in outcome.named)
    if vague := min((name for name, rows in named.items() if rows > 1), default=None):
        raise UsageError(f"In {path}, {vague!r} may be several ids. Write it with its zeros.")
    dropped = sum(not verdict.keep for verdict in outcome.verdicts)
    relabelled = sum(verdict.keep and bool(verdict.labels) for verdict in outcome.verdicts)
    message = (
        f"Reviews now leave out {dropped:,} row(s) and relabel {relabelled:,}. Later runs keep "
        f"that without --review, and {reviews.FILE_NAME} lists them."
    )
    notices = [Notice("review_applied", message)]
    ids = {line.id for lines in job.review.lines.values() for line in lines}
    if unknown := sorted(ids - named.keys()):
        message = excluding.of_absent(job, path, unknown, len(named))
        notices.append(Notice("reviewed_ids_absent", message))
    return remembered, notices


def _require_known_labels(job: Job, path: str, outcome: Outcome) -> None:
    """A slip of the finger must not become a class."""
    known = {*outcome.source_labels, *(job.vocabulary.numbers if job.vocabulary else ())}
    known.update(job.followed.metadata.vocabulary if job.followed else ())
    for name, place in sorted(outcome.new_labels):
        if name not in known:
            raise UsageError(
                f"{path}, row {place}: there is no label {name!r}. {choices(name, sorted(known))} "
                "A new class must be listed in --labels."
            )
