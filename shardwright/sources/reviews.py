"""An audit's table as people have saved it, and what a dataset remembers of their reviews."""

import collections
import csv
import functools
import io
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from shardwright import storage
from shardwright.errors import DataError, UsageError
from shardwright.manifest import spreadsheet
from shardwright.manifest.cells import TRUTHS
from shardwright.manifest.columns import ID_COLUMNS, IMAGE_COLUMNS, column_name
from shardwright.manifest.privacy import public_name
from shardwright.manifest.split_names import split_name
from shardwright.sources.files import suffix_of
from shardwright.sources.table import Table
from shardwright.sources.tables import delimited, grid, typed_tables
from shardwright.storage.text import text_lines

FILE_NAME = "reviewed.csv"
_EXPECTED = grid.Expected(("keep", "split", "labels", *ID_COLUMNS, *IMAGE_COLUMNS))
_WORDS = {**TRUTHS, "y": 1, "n": 0, "keep": 1, "drop": 0}


class Line(NamedTuple):
    """One image in a table that the user has given."""

    place: str
    id: str
    keep: bool
    split: str = ""
    labels: str = ""
    """Its labels with semicolons between, or nothing to leave them as they are."""


Lines = dict[str, list[Line]]
"""The lines of each id, under its spellings in a source and in a dataset."""


class Verdict(NamedTuple):
    """What reviews have decided about one picture. It is a line of `reviewed.csv`."""

    id: str
    split: str
    """The split that the source names, if any."""
    keep: bool
    labels: str
    """It is empty where the source's own labels stand."""
    picture: str
    """A digest of its file. It is empty for a download that has not been seen yet."""
    in_source: bool = True


@dataclass(frozen=True)
class Review:
    lines: Lines = field(default_factory=dict)
    """Those of --review."""
    remembered: list[Verdict] = field(default_factory=list)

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


def lines_in(path: str, encoding: str, option: str) -> list[Line]:
    """Reads a table with the columns id and keep. For --exclude, a list of ids will do too."""
    if not storage.exists(path):
        raise UsageError(f"{option} {path}: there is no such file.")
    table, is_review = _table(path, encoding), option == "--review"
    if not (table or is_review):
        return _listed(path, encoding)
    columns = table.columns if table else []
    of_ids = next((name for name in (*ID_COLUMNS, *IMAGE_COLUMNS) if name in columns), None)
    of_labels = "labels" if "labels" in columns or not is_review else "label"
    says_nothing = is_review and {"keep", of_labels}.isdisjoint(columns)
    if not (table and of_ids) or says_nothing or ("kind" in columns and "keep" not in columns):
        others = "and labels" if is_review else "or else nothing but ids"
        raise UsageError(f"{path} needs the columns id and keep, {others}.")
    lines = []
    for row in table.rows:
        if row.problem:
            raise UsageError(f"{path}, row {row.place}: {row.problem.detail}")
        if not (name := row.cells.get(of_ids, "")):
            continue
        word = row.cells.get("keep", "") if "keep" in columns else "yes" if is_review else "no"
        labels, split = row.cells.get(of_labels, ""), row.cells.get("split", "")
        if (keep := _WORDS.get(column_name(word), 1 if is_review and not word else None)) is None:
            raise UsageError(f"{path}, row {row.place}: keep is {word!r}. Write yes or no.")
        lines.append(Line(row.place, name, bool(keep), split and split_name(split), labels))
    return lines


def _table(path: str, encoding: str) -> Table | None:
    if suffix_of(path) == ".xlsx":
        return typed_tables.workbook(path, _EXPECTED)
    titled = [line for line in delimited.rows(path, encoding, _EXPECTED) if any(line[1])]
    has_header = grid.best_header(titled[: grid.LINES_EXAMINED], _EXPECTED)
    return grid.to_table(path, iter(titled), _EXPECTED)[0] if has_header else None


def _listed(path: str, encoding: str) -> list[Line]:
    lines = []
    for number, text in enumerate(map(str.strip, text_lines(path, encoding)), 1):
        quoted = re.fullmatch(r'"(.*)"', text)
        if name := quoted[1].replace('""', '"') if quoted else text:
            lines.append(Line(str(number), spreadsheet.unguarded(name), keep=False))
    return lines


def by_id(lines: Iterable[Line]) -> Lines:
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
            Verdict(name, split, bool(_WORDS[keep]), labels, picture, bool(_WORDS[in_source]))
            for name, split, keep, labels, picture, in_source in cells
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
