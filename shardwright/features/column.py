"""A manifest cell, a template over cells, or a constant."""

import math
from typing import Literal, Self

from msgspec import field

from shardwright.containers.fields import Field, Fields, Kind
from shardwright.errors import Reject
from shardwright.features.base import Feature, FieldSpec, LoadedRow
from shardwright.imaging.geometry import Geometry
from shardwright.manifest.cells import TRUTHS, with_point
from shardwright.manifest.columns import ID, Columns, fill, without_zero_fraction
from shardwright.manifest.rows import OWN_COLUMNS
from shardwright.manifest.survey import CellSurvey
from shardwright.notices import Notice
from shardwright.runtime import limits
from shardwright.web import urls

ColumnType = Literal["text", "int", "float", "bool"]

_KINDS: dict[str, Kind] = {"text": "bytes", "int": "int64", "float": "float", "bool": "int64"}
EMPTY_CELLS = {"text": "", "int": "-1", "float": "nan", "bool": "0"}
"""What stands in for a column that only some of several merged datasets have."""


class ColumnFeature(Feature, tag="column", frozen=True, kw_only=True):
    has_empty_value = True

    source: str | None = field(default=None, name="from")
    value: str | None = None
    dtype: ColumnType = "text"
    fill: str | None = None
    """Stands in for an empty cell."""

    def __post_init__(self) -> None:
        if (self.source is None) == (self.value is None):
            raise ValueError("a column feature needs either `from` or `value`")

    def fit(self, key: str, survey: CellSurvey) -> dict[str, Feature]:
        from shardwright.features.column_list import ListFeature  # It is a kind of this one.

        if isinstance(self, ListFeature) or not (self.source and any(survey.lists(self.source))):
            return {key: self}
        if self.dtype != "text":
            return {key: ListFeature(source=self.source, dtype=self.dtype, fill=self.fill)}
        if self.source not in OWN_COLUMNS:
            survey.warnings.append(
                Notice(
                    "lists_as_text",
                    f"The lists in {self.source!r} were stored as text. --keep {self.source}:list "
                    "stores them as lists.",
                )
            )
        return {key: self}

    def bind(self, columns: Columns) -> Self:
        return self.replace(source=columns.require(self.source, "--keep")) if self.source else self

    def templates(self) -> list[str]:
        return [self.source] if self.source else []

    def encode(self, key: str, loaded: LoadedRow, geometry: Geometry | None) -> Fields:
        text = (fill(self.source, loaded.row) if self.source else self.value) or self.fill or ""
        # The link to a row's file may hold the secret that opens it.
        if urls.is_address(text) and any(text in name for name in loaded.paths):
            text = urls.shown(text)
        try:
            values = [self._parse(item, loaded.row.decimal_comma) for item in self._items(text)]
            return {key: Field(_KINDS[self.dtype], values)}
        except (ValueError, KeyError):
            detail = f"{key} is {text!r}, which is not a valid {self.dtype}. Correct the cell."
            raise Reject("bad_cell", detail) from None

    def empty_values(self, key: str, fields: Fields) -> Fields:
        if key in fields:
            return {}
        is_list = self.schema(key)[key].count is None
        values = [] if is_list else [self._parse(EMPTY_CELLS[self.dtype], False)]
        return {key: Field(_KINDS[self.dtype], values)}

    def _items(self, text: str) -> list[str]:
        return [text]

    def _parse(self, text: str, decimal_comma: bool) -> bytes | int | float:
        if self.dtype == "text":
            return text.encode()
        text = with_point(text, decimal_comma)
        if self.dtype == "float":
            if math.isfinite(real := float(text)) and abs(real) > limits.FLOAT32:
                raise ValueError(text)
            return real
        if self.dtype == "bool":
            return TRUTHS[without_zero_fraction(text).lower()]
        if (whole := int(without_zero_fraction(text))) not in limits.INT64:
            raise ValueError(text)
        return whole

    def schema(self, key: str) -> dict[str, FieldSpec]:
        return {key: FieldSpec(_KINDS[self.dtype])}

    def id_rank(self, key: str) -> int | None:
        return 0 if self.source == ID else None
