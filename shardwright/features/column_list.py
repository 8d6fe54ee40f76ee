"""A cell that holds a list, stored as a list."""

import msgspec

from shardwright.features.base import FieldSpec
from shardwright.features.column import ColumnFeature
from shardwright.manifest.cells import as_list


class ListFeature(ColumnFeature, tag="list", frozen=True, kw_only=True):
    def _items(self, text: str) -> list[str]:
        items = as_list(text)
        if items is not None:
            return items
        return [text] if text else []

    def schema(self, key: str) -> dict[str, FieldSpec]:
        return {key: msgspec.structs.replace(super().schema(key)[key], count=None)}
