"""Finds the header in rows of cells, whether they come from text or from a workbook."""

import itertools
import re
import statistics
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from shardwright import storage
from shardwright.errors import DataError, Filtered, Reject, UsageError
from shardwright.imaging import arrays, video_names
from shardwright.imaging.decoders import IMAGE_SUFFIXES
from shardwright.manifest.columns import ID_COLUMNS, IMAGE_COLUMNS, column_name
from shardwright.manifest.rows import Row
from shardwright.sources.files import folder_of
from shardwright.sources.table import Table

Line = tuple[int, list[str]]

LINES_EXAMINED = 60
AUTOML_BOXES = ["split", "image", "label", "xmin", "ymin", "", "", "xmax", "ymax", "", ""]
_NUMBER = re.compile(r"-?\d+\.?\d*")
_FILE_SUFFIXES = IMAGE_SUFFIXES + arrays.SUFFIXES + video_names.SUFFIXES


@dataclass(frozen=True)
class Expected:
    """The columns that the recipe expects a manifest to have."""

    names: Collection[str]
    given: Sequence[str] | None = None
    boxes: bool = False


def names_file(cells: Iterable[str]) -> bool:
    return any(cell.lower().endswith(_FILE_SUFFIXES) for cell in cells)


def best_header(lines: Sequence[Line], expected: Expected) -> tuple[int, int] | None:
    """How many known names the likeliest header has, and its position among the lines."""
    above_data = itertools.takewhile(lambda line: not names_file(line[1]), lines)
    scores = [
        (
            len({column_name(cell) for cell in cells} & set(expected.names)),
            sum(map(bool, cells)),
            -at,
        )
        for at, (_, cells) in enumerate(above_data)
    ]
    known, _, at = max(scores, default=(0, 0, 0))
    return (known, -at) if known else None


def usual_width(lines: Sequence[Line]) -> int:
    return statistics.mode(len(cells) for _, cells in reversed(lines))


@dataclass(frozen=True)
class Header:
    """A table's column names, by which it turns the later lines into rows."""

    columns: list[str]
    line: int
    """The header's own, or 0."""
    last_title: int
    """Lines after the header and up to this one are not data."""

    def rows(self, lines: Iterable[Line]) -> Iterator[Row]:
        columns, width = self.columns, len(self.columns)
        is_automl, initial = columns == AUTOML_BOXES, columns[0][:1]
        for number, cells in lines:
            if number <= self.line or not any(cells):
                continue
            if cells[0][:1].casefold() == initial and _is_header(cells, columns):
                continue  # Files that were pasted together repeat it.
            if is_automl and names_file(cells[:1]):
                cells.insert(0, "")  # Vertex AI lets a row leave its split out, comma and all.
            problem: Reject | None = None
            if number <= self.last_title:
                problem = Filtered("header", "It lies above the data, and names no file.")
            elif len(cells) > width and any(cells[width:]):
                detail = f"The row has {len(cells)} cells for {width} columns. Quote the separator."
                problem = Reject("malformed_row", detail)
            yield Row(str(number), dict(zip(columns, cells)), problem)  # noqa: B905


def to_table(path: str, lines: Iterator[Line], expected: Expected) -> tuple[Table, Header]:
    head = list(itertools.islice((line for line in lines if any(line[1])), LINES_EXAMINED))
    if not head:
        raise DataError(f"{path} has no rows.")
    titles, start = _header(path, head, expected)
    columns = [column_name(title) for title in titles]
    above = _above_the_data(head) if expected.given else 0
    header = Header(columns, start and head[start - 1][0], above and head[above - 1][0])
    rows = header.rows(itertools.chain(head, lines))
    return Table(
        columns, rows, folder_of(path), titles=dict(zip(columns, titles, strict=True))
    ), header


def _above_the_data(head: list[Line]) -> int:
    """A file whose columns are named by an option may have a header all the same."""
    return next((at for at, (_, cells) in enumerate(head[:5]) if names_file(cells)), 0)


def _header(path: str, head: list[Line], expected: Expected) -> tuple[list[str], int]:
    if expected.given:
        return list(expected.given), 0
    if (at := _header_of_row_names(head)) is not None:
        return ["image", *filter(None, head[at][1])], at + 1
    if found := best_header(head, expected):
        at = found[1]
    else:
        filled = statistics.mode(sum(map(bool, cells)) for _, cells in head)
        at = next(at for at, (_, cells) in enumerate(head) if sum(map(bool, cells)) >= filled)
        if len(head[at][1]) == 1 and storage.is_url(head[at][1][0]):
            return ["url"], at
        if names_file(head[at][1]) or any(map(storage.is_url, head[at][1])):
            return _without_header(path, head[at:], expected), 0
    return head[at][1], at + 1


def _header_of_row_names(head: list[Line]) -> int | None:
    """CelebA, and R's `write.table`, give the first column no name, so the rest would slip."""
    at = next((at for at, (_, cells) in enumerate(head) if names_file(cells)), 0)
    names = head[at - 1][1] if at else []
    count = sum(map(bool, names))
    if not (names and names[0]) or {*map(column_name, names)} & {*IMAGE_COLUMNS, *ID_COLUMNS}:
        return None
    rows = [cells for _, cells in head[at:]]
    fits = all(names_file(row[:1]) and sum(map(bool, row)) == count + 1 for row in rows)
    return at - 1 if fits and count > 1 and not any(" " in name for name in names) else None


def _without_header(path: str, lines: list[Line], expected: Expected) -> list[str]:
    number, cells = lines[0]
    image = next(at for at, cell in enumerate(cells) if names_file([cell]) or storage.is_url(cell))
    if expected.boxes and image < 2 and len(cells) - image == len(AUTOML_BOXES) - 1:
        return AUTOML_BOXES
    before = ["split", *(f"column{n + 2}" for n in range(image))][:image]
    after = ["label", *(f"column{n + 1}" for n in range(image + 2, len(cells)))]
    guess = "--columns " + ",".join([*before, "path", *after][: len(cells)])
    guess = _columns_of_boxes([row for _, row in lines if len(row) == len(cells)], image) or guess
    raise UsageError(
        f"{path} has no header: row {number} is data already ({', '.join(cells)[:120]}). "
        f"Name its columns, as in {guess}"
    )


def _columns_of_boxes(rows: list[list[str]], image: int) -> str:
    """Suggests names for a table that has a box in each row, or returns nothing if it has none."""
    kinds = "".join(
        "p" if at == image else "n" if all(_NUMBER.fullmatch(row[at]) for row in rows) else "t"
        for at in range(len(rows[0]))
    )
    if not (found := re.search(r"nnnn(?!n)", kinds)):
        return ""
    start, names = found.start(), [f"column{at + 1}" for at in range(len(kinds))]
    names[image], kinds = "path", kinds[:start] + "bbbb" + kinds[start + 4 :]
    if (size := kinds.find("nn")) >= 0:
        names[size : size + 2], kinds = (
            ["image_width", "image_height"],
            kinds.replace("nn", "ss", 1),
        )
    if (label := kinds.rfind("t") if "t" in kinds else kinds.find("n")) >= 0:
        names[label] = "label"
    forms = {"x,y,w,h": "a corner and a size"}
    boxes = [[*map(float, row[start : start + 4])] for row in rows]
    if all(x0 <= x1 and y0 <= y1 for x0, y0, x1, y1 in boxes):
        corners = {"xmin,ymin,xmax,ymax": "two corners"}
        # makesense.ai puts the path after a corner and a size. Most tools put it before corners.
        forms = forms | corners if start < image else corners | forms
    return ", or ".join(
        f"--columns {','.join([*names[:start], form, *names[start + 4 :]])} for {meaning}"
        for form, meaning in forms.items()
    )


def _is_header(cells: list[str], columns: list[str]) -> bool:
    return len(cells) == len(columns) and all(
        column_name(cell) == name for cell, name in zip(cells, columns, strict=True)
    )
