"""Finds the rows that the file of `--exclude` leaves out."""

import collections
import functools
from collections.abc import Iterable
from typing import NamedTuple

from shardwright.errors import UsageError, some
from shardwright.job.model import Job
from shardwright.manifest.privacy import public_name
from shardwright.manifest.rows import Row
from shardwright.notices import Notice
from shardwright.sources import exclusions
from shardwright.sources.exclusions import Marks
from shardwright.web import urls


class ListedRow(NamedTuple):
    index: int  # type: ignore[assignment]
    split: str
    name: str
    """The id as the file spells it."""
    is_exact: bool
    """False if it matches only without its leading zeros, as a spreadsheet saves a number."""


def listed_rows(job: Job, rows: Iterable[Row]) -> list[ListedRow]:
    """Returns those of some rows that the file names."""
    if not (job.output and job.output.exclude):
        return []
    marks, spellings = _read(job.output.exclude, job.token)
    listed = []
    for row in rows:
        names = (row.id, row.path, urls.without_credentials(row.id))
        if name := next((spellings[name] for name in names if name in spellings), ""):
            listed.append(ListedRow(row.index, row.split, name, True))
        elif row.id.isdigit() and (name := row.id.lstrip("0") or "0") in marks:
            listed.append(ListedRow(row.index, row.split, name, False))
    return listed


def excluded_rows(job: Job, listed: list[ListedRow]) -> tuple[list[int], list[Notice]]:
    """Returns the indices of the rows to leave out, given all that the file names."""
    if not (job.output and (path := job.output.exclude)):
        return [], []
    marks, _ = _read(path, job.token)
    if not marks:
        return [], [Notice("exclude_is_empty", f"{path} marks no id to leave out.")]
    exact, by_name = {row.name for row in listed if row.is_exact}, collections.defaultdict(list)
    for row in listed:
        if row.is_exact or row.name not in exact:
            by_name[row.name].append(row)
    excluded = [row.index for name, rows in by_name.items() for row in _meant(rows, marks[name])]
    if not (absent := [name for name in marks if name not in by_name]):
        return excluded, []
    message = (
        f"{len(absent):,} id(s) in {path} are not in the source: {some(map(repr, absent), 3)}."
    )
    if not by_name:
        raise UsageError(f"{message} None is. Is it this source's list, made with the same --id?")
    return excluded, [Notice("excluded_ids_absent", message)]


def _meant(rows: list[ListedRow], marks: Marks) -> list[ListedRow]:
    """Returns those of one id's rows that go. Splits tell them apart, and each "yes" spares one."""
    meant = [row for row in rows if row.split in (*marks.dropped, *marks.kept)] or list(rows)
    for split in marks.kept[: len(meant)]:
        meant.remove(next((row for row in meant if row.split == split), meant[0]))
    return meant


@functools.lru_cache(2)
def _read(path: str, _run_id: str) -> tuple[dict[str, Marks], dict[str, str]]:
    """A list may name a file as the source writes it, or as the dataset stores it."""
    marks = exclusions.read(path)
    return marks, {spelling: name for name in marks for spelling in (public_name(name), name)}
