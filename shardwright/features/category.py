"""A further label, numbered by a vocabulary of its own."""

import functools
from typing import Self

from msgspec import field

from shardwright.containers.fields import Fields, ints
from shardwright.errors import BadRecord, Reject, is_text
from shardwright.features.base import Feature, FieldSpec, LoadedRow, Review
from shardwright.imaging.geometry import Geometry
from shardwright.manifest.columns import Columns, fill, label_name
from shardwright.manifest.survey import CellSurvey
from shardwright.manifest.vocabulary import Vocabulary

_UNLABELLED = -1


class CategoryFeature(Feature, tag="category", frozen=True, kw_only=True, dict=True):
    has_empty_value = True

    source: str = field(name="from")
    labels: dict[str, int] | None = None
    """Unless they are given, the launcher reads the whole source for them."""

    def fit(self, key: str, survey: CellSurvey) -> dict[str, Feature]:
        if self.labels is not None:
            return {key: self}
        cells = survey.cells(survey.columns.require(self.source, "--label"), whole=True)
        names = {label_name(cell) for (cell,) in cells if cell and is_text(cell)}
        if str(_UNLABELLED) in names:  # No label may keep that value.
            return {key: self.replace(labels={name: at for at, name in enumerate(sorted(names))})}
        return {key: self.replace(labels=Vocabulary.from_names(names).numbers)}

    def bind(self, columns: Columns) -> Self:
        return self.replace(source=columns.require(self.source, "--label"))

    def templates(self) -> list[str]:
        return [self.source]

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.of(self.labels or {})

    def schema(self, key: str) -> dict[str, FieldSpec]:
        return {key: FieldSpec("int64", meaning="category")}

    def encode(self, key: str, loaded: LoadedRow, geometry: Geometry | None) -> Fields:
        name, numbers = label_name(fill(self.source, loaded.row)), self.labels or {}
        if name and name not in numbers:
            raise Reject("unknown_label", f"{name!r} is not among the labels of {key}.")
        return {key: ints([numbers.get(name, _UNLABELLED)])}

    def empty_values(self, key: str, fields: Fields) -> Fields:
        return {} if key in fields else {key: ints([_UNLABELLED])}

    def merged_with(self, key: str, other: Feature) -> Self | None:
        if not isinstance(other, CategoryFeature):
            return None
        return self.replace(labels=self.vocabulary.extended(other.vocabulary).numbers)

    def check(self, key: str, fields: Fields, review: Review) -> None:
        number = fields[key].values[0]
        if number in self.vocabulary.names:
            review.tallies[f"category {key}", self.vocabulary.names[number]] += 1
        elif number != _UNLABELLED:
            raise BadRecord(f"{number} is not one of its labels", "label_range")

    def cell(self, key: str, fields: Fields) -> str:
        return self.vocabulary.names.get(fields[key].values[0], "")
