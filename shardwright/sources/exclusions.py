"""The file of `--exclude`: an audit's table, however a spreadsheet saved it, or a list of ids."""

import collections
import re
from dataclasses import dataclass, field

from shardwright import storage
from shardwright.errors import UsageError
from shardwright.manifest.cells import TRUTHS
from shardwright.manifest.columns import ID_COLUMNS, IMAGE_COLUMNS, column_name
from shardwright.manifest.split_names import split_name
from shardwright.manifest.spreadsheet import unguarded
from shardwright.sources.files import suffix_of
from shardwright.sources.tables import delimited, grid, typed_tables
from shardwright.storage.text import text_lines

_EXPECTED = grid.Expected(("keep", "split", *ID_COLUMNS, *IMAGE_COLUMNS))
_WORDS = {**TRUTHS, "y": 1, "n": 0, "keep": 1, "drop": 0}


@dataclass
class Marks:
    """The splits of one id's lines. An empty one stands for any."""

    dropped: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)


def read(path: str, encoding: str) -> dict[str, Marks]:
    """Returns the marks of each id that any line drops."""
    if not storage.exists(path):
        raise UsageError(f"--exclude {path}: there is no such file.")
    if suffix_of(path) == ".xlsx":
        table = typed_tables.workbook(path, _EXPECTED)
    else:
        lines = [line.strip() for line in text_lines(path, encoding)]
        titled = [line for line in delimited.rows(path, encoding, _EXPECTED) if any(line[1])]
        if not grid.best_header(titled[: grid.LINES_EXAMINED], _EXPECTED):
            quoted = (re.fullmatch(r'"(.*)"', line) for line in lines)
            names = (
                q[1].replace('""', '"') if q else line
                for line, q in zip(lines, quoted, strict=True)
            )
            return {unguarded(name): Marks([""]) for name in names if name}
        table, _ = grid.to_table(path, iter(titled), _EXPECTED)
    column = next((name for name in (*ID_COLUMNS, *IMAGE_COLUMNS) if name in table.columns), None)
    if not column or ("kind" in table.columns and "keep" not in table.columns):
        raise UsageError(f"{path} needs the columns id and keep, or else nothing but ids.")
    marks = collections.defaultdict[str, Marks](Marks)
    for row in table.rows:
        if row.problem:
            raise UsageError(f"{path}, row {row.place}: {row.problem.detail}")
        if not (name := row.cells.get(column, "")):
            continue
        word = row.cells.get("keep", "" if "keep" in table.columns else "no")
        if (keep := _WORDS.get(column_name(word))) is None:
            raise UsageError(f"{path}, row {row.place}: keep is {word!r}. Write yes or no.")
        split = row.cells.get("split", "")
        (marks[name].kept if keep else marks[name].dropped).append(split and split_name(split))
    return {name: own for name, own in marks.items() if own.dropped}
