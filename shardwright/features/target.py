"""A regression target: one number, or one from each of several columns."""

import math
from typing import ClassVar, Self

import numpy as np
from msgspec import field

from shardwright.containers.fields import Fields, floats, values_of
from shardwright.errors import BadRecord, Reject
from shardwright.features.base import Feature, FieldSpec, LoadedRow, Review, Role
from shardwright.imaging.geometry import Geometry
from shardwright.manifest import cells
from shardwright.manifest.columns import LABEL_COLUMNS, Columns, fill
from shardwright.manifest.rows import Row
from shardwright.manifest.survey import CellSurvey
from shardwright.runtime import limits


class TargetFeature(Feature, tag="target", frozen=True, kw_only=True):
    role: ClassVar[Role] = "label"

    source: str | list[str] | None = field(default=None, name="from")
    length: int | None = None
    """Set where the one cell holds a list of this many numbers."""

    def fit(self, key: str, survey: CellSurvey) -> dict[str, Feature]:
        if isinstance(self.source, list) or self.length:
            return {key: self}
        if names := survey.several(self.source):
            return {key: self.replace(source=names)}
        (source,) = self.bind(survey.columns).templates()
        return {key: self.replace(length=next(filter(None, map(len, survey.lists(source))), None))}

    def bind(self, columns: Columns) -> Self:
        if isinstance(self.source, list):
            return self.replace(source=[columns.require(one, "--label") for one in self.source])
        return self.replace(source=columns.choose(self.source, LABEL_COLUMNS, "label", "--label"))

    def templates(self) -> list[str]:
        return [self.source] if isinstance(self.source, str) else self.source or []

    def lacks_label(self, row: Row) -> bool:
        return not any(fill(template, row) for template in self.templates())

    def schema(self, key: str) -> dict[str, FieldSpec]:
        return {key: FieldSpec("float", self.length or len(self.templates()) or 1, 0, "target")}

    def encode(self, key: str, loaded: LoadedRow, geometry: Geometry | None) -> Fields:
        if self.lacks_label(row := loaded.row):
            return {}
        texts = [fill(template, row) for template in self.templates()]
        items = cells.as_list(texts[0]) or [] if self.length else texts
        try:
            values = [cells.number(item, row.decimal_comma) for item in items]
        except ValueError:
            values = []
        count = self.length or len(texts)
        if len(values) != count or not all(abs(value) <= limits.FLOAT32 for value in values):
            wanted = "a finite number" if count == 1 else f"{count} finite numbers"
            raise Reject("bad_cell", f"{', '.join(map(repr, texts))} is not {wanted}. Correct it.")
        return {key: floats(values)}

    def check(self, key: str, fields: Fields, review: Review) -> None:
        if not all(map(math.isfinite, fields[key].values)):
            raise BadRecord("it holds NaN or infinity", "not_finite")

    def cell(self, key: str, fields: Fields) -> str:
        texts = [str(np.float32(value)) for value in values_of(fields, key)]
        return f"[{', '.join(texts)}]" if len(texts) > 1 else "".join(texts)
