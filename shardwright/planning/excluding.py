"""Finds the rows that the file of `--exclude` leaves out."""

import collections
import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

from shardwright.errors import UsageError, some
from shardwright.job.model import Job
from shardwright.manifest.privacy import public_name
from shardwright.manifest.rows import ReviewLine, Row
from shardwright.notices import Notice
from shardwright.sources import reviews
from shardwright.web import urls

_PART = re.compile(r"@\d+(,\d+)?$")  # The name of a frame or a tile ends so.


class Marks(NamedTuple):
    """The splits of one id's lines. An empty one stands for any."""

    dropped: list[str]
    kept: list[str]


class ExcludedRow(NamedTuple):
    index: int  # type: ignore[assignment]
    split: str
    name: str
    """The id as the file spells it."""
    is_exact: bool
    """False if it matches only without its leading zeros, as a spreadsheet saves a number."""


def named_rows(job: Job, rows: Iterable[Row]) -> list[ExcludedRow]:
    """Returns those of some rows that the file names."""
    if not (job.output and job.output.exclude):
        return []
    marks, spellings = _read(job.output.exclude, job.recipe.source.text_encoding, job.run_id)
    named = []
    for row in rows:
        names = (row.id, row.path, urls.without_credentials(row.id))
        if name := next((spellings[name] for name in names if name in spellings), ""):
            named.append(ExcludedRow(row.index, row.split, name, True))
        elif row.id.isdigit() and (name := row.id.lstrip("0") or "0") in marks:
            named.append(ExcludedRow(row.index, row.split, name, False))
    return named


def excluded_rows(job: Job, named: list[ExcludedRow]) -> tuple[list[int], list[Notice]]:
    """Returns the indices of the rows to leave out, given all that the file names."""
    if not (job.output and (path := job.output.exclude)):
        return [], _warn_of_returning_rows(job)
    marks, _ = _read(path, job.recipe.source.text_encoding, job.run_id)
    if not marks:
        return [], [Notice("exclude_is_empty", f"{path} marks no id to leave out.")]
    exact, by_name = {row.name for row in named if row.is_exact}, collections.defaultdict(list)
    for row in named:
        if row.is_exact or row.name not in exact:
            by_name[row.name].append(row)
    excluded = [
        row.index for name, rows in by_name.items() for row in _rows_to_drop(rows, marks[name])
    ]
    if not (absent := [name for name in marks if name not in by_name]):
        return excluded, []
    return excluded, [Notice("excluded_ids_absent", of_absent(job, path, absent, len(by_name)))]


def of_absent(job: Job, path: str, absent: list[str], found: int) -> str:
    """Says which of a file's ids the source lacks. Raises if that shows the file to be wrong."""
    if parts := [name for name in absent if _PART.search(name) and job.recipe.features.splitter]:
        raise UsageError(
            f"{path} names single {job.recipe.features.units_name}, such as {parts[0]!r}, but it "
            f"can only act on whole files. Write {parts[0].rpartition('@')[0]!r} for that file."
        )
    message = (
        f"{len(absent):,} id(s) in {path} are not in the source: {some(map(repr, absent), 3)}."
    )
    if not found:
        raise UsageError(
            f"{message} No id matches at all. Was the list made from this source, with the same "
            "--id?"
        )
    return message


def _warn_of_returning_rows(job: Job) -> list[Notice]:
    before = job.followed.metadata.reasons.get("filtered", {}) if job.followed else {}
    if job.appends or not (count := before.get("excluded")):
        return []
    message = (
        f"The earlier version left out {count:,} row(s) by --exclude, and this one leaves out "
        "none. "
        "To keep them out, give --exclude in every run."
    )
    return [Notice("exclusion_ended", message)]


def _rows_to_drop(rows: list[ExcludedRow], marks: Marks) -> list[ExcludedRow]:
    """Returns those of one id's rows that go. Splits tell them apart, and each "yes" spares one."""
    dropped = [row for row in rows if row.split in (*marks.dropped, *marks.kept)] or list(rows)
    for split in marks.kept[: len(dropped)]:
        dropped.remove(next((row for row in dropped if row.split == split), dropped[0]))
    return dropped


@functools.lru_cache(2)
def _lines(path: str, encoding: str, _run_id: str) -> list[ReviewLine]:
    return reviews.exclusions_in(path, encoding)


@functools.lru_cache(2)
def lines_by_id(path: str, encoding: str, run_id: str) -> reviews.Lines:
    return reviews.by_id(_lines(path, encoding, run_id))


@functools.lru_cache(2)
def _read(path: str, encoding: str, run_id: str) -> tuple[dict[str, Marks], dict[str, str]]:
    """Returns the marks of each id that any line drops, and those ids by their spellings."""
    marks = collections.defaultdict[str, Marks](lambda: Marks([], []))
    for line in _lines(path, encoding, run_id):
        (marks[line.id].kept if line.keep else marks[line.id].dropped).append(line.split)
    dropped = {name: own for name, own in marks.items() if own.dropped}
    return dropped, {spelling: name for name in dropped for spelling in (public_name(name), name)}
