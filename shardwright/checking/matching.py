"""Pairs the fingerprints of records with those of rows, in time that is linear in their number."""

import collections
import itertools
from collections.abc import Hashable, Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from shardwright.checking.report import Problem
from shardwright.planning.reviewing import DROPPED
from shardwright.planning.status import Status

# Another version of a codec moves a thumbnail's values by one or two. Another picture, by tens.
_THUMBNAIL_TOLERANCE = 6
_LOOK_AHEAD = 32
_SELECTED = (Status.EXCLUDED, Status.DUPLICATE, Status.MAX_PER_LABEL, Status.LEAK)
_ON_REQUEST = ("own_step", "transform", *(status.reason for status in _SELECTED))
SOME_TILES = "some_tiles"
"""The reason of a listed row that may lack any of its tiles."""


class Fingerprint(NamedTuple):
    side: Literal["row", "record", "listed"]
    """A listed one is a line of the dataset's rejected.csv or filtered.csv."""
    id: str
    file: str = ""
    position: int = 0
    where: str = ""
    split: str = ""
    labels: tuple[str, ...] = ()
    digests: tuple[tuple[str, bytes], ...] = ()
    thumbnails: tuple[tuple[str, bytes], ...] = ()
    problem: str | None = None
    """Why a row gives no record. For a listed one, the reason."""


def compare(bucket: Iterable[Fingerprint]) -> Iterator[Problem]:
    by_id = collections.defaultdict(list)
    for one in bucket:
        by_id[one.id].append(one)
    for same in by_id.values():
        same.sort(key=lambda one: (one.split, one.position))
        yield from _match(*([f for f in same if f.side == s] for s in ("row", "record", "listed")))


def _match(
    rows: list[Fingerprint], records: list[Fingerprint], listed: list[Fingerprint]
) -> Iterator[Problem]:
    valid, records = _unpaired([row for row in rows if row.problem is None], records)
    refused = [row for row in rows if row.problem is not None]
    for row, record in zip(valid, records, strict=False):
        yield _about(
            record,
            *(
                _difference(row, record)
                or ("wrong_order", "is at another position than the source gives it")
            ),
        )
    # The user, or a step of theirs, may have left out rows that are valid.
    on_request = sum(line.problem in _ON_REQUEST for line in listed)
    reviewed = sum(line.problem == DROPPED for line in listed)
    on_request += max(0, reviewed - len(refused))  # A review has dropped one of two equal rows.
    if any(line.problem == SOME_TILES for line in listed):
        on_request, refused = len(valid), []
    # One line excuses one row of the source, with all of its tiles.
    unmatched = valid[len(records) :]
    excused = set([*dict.fromkeys(row.position for row in unmatched)][:on_request])
    for row in unmatched:
        if row.position not in excused:
            yield _about(row, "missing_row", "has no record")
    unlisted, spare = refused[len(listed) - len(excused) :], records[len(valid) :]
    for at, record in enumerate(spare):
        if at < len(unlisted):
            why = f"would not be written from {unlisted[at].where} now: {unlisted[at].problem}"
            yield _about(record, "wrong_source", why)
        else:
            yield _about(record, "extra_record", "has no row in the source")
    # Each run of a row's tiles is refused, and the row is listed once.
    accounted = {row.position for row in refused[: len(refused) - len(unlisted)]}
    for row in (row for row in unlisted[len(spare) :] if row.position not in accounted):
        yield _about(row, "missing_row", "has no record, and is not listed as left out")


def _unpaired(
    rows: list[Fingerprint], records: list[Fingerprint]
) -> tuple[list[Fingerprint], list[Fingerprint]]:
    """Equal ones pair by counting. Rows of one id keep their order, so the rest pair nearby."""
    waiting, unpaired = collections.deque(_without(rows, records)), []
    passed: list[Fingerprint] = []
    for record in _without(records, rows):
        near = enumerate(itertools.islice(waiting, _LOOK_AHEAD))
        at = next((at for at, row in near if not _difference(row, record)), None)
        if at is not None:
            del waiting[at]
            continue
        unpaired.append(record)
        if len(unpaired) - len(passed) > _LOOK_AHEAD // 2 and waiting:
            passed.append(waiting.popleft())
    return [*passed, *waiting], unpaired


def _without(these: list[Fingerprint], others: list[Fingerprint]) -> Iterator[Fingerprint]:
    left = collections.Counter(map(_exact, others))
    for one in these:
        left[key := _exact(one)] -= 1
        if left[key] < 0:
            yield one


def _exact(one: Fingerprint) -> Hashable:
    return one.split, one.labels, one.digests


def _about(one: Fingerprint, kind: str, message: str) -> Problem:
    return Problem(one.file, kind, f"{one.where} ({one.id}) {message}", (one.id,))


def _difference(row: Fingerprint, record: Fingerprint) -> tuple[str, str] | None:
    if row.labels != record.labels:
        labels = f"{list(record.labels)}, but {row.where} says {list(row.labels)}"
        return "wrong_label", f"has the label {labels}"
    for key, digest in row.digests:
        if (key, digest) in record.digests:
            continue
        ours, theirs = (dict(one.thumbnails).get(key) for one in (row, record))
        if ours is None or theirs is None:
            return "wrong_value", f"differs from {row.where} in {key}"
        if len(ours) != len(theirs) or _distance(ours, theirs) > _THUMBNAIL_TOLERANCE:
            return "wrong_picture", f"holds another picture than the file of {row.where}"
    if row.split != record.split:
        return "wrong_split", f"is in {record.split}, but {row.where} belongs in {row.split}"
    return None


def _distance(one: bytes, other: bytes) -> int:
    ours, theirs = np.frombuffer(one, np.uint8), np.frombuffer(other, np.uint8)
    return int(np.abs(ours.astype(int) - theirs).max(initial=0))
