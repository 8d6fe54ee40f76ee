"""A manifest cell, a template over cells, or a constant."""

import math
from typing import Literal, Self

from msgspec import field

from shardwright.containers.fields import Field, Fields, Kind
from shardwright.errors import Reject
from shardwright.features.base import Feature, FieldSpec, LoadedRow
from shardwright.imaging.geometry import Geometry
from shardwright.manifest.columns import ID, Columns, fill, without_zero_fraction
from shardwright.runtime import limits

ColumnType = Literal["text", "int", "float", "bool"]

_KINDS: dict[str, Kind] = {"text": "bytes", "int": "int64", "float": "float", "bool": "int64"}
_TRUTHS = {"true": 1, "yes": 1, "1": 1, "false": 0, "no": 0, "0": 0}
_LARGEST_FLOAT32 = 3.4028234e38


class ColumnFeature(Feature, tag="column", frozen=True, kw_only=True):
    source: str | None = field(default=None, name="from")
    value: str | None = None
    dtype: ColumnType = "text"
    fill: str | None = None
    """Stands in for an empty cell."""

    def __post_init__(self) -> None:
        if (self.source is None) == (self.value is None):
            raise ValueError("a column feature needs either `from` or `value`")

    def bind(self, columns: Columns) -> Self:
        return self.replace(source=columns.require(self.source, "--keep")) if self.source else self

    def templates(self) -> list[str]:
        return [self.source] if self.source else []

    def encode(self, key: str, loaded: LoadedRow, geometry: Geometry | None) -> Fields:
        text = (fill(self.source, loaded.row) if self.source else self.value) or self.fill or ""
        try:
            return {key: Field(_KINDS[self.dtype], [self._parse(text)])}
        except (ValueError, KeyError):
            detail = f"{key} is {text!r}, which is not a valid {self.dtype}. Correct the cell."
            raise Reject("bad_cell", detail) from None

    def _parse(self, text: str) -> bytes | int | float:
        if self.dtype == "text":
            return text.encode()
        if self.dtype == "float":
            if math.isfinite(real := float(text)) and abs(real) > _LARGEST_FLOAT32:
                raise ValueError(text)
            return real
        if self.dtype == "bool":
            return _TRUTHS[without_zero_fraction(text).lower()]
        if (whole := int(without_zero_fraction(text))) not in limits.INT64:
            raise ValueError(text)
        return whole

    def schema(self, key: str) -> dict[str, FieldSpec]:
        return {key: FieldSpec(_KINDS[self.dtype])}

    def id_rank(self, key: str) -> int | None:
        return 0 if self.source == ID else None
