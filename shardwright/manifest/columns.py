"""Column names, and templates that reach a row's cells and nothing else."""

import functools
import posixpath
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from shardwright.errors import Reject, UsageError, choices, some

Cells = dict[str, str]

# What a template calls a row's own id, path and split.
ID, PATH, SPLIT = "@id", "@path", "@split"

IMAGE_COLUMNS = (
    "image", "path", "filename", "file_name", "file", "filepath", "file_path", "image_path",
    "image_uri", "image_url", "image_file", "image_name", "img", "img_path", "uri",
)  # fmt: skip
LABEL_COLUMNS = ("label", "labels", "class", "class_name", "label_name", "category", "target")
MASK_COLUMNS = ("mask", "mask_path", "mask_file", "mask_uri", "segmentation")
ID_COLUMNS = ("id", "image_id")
SPLIT_COLUMNS = ("split", "subset", "set", "ml_use")

_FIELD = re.compile(
    r"\{(?P<column>[^{}\[\]|]+?)(?:\[(?P<start>-?\d*)(?P<colon>:(?P<stop>-?\d*))?\])?"
    r"(?::0(?P<width>\d{1,2})d?)?(?P<changes>(?:\|\w+)*)\}"
)
_CHANGES: dict[str, Callable[[str], str]] = {
    "name": lambda text: posixpath.basename(text.replace("\\", "/")),
    "stem": lambda text: posixpath.splitext(_CHANGES["name"](text))[0],
    "parent": lambda text: posixpath.dirname(text.replace("\\", "/")) or ".",
    "upper": str.upper,
    "lower": str.lower,
}
_WHOLE_FLOAT = re.compile(r"([+-]?\d+)\.0+")


@functools.lru_cache(4096)
def column_name(written: str) -> str:
    """Names match whatever their letter case, and with a space, dash or underscore alike."""
    return re.sub(r"[\s_-]+", "_", written.replace("\ufeff", "").strip().casefold())


def without_zero_fraction(text: str) -> str:
    """pandas writes 3 as 3.0 in a column that has an empty cell."""
    found = _WHOLE_FLOAT.fullmatch(text)
    return found[1] if found else text


def label_name(written: str) -> str:
    """macOS writes é as two characters, which would make a second class that looks the same."""
    if written.isascii() and "." not in written:
        return written.strip()
    return without_zero_fraction(unicodedata.normalize("NFC", written.strip()))


class HasCells(Protocol):
    def get(self, column: str, /) -> str | None: ...


class _Field(NamedTuple):
    column: str
    part: slice
    width: int
    changes: tuple[str, ...]

    def fill(self, cells: HasCells) -> str:
        column, part, width, changes = self
        if not (whole := cells.get(column)):
            return ""
        if not (text := whole.zfill(width)[part]):
            detail = f"{column} is {whole!r}, which is too short for the template."
            raise Reject("bad_cell", detail)
        for change in changes:
            text = _CHANGES[change](text)
        return text


@functools.cache
def _compile(template: str) -> str | tuple[str | _Field, ...]:
    """A column's name, or a template's parts."""
    if "{" not in template and "}" not in template:
        return column_name(template)
    parts: list[str | _Field] = []
    end = 0
    for found in _FIELD.finditer(template):
        changes = tuple(found["changes"].split("|")[1:])
        if unknown := next((change for change in changes if change not in _CHANGES), None):
            raise UsageError(f"In {template!r}: {choices(unknown, _CHANGES)}")
        part = _Field(column_name(found["column"]), _part(found), int(found["width"] or 0), changes)
        parts += [template[end : found.start()], part]
        end = found.end()
    parts.append(template[end:])
    if any(isinstance(part, str) and set(part) & set("{}") for part in parts):
        raise UsageError(
            f"{template!r} is not a template. A field is {{column}}, {{column[0]}}, "
            "{column[0:2]}, {column:05d} or {column|stem}."
        )
    return tuple(part for part in parts if part)


def _part(found: re.Match[str]) -> slice:
    start, stop = (
        int(found[end]) if (found[end] or "").strip("-") else None for end in ("start", "stop")
    )
    if found["colon"] or start is None:
        return slice(start, stop)
    return slice(start, start + 1 or None)


def fill(template: str, cells: HasCells) -> str:
    """A column's cell, or a template such as `{id[0]}/{id}.jpg` filled from the cells."""
    if isinstance(plan := _compile(template), str):
        return cells.get(plan) or ""
    text = ""
    for part in plan:
        text += part if isinstance(part, str) else part.fill(cells)
    return text


def columns_in(template: str) -> list[str]:
    plan = _compile(template)
    return [plan] if isinstance(plan, str) else [p.column for p in plan if isinstance(p, _Field)]


@dataclass(frozen=True)
class Columns:
    """The columns of a source, which features choose from."""

    source: str
    names: Sequence[str]
    box_attributes: Sequence[str] | None = None
    """None where the source has no boxes."""
    keypoints: Sequence[str] = ()
    colours: Mapping[str, int] | None = None
    """The class of each colour in the masks, where a file of the source gives them."""
    inferred: Mapping[str, str] = field(default_factory=dict)
    """The templates that the cells themselves point to, by what each is for."""
    flip_idx: Sequence[int] = ()
    has_empty_masks: bool = False
    """A row without a mask file shows nothing that a mask would mark."""
    has_caption_lists: bool = False

    def has(self, template: str) -> bool:
        return all(name in (*self.names, ID, PATH, SPLIT) for name in columns_in(template))

    def require(self, template: str, flag: str) -> str:
        for name in columns_in(template):
            if not self.has(f"{{{name}}}"):
                raise UsageError(
                    f"{self.source} has no column {name!r}, which {flag} asks for. "
                    + choices(name, filter(None, self.names))
                )
            if self.names.count(name) > 1:
                raise UsageError(f"{self.source} has two columns named {name!r}. Rename one.")
        return template if "{" in template else column_name(template)

    def usual(self, names: Sequence[str], what: str, flag: str) -> str | None:
        """The one column with a usual name, if there is any."""
        found = [name for name in dict.fromkeys(self.names) if name in names]
        if len(found) > 1:
            raise UsageError(
                f"{self.source}: the columns {' and '.join(map(repr, found))} could each be the "
                f"{what}. Choose one with {flag}."
            )
        return self.require(found[0], flag) if found else None

    def choose(self, given: str | None, names: Sequence[str], what: str, flag: str) -> str:
        """The column or template that was given, or else the one with a usual name."""
        given = given or self.inferred.get(what)
        chosen = self.require(given, flag) if given else self.usual(names, what, flag)
        if chosen is None:
            raise UsageError(
                f"{self.source} has no {what} column with a usual name. Its columns are: "
                f"{some(self.names, 20)}. Name one with {flag} COLUMN, or give a template such as "
                f"{flag} '{{{self.names[0]}}}.jpg'. If the file has no header, name its columns, "
                "as in --columns path,label."
            )
        return chosen
