"""A key of somebody's TFRecords that has no further meaning to us. It is kept as it is."""

from typing import Self

from shardwright.containers.fields import Fields, Kind, as_text, values_of
from shardwright.errors import UsageError
from shardwright.features.base import Feature, FieldSpec
from shardwright.manifest.columns import Columns

_ID_KEYS = ("id", "image/source_id", "image_name", "image/filename", "key", "record_id", "filename")


class StoredFeature(Feature, tag="stored", frozen=True, kw_only=True):
    kind: Kind
    count: int | None = None
    is_label: bool = False

    def as_source(self) -> Self:
        return self.replace(is_label=False)  # A dataset's labels have numbers.

    def label_texts(self, key: str, fields: Fields) -> list[str]:
        return list(map(as_text, values_of(fields, key))) if self.is_label else []

    def id_rank(self, key: str) -> int | None:
        return 1 + _ID_KEYS.index(key) if key in _ID_KEYS else None

    def bind(self, columns: Columns) -> Self:
        raise UsageError("A `stored` feature needs TFRecords as its source. Use a `column`.")

    def schema(self, key: str) -> dict[str, FieldSpec]:
        return {key: FieldSpec(self.kind, self.count)}
