"""An audit's table as people have saved it, and what a dataset remembers of their reviews."""

import collections
import csv
import functools
import io
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import xxhash

from shardwright import storage
from shardwright.errors import DataError, UsageError
from shardwright.manifest import spreadsheet
from shardwright.manifest.cells import TRUTHS
from shardwright.manifest.columns import ID_COLUMNS, IMAGE_COLUMNS, column_name
from shardwright.manifest.privacy import public_name
from shardwright.manifest.rows import ReviewLine
from shardwright.manifest.split_names import split_name
from shardwright.sources.files import suffix_of
from shardwright.sources.table import Table
from shardwright.sources.tables import delimited, grid, typed_tables
from shardwright.storage.text import text_lines

FILE_NAME = "reviewed.csv"
_EXPECTED = grid.Expected(("keep", "split", "labels", *ID_COLUMNS, *IMAGE_COLUMNS))
_OF_LABELS = re.compile(r"label|class|categor")
_WORDS = {**TRUTHS, "y": 1, "n": 0, "keep": 1, "drop": 0}


Lines = dict[str, list[ReviewLine]]
"""The lines of each id, under its spellings in a source and in a dataset."""


class Verdict(NamedTuple):
    """What reviews have decided about one picture. It is a line of `reviewed.csv`."""

    id: str = ""
    split: str = ""
    """The split that the source names, if any."""
    keep: bool = True
    labels: str = ""
    """It is empty where the source's own labels stand."""
    picture: str = ""
    """A digest of its file. It is empty for a download that has not been seen yet."""
    in_source: bool = True
    line: str = ""
    """The mark of the line that decided it last."""


@dataclass(frozen=True)
class Review:
    lines: Lines = field(default_factory=dict)
    """Those of --review."""
    remembered: list[Verdict] = field(default_factory=list)
    applied_before: int = 0
    """How many further lines --review has, which an earlier run has applied."""

    @classmethod
    def of(cls, lines: list[ReviewLine], remembered: list[Verdict]) -> "Review":
        """A line is applied only once, since its id may name another picture by now."""
        marks = {verdict.line for verdict in remembered}
        new = [line for line in lines if line.mark not in marks]
        return cls(by_id(new), remembered, len(lines) - len(new))

    @functools.cached_property
    def by_id(self) -> dict[str, list[Verdict]]:
        return self._grouped(lambda verdict: verdict.id)

    @functools.cached_property
    def _by_picture(self) -> dict[str, list[Verdict]]:
        return self._grouped(lambda verdict: verdict.picture)

    def about(self, picture: str, ids: list[str]) -> list[Verdict]:
        """Returns the verdicts on a picture. Ids count only where a picture is not known."""
        named = (verdict for name in dict.fromkeys(ids) for verdict in self.by_id.get(name, ()))
        by_name = [verdict for verdict in named if not (picture and verdict.picture)]
        return [*self._by_picture.get(picture, ()), *by_name] if picture else by_name

    def _grouped(self, key: Callable[[Verdict], str]) -> dict[str, list[Verdict]]:
        found: dict[str, list[Verdict]] = {}
        for verdict in self.remembered:
            found.setdefault(key(verdict), []).append(verdict)
        return found


def review_in(path: str, encoding: str) -> list[ReviewLine]:
    """Reads the file of --review. A line that does not say `no` keeps its image."""
    table = _table(path, encoding, "--review")
    if not (table and _id_column(table) and ("keep" in table.columns or _label_column(table))):
        raise UsageError(f"{path} needs the columns id, keep and labels.")
    others = (name for name in table.columns if name != _label_column(table))
    if unread := next((name for name in others if _OF_LABELS.search(name)), None):
        raise UsageError(
            f"{path} has a column {table.titles.get(unread, unread)!r}, which would not be read. "
            "Write the new labels into the column labels, and remove the other."
        )
    lines = _lines_of(path, table, _label_column(table), if_empty="yes")
    of_file = xxhash.xxh3_64_intdigest(repr(lines).encode())
    return [
        line._replace(mark=xxhash.xxh3_64_hexdigest(repr(line).encode(), of_file)) for line in lines
    ]


def exclusions_in(path: str, encoding: str) -> list[ReviewLine]:
    """Reads the file of --exclude: an audit's table, or any table or list of ids to leave out."""
    if not (table := _table(path, encoding, "--exclude")):
        return _listed(path, encoding)
    has_keep = "keep" in table.columns
    if not _id_column(table) or ("kind" in table.columns and not has_keep):
        raise UsageError(f"{path} needs the columns id and keep, or else nothing but ids.")
    if has_keep:
        return _lines_of(path, table, _label_column(table), if_empty="")
    return _lines_of(path, table, "", if_empty="no")


def _id_column(table: Table) -> str:
    return next((name for name in (*ID_COLUMNS, *IMAGE_COLUMNS) if name in table.columns), "")


def _label_column(table: Table) -> str:
    return next((name for name in ("labels", "label") if name in table.columns), "")


def _lines_of(path: str, table: Table, of_labels: str, *, if_empty: str) -> list[ReviewLine]:
    """`if_empty` is what an empty or absent `keep` says."""
    lines, of_ids = [], _id_column(table)
    for row in table.rows:
        if row.problem:
            raise UsageError(f"{path}, row {row.place}: {row.problem.detail}")
        if not (name := row.cells.get(of_ids, "")):
            continue
        word, split = row.cells.get("keep") or if_empty, row.cells.get("split", "")
        if (keep := _WORDS.get(column_name(word))) is None:
            raise UsageError(f"{path}, row {row.place}: keep is {word!r}. Write yes or no.")
        labels = row.cells.get(of_labels, "") if of_labels else ""
        lines.append(ReviewLine(row.place, name, bool(keep), split and split_name(split), labels))
    return lines


def _table(path: str, encoding: str, option: str) -> Table | None:
    if not storage.exists(path):
        raise UsageError(f"{option} {path}: there is no such file.")
    if suffix_of(path) == ".xlsx":
        return typed_tables.workbook(path, _EXPECTED)
    titled = [line for line in delimited.rows(path, encoding, _EXPECTED) if any(line[1])]
    has_header = grid.best_header(titled[: grid.LINES_EXAMINED], _EXPECTED)
    return grid.to_table(path, iter(titled), _EXPECTED)[0] if has_header else None


def _listed(path: str, encoding: str) -> list[ReviewLine]:
    lines = []
    for number, text in enumerate(map(str.strip, text_lines(path, encoding)), 1):
        quoted = re.fullmatch(r'"(.*)"', text)
        if name := quoted[1].replace('""', '"') if quoted else text:
            lines.append(ReviewLine(str(number), spreadsheet.unguarded(name), keep=False))
    return lines


def by_id(lines: Iterable[ReviewLine]) -> Lines:
    found = collections.defaultdict(list)
    for line in lines:
        for spelling in {line.id, public_name(line.id)}:
            found[spelling].append(line)
    return dict(found)


def remembered_in(folder: str) -> list[Verdict]:
    path = f"{folder}/{FILE_NAME}"
    try:
        header, *rows = csv.reader(io.StringIO(storage.read(path).decode(), newline=""))
        if tuple(header) != Verdict._fields:
            raise ValueError
        cells = (map(spreadsheet.unguarded, row) for row in rows)
        return [
            Verdict(name, split, bool(_WORDS[keep]), labels, picture, bool(_WORDS[in_source]), line)
            for name, split, keep, labels, picture, in_source, line in cells
        ]
    except (storage.Missing, ValueError, KeyError, csv.Error):
        raise DataError(
            f"{path} is missing or was edited, so the dataset's reviews would be lost. Put it "
            "back, or convert into a new folder with --review."
        ) from None


def to_csv(verdicts: Iterable[Verdict]) -> bytes:
    def cells(verdict: Verdict) -> list[str]:
        return [one if isinstance(one, str) else "yes" if one else "no" for one in verdict]

    return spreadsheet.to_csv([Verdict._fields, *map(cells, sorted(verdicts))])
