"""Surveys a source's cells, for the features that shape themselves by what those hold."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from shardwright.errors import Reject
from shardwright.manifest.cells import TRUTHS, as_list
from shardwright.manifest.columns import ID_COLUMNS, Columns, fill, without_zero_fraction
from shardwright.manifest.rows import Row
from shardwright.notices import Notice

FLAGS = {*TRUTHS, "-1", ""}


@dataclass
class CellSurvey:
    columns: Columns
    head: list[Row]
    read: Callable[[], Iterator[Row]]
    """All rows again."""
    titles: Mapping[str, str]
    class_columns: Sequence[str]
    classes: list[str] = field(default_factory=list)
    """Set by a feature that knows the labels' order."""
    warnings: list[Notice] = field(default_factory=list)

    def several(self, given: str | None) -> list[str]:
        """The names in `a,b,c`, unless that is one column or a template."""
        if not given or "," not in given or "{" in given or self.columns.has(given):
            return []
        names = [name.strip() for name in given.split(",") if name.strip()]
        return [self.titles.get(self.columns.require(name, "--label"), name) for name in names]

    def cells(self, *templates: str, whole: bool = False) -> Iterator[list[str]]:
        for row in self.read() if whole else self.head:
            with contextlib.suppress(Reject):
                if not row.problem:
                    yield [fill(template, row) for template in templates]

    def lists(self, template: str, *, whole: bool = False) -> Iterator[list[str]]:
        found = (as_list(cell) for (cell,) in self.cells(template, whole=whole))
        return (items for items in found if items is not None)


def flag(cell: str) -> str:
    return without_zero_fraction(cell).lower()


def flag_columns(names: Iterable[str], head: list[Row]) -> list[str]:
    """Returns the columns that hold only 0 and 1, if there are several."""

    def holds_flags(name: str) -> bool:
        found = {flag(row.cells.get(name, "")) for row in head}
        return name not in ID_COLUMNS and found <= FLAGS and found != {""}

    found = list(filter(holds_flags, names))
    return found if len(found) > 1 else []
