"""A vocabulary from outside: text, CSV, JSON, a label map, a pickle or an earlier dataset."""

import collections
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from google.protobuf import text_format

from shardwright import storage
from shardwright.containers.tfrecord import protos
from shardwright.dataset import metadata
from shardwright.errors import UsageError, is_text
from shardwright.imaging import colours
from shardwright.manifest.columns import column_name, label_name, without_zero_fraction
from shardwright.manifest.rows import IGNORED
from shardwright.manifest.vocabulary import Vocabulary, is_integer
from shardwright.sources.files import suffix_of
from shardwright.sources.table import Source, cell_text
from shardwright.sources.tables import delimited, grid, typed_tables
from shardwright.storage.text import read_as_utf8, read_text, text_lines

_BACKGROUND = "_background_"
_SURELY_NAMES = ("name", "names", "class_name", "label_name")
_SURELY_NUMBERS = ("number", "index", "idx")
_NAME_HEADERS = (*_SURELY_NAMES, "label", "labels", "class", "classes", "category")
_NUMBER_HEADERS = (*_SURELY_NUMBERS, "class_id", "label_id", "id", "pixel_value")
_HEADERS = grid.Expected(_NAME_HEADERS + _NUMBER_HEADERS)


def read(path: str, first: int, encoding: str, source: Source) -> Vocabulary:
    if storage.is_folder(path) or path.endswith("/" + metadata.FILE_NAME):
        return metadata.load(path.removesuffix("/" + metadata.FILE_NAME)).labels
    suffix = suffix_of(path)
    if suffix in typed_tables.PICKLE_SUFFIXES:
        pairs = _from_object(path, typed_tables.unpickle(path, source), first)
    elif suffix == ".json":
        with typed_tables.reading(path, "JSON"):
            pairs = _from_object(path, msgspec.json.decode(read_as_utf8(path, encoding)), first)
    elif suffix == ".pbtxt":
        pairs = _from_label_map(path, read_text(path, encoding))
    elif classes := legend_in(path, encoding):
        pairs = _numbered((name for name, _ in classes), first)
    elif suffix in (".csv", ".tsv"):
        pairs = _from_table(path, encoding, first)
    else:
        pairs = _numbered(text_lines(path, encoding), first)
    return _vocabulary(path, pairs)


def legend_in(path: str, encoding: str) -> colours.Legend | None:
    """The classes of a text file that gives each a colour."""
    if suffix_of(path) not in (".txt", ".csv", ".tsv"):
        return None
    return colours.legend(read_text(path, encoding))


def listed(names: list[str | int] | dict[str, int], first: int) -> Vocabulary:
    return _vocabulary("labels", _from_object("labels", names, first))


def _numbered(names: Iterable[Any], first: int) -> list[tuple[str, str]]:
    filled = list(filter(None, map(cell_text, names)))
    if filled[:1] == [IGNORED]:  # labelme counts its list from -1.
        del filled[0]
        first = 0 if filled[:1] == [_BACKGROUND] else first
    return [(name, str(number)) for number, name in enumerate(filled, first)]


def _from_object(path: str, held: Any, first: int) -> list[tuple[str, str]]:
    if isinstance(held, Mapping):
        return _name_first([(cell_text(key), cell_text(value)) for key, value in held.items()])
    if isinstance(held, list | tuple) or getattr(held, "ndim", None) == 1:
        return _numbered(held, first)
    raise UsageError(f"{path} holds neither a list of names nor a map from names to numbers.")


def _from_table(path: str, encoding: str, first: int) -> list[tuple[str, str]]:
    table = _without_other_columns(list(delimited.rows(path, encoding, _HEADERS)))
    rows = [filled for cells in table if (filled := list(filter(None, cells)))]
    if all(len(row) == 1 for row in rows):
        titled = bool(rows) and column_name(rows[0][0]) in _NAME_HEADERS
        return _numbered((row[0] for row in rows[titled:]), first)
    start = next(
        (at for at, row in enumerate(rows) if len(row) > 1 and any(map(_is_number, row))), 0
    )
    if odd := next((row for row in rows[start:] if len(row) != 2), None):
        raise UsageError(
            f"{path}: each row needs a name and a number, unlike {', '.join(odd)!r}. In a wider "
            "table, give those two columns the headers `name` and `id`."
        )
    pairs = [(row[0], row[1]) for row in rows[start:]]
    header = [column_name(cell) for cell in rows[start - 1]] if start else []
    if len(header) == 2 and (header[0] in _SURELY_NUMBERS or header[1] in _SURELY_NAMES):
        pairs = [(name, number) for number, name in pairs]
    return _name_first(pairs)


def _without_other_columns(lines: list[grid.Line]) -> list[list[str]]:
    """Just the names and the numbers, where a header leaves no doubt about which they are."""
    table = [cells for _, cells in lines]
    if header := grid.best_header(lines, _HEADERS):
        _, start = header
        names, numbers = (
            [at for at, cell in enumerate(table[start]) if column_name(cell) in usual]
            for usual in (_NAME_HEADERS, _NUMBER_HEADERS)
        )
        if len(names) == len(numbers) == 1:
            kept = names + numbers
            return [[c for at, c in enumerate(row) if at in kept] for row in table[start:]]
    return table


def _from_label_map(path: str, text: str) -> list[tuple[str, str]]:
    with typed_tables.reading(path, "a label map"):
        parsed = text_format.Parse(text, protos.LabelMap(), allow_unknown_field=True)
    return [(item.name, str(item.id)) for item in parsed.item]


def _is_number(text: str) -> bool:
    return is_integer(without_zero_fraction(text))


def _name_first(pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """A map may run from numbers to names."""
    if all(_is_number(left) for left, _ in pairs) and not all(
        _is_number(right) for _, right in pairs
    ):
        return [(name, number) for number, name in pairs]
    return pairs


def _vocabulary(path: str, pairs: list[tuple[str, str]]) -> Vocabulary:
    numbers: dict[str, int] = {}
    uses = collections.Counter(label_name(name) for name, _ in set(pairs))
    for written, text in pairs:
        name = label_name(written)
        if not is_text(name):
            raise UsageError(f"{path}: the label {name!a} is not valid text. Correct it.")
        if not name or not _is_number(text):
            raise UsageError(f"{path}: the label {name!r} has {text!r} in place of a whole number.")
        number = int(without_zero_fraction(text))
        if name != IGNORED or number >= 0:
            numbers[name if uses[name] == 1 else f"{name} ({number})"] = number
    if not numbers:
        raise UsageError(f"{path} holds no labels.")
    return Vocabulary.of(numbers)
