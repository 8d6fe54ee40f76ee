"""The text that describes a picture: one caption, or several."""

from typing import Self

import msgspec
from msgspec import field

from shardwright.containers.fields import Fields, as_text, blobs, values_of
from shardwright.errors import BadRecord, Reject
from shardwright.features.base import Feature, FieldSpec, LoadedRow, Review
from shardwright.imaging.geometry import Geometry
from shardwright.manifest.cells import as_list
from shardwright.manifest.columns import Columns, fill
from shardwright.manifest.survey import CellSurvey


class CaptionFeature(Feature, tag="caption", frozen=True, kw_only=True):
    has_empty_value = True

    source: str | None = field(default=None, name="from")
    """Without it, the feature takes the source's own captions, or is left out if there are none."""
    several: bool = False
    """Each record holds a list of captions."""

    def fit(self, key: str, survey: CellSurvey) -> dict[str, Feature]:
        source, columns = self.source or survey.columns.inferred.get("caption"), survey.columns
        if not (source and columns.has(source)):
            return {key: self}
        cells = [cell for (cell,) in survey.cells(source) if cell]
        # Among plain captions, one such as `["sale"]` is text too.
        has_lists = any(len(captions_in(cell)) > 1 for cell in cells) or (
            bool(cells) and all(map(_is_list, cells))
        )
        return {key: self.replace(several=self.several or columns.has_caption_lists or has_lists)}

    def bind(self, columns: Columns) -> Self | None:
        source = self.source or columns.inferred.get("caption")
        return self.replace(source=columns.require(source, "--caption")) if source else None

    def templates(self) -> list[str]:
        return [self.source] if self.source else []

    def schema(self, key: str) -> dict[str, FieldSpec]:
        return {key: FieldSpec("bytes", None if self.several else 1, meaning="caption")}

    def encode(self, key: str, loaded: LoadedRow, geometry: Geometry | None) -> Fields:
        text = fill(self.source, loaded.row) if self.source else ""
        if self.several:
            return {key: blobs(*captions_in(text))}
        if text.startswith('["') and len(listed := captions_in(text)) > 1 and text == _json(listed):
            raise Reject(
                "bad_cell",
                "This row has a list of captions, but the first rows have one caption each. Put "
                "a row with a list first, or set `several = true` in the recipe's caption.",
            )
        return {key: blobs(text)}

    def empty_values(self, key: str, fields: Fields) -> Fields:
        return {} if key in fields else {key: blobs() if self.several else blobs("")}

    def merged_with(self, key: str, other: Feature) -> Self | None:
        if not isinstance(other, CaptionFeature):
            return None
        return self.replace(several=self.several or other.several)

    def check(self, key: str, fields: Fields, review: Review) -> None:
        try:
            for value in values_of(fields, key):
                value.decode()
        except UnicodeDecodeError:
            raise BadRecord("it is not UTF-8 text", "wrong_type") from None

    def texts(self, key: str, fields: Fields) -> list[str]:
        """Returns a stored sample's captions, without any that is empty."""
        return [text for value in values_of(fields, key) if (text := as_text(value)).strip()]

    def cell(self, key: str, fields: Fields) -> str:
        texts = self.texts(key, fields)
        return _json(texts) if self.several else "".join(texts)


def captions_in(cell: str) -> list[str]:
    items = as_list(cell) if _is_list(cell) else None
    return [text for item in ([cell] if items is None else items) if (text := item.strip())]


def _is_list(cell: str) -> bool:
    """A caption may itself be in brackets, as `[sketch]` and `[1]` are."""
    return cell == "[]" or (cell[1:].lstrip().startswith(("'", '"')) and as_list(cell) is not None)


def _json(texts: list[str]) -> str:
    return msgspec.json.encode(texts).decode()
