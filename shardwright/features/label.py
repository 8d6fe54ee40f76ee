"""A class, or several: as numbers or as a one-hot vector, plain or as a serialized tensor."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from msgspec import Meta, field

from shardwright.containers.fields import Fields, blobs, floats, ints
from shardwright.containers.tfrecord import tensor
from shardwright.errors import BadRecord, Reject, UsageError, some
from shardwright.features.base import Feature, FieldSpec, LoadedRow, Review, Role, Values
from shardwright.features.category import CategoryFeature
from shardwright.imaging.geometry import Geometry
from shardwright.manifest.cells import TRUTHS, as_list
from shardwright.manifest.columns import LABEL_COLUMNS, Columns, fill, label_name
from shardwright.manifest.rows import Row
from shardwright.manifest.survey import FLAGS, CellSurvey, flag
from shardwright.notices import Notice
from shardwright.runtime import limits
from shardwright.runtime.dtypes import Array

# For labels that come as a list or as columns, so that no name is cut in two.
_NO_SEPARATOR = "\n"


class LabelFeature(Feature, tag="label", frozen=True, kw_only=True):
    role: ClassVar[Role] = "label"

    source: str | None = field(default=None, name="from")
    optional: bool = False
    one_hot: bool = False
    tensor: bool = False
    separator: Annotated[str, Meta(min_length=1)] | None = None
    """The text between the labels of a row that may have several."""
    name_keys: list[str] = []
    """Further keys, which hold the label as text."""
    classes: int | None = None
    columns: list[str] | None = None
    """One for each class, which holds 1 where the row has it."""
    may_be_empty: bool = False
    """A row whose list is empty, or whose columns are all 0, is labelled too."""

    def fit(self, key: str, survey: CellSurvey) -> dict[str, Feature]:
        source = self.source
        if not (source or self.columns):
            source = survey.columns.usual(LABEL_COLUMNS, "label", "--label")
        names = self.columns or survey.several(source)
        if not (names or source) and survey.class_columns:
            names = [survey.titles.get(name, name) for name in survey.class_columns]
            survey.warnings.append(
                Notice(
                    "flag_columns_as_classes",
                    "Each column of 0 and 1 was read as a class. To choose the columns yourself, "
                    "pass --label.",
                )
            )
        if names:
            return self._fit_columns(key, names, survey)
        if self.separator or not (
            source and survey.columns.has(source) and any(survey.lists(source))
        ):
            return {key: self}
        if all(len(items) == 1 for items in survey.lists(source, whole=True)):
            return {key: self}
        survey.warnings.append(
            Notice(
                "several_labels",
                f"The cells of {source!r} hold lists, so a row may have several labels.",
            )
        )
        return {key: self.replace(separator=_NO_SEPARATOR, may_be_empty=True)}

    def _fit_columns(self, key: str, names: list[str], survey: CellSurvey) -> dict[str, Feature]:
        values, counts = set[str](), set[int]()
        for cells in survey.cells(*names, whole=True):
            flags = list(map(flag, cells))
            values.update(flags)
            if any(flags):
                counts.update([sum(TRUTHS.get(one, 0) for one in flags)])
            if len(values) > 100:
                break
        first = {flag(cell) for cells in survey.cells(*names) for cell in cells}
        if not (self.columns or first <= FLAGS) and (self.source or not survey.class_columns):
            survey.warnings.append(
                Notice(
                    "several_vocabularies",
                    f"{some(names)} each got a vocabulary. The label is {names[0]!r}.",
                )
            )
            own = {name: CategoryFeature(source=name).fit(name, survey)[name] for name in names}
            return {**own, key: self.replace(source=names[0])}
        if {"0", "-1"} <= values:
            raise UsageError(
                f"{some(names)} hold 0 and -1, so -1 may mean absent or uncertain. Replace it, or "
                "keep the numbers with --label-encoding float."
            )
        survey.classes = [label_name(name) for name in names]
        separator = self.separator or (None if counts <= {1} else _NO_SEPARATOR)
        return {
            key: self.replace(
                source=None, columns=names, separator=separator, may_be_empty=bool(separator)
            )
        }

    def bind(self, columns: Columns) -> Self | None:
        if self.columns:
            for name in self.columns:
                columns.require(name, "--label")
            return self
        if self.source is None:
            usual = columns.usual(LABEL_COLUMNS, "label", "--label")
            return self.replace(source=usual) if usual else None
        if self.optional and not columns.has(self.source):
            return None
        return self.replace(source=columns.require(self.source, "--label"))

    def with_classes(self, classes: int) -> Self:
        if self.one_hot and classes > limits.ONE_HOT_CLASSES:
            raise UsageError(
                f"A one-hot label would have {classes:,} entries; the limit is "
                f"{limits.ONE_HOT_CLASSES:,}. Number the labels densely with --labels."
            )
        return self.replace(classes=classes) if self.one_hot else self

    def templates(self) -> list[str]:
        return self.columns or ([self.source] if self.source else [])

    def label_names(self, row: Row) -> list[str]:
        if row.labels_in_source is not None:
            return list(row.labels)
        if self.columns:
            names = [name for name in self.columns if _is_set(name, row)]
            text = ", ".join(names)
        else:
            text = fill(self.source, row) if self.source else ""
            if not (self.separator or text.startswith("[")):
                return [name] if (name := label_name(text)) else []
            listed = as_list(text)
            plain = text.split(self.separator) if self.separator else [text]
            names = plain if listed is None else listed
        names = [label_name(name) for name in names if name.strip()]
        if len(names) > 1 and not self.separator:
            raise Reject("bad_cell", f"{text} holds several labels. Pass --multi-label.")
        return list(dict.fromkeys(names))

    def lacks_label(self, row: Row) -> bool:
        if self.may_be_empty:
            return not any(fill(template, row) for template in self.templates())
        return not self.label_names(row)

    def encode(self, key: str, loaded: LoadedRow, geometry: Geometry | None) -> Fields:
        names = self.label_names(loaded.row)
        if not names and self.lacks_label(loaded.row):
            return {}
        return self._fields(key, names, loaded)

    def merged_with(self, key: str, other: Feature) -> Self | None:
        if not isinstance(other, LabelFeature):
            return None
        ours, theirs = self, other
        if bool(self.separator) != bool(other.separator) and not self.tensor:
            several = self if self.separator else other
            settings = {"separator": several.separator, "may_be_empty": several.may_be_empty}
            ours, theirs = self.replace(**settings), other.replace(**settings)
        return ours if ours.schema(key) == theirs.schema(key) else None

    def renumber(self, key: str, loaded: LoadedRow, labels: Mapping[int, str]) -> Fields:
        if loaded.row.labels_in_source is not None:
            return self.encode(key, loaded, None)
        names = [labels[number] for number in self.label_numbers(key, loaded.stored)]
        return self._fields(key, names, loaded) if key in loaded.stored else {}

    def _fields(self, key: str, names: list[str], loaded: LoadedRow) -> Fields:
        if len(names) > 1 and loaded.vocabulary.aliases:  # Two may have been merged.
            names = list({loaded.name(name): name for name in names}.values())
        numbers = [loaded.number(name) for name in names]
        fields = {name_key: blobs(*map(loaded.name, names)) for name_key in self.name_keys}
        if not (self.one_hot or self.tensor):
            return {key: ints(numbers), **fields}
        value: Array = np.array(numbers if self.separator else numbers[0], np.int64)
        if self.one_hot:
            if min(numbers, default=0) < 0:
                raise Reject("bad_cell", "A negative label cannot be stored as a one-hot vector.")
            value = np.zeros(loaded.vocabulary.classes, np.float32)
            value[numbers] = 1
        if self.tensor:
            return {key: blobs(tensor.serialize(value)), **fields}
        return {key: floats(value.tolist()), **fields}

    def schema(self, key: str) -> dict[str, FieldSpec]:
        count, meaning = None if self.separator else 1, "one-hot label" if self.one_hot else "label"
        if self.tensor:
            main = FieldSpec("bytes", meaning=meaning, encoding="tensor")
        elif self.one_hot:
            main = FieldSpec("float", self.classes, meaning=meaning)
        else:
            main = FieldSpec("int64", count, meaning=meaning)
        return {key: main, **{name: FieldSpec("bytes", count) for name in self.name_keys}}

    def decode(self, key: str, fields: Fields) -> Values:
        if self.tensor:
            return {key: tensor.parse(fields[key].values[0])[()]}
        return {key: np.array(fields[key].values, np.float32)} if self.one_hot else {}

    def decode_tf(self, key: str, parsed: Values, tf: Any) -> Values:
        if not self.tensor:
            return {key: tf.reshape(parsed[key], [self.classes or -1])} if self.one_hot else {}
        value = tf.io.parse_tensor(parsed[key], tf.float32 if self.one_hot else tf.int64)
        shape = [self.classes] if self.one_hot or self.separator else []
        return {key: tf.ensure_shape(value, shape)}

    def label_numbers(self, key: str, fields: Fields) -> list[int]:
        if key not in fields:
            return []
        if not (self.one_hot or self.tensor):
            return fields[key].values
        value = self.decode(key, fields)[key]
        return list((np.flatnonzero(value) if self.one_hot else np.ravel(value)).tolist())

    def check(self, key: str, fields: Fields, review: Review) -> None:
        if self.one_hot:
            vector = self.decode(key, fields)[key]
            valid = vector.shape == (self.classes,) and np.isin(vector, (0, 1)).all()
            if not valid or (vector.sum() != 1 and not self.separator):
                raise BadRecord(f"it is not one-hot over {self.classes} classes", "label_range")
        for number in self.label_numbers(key, fields):
            review.require_label(number)


def _is_set(column: str, row: Row) -> bool:
    if (text := flag(fill(column, row))) not in FLAGS:
        raise Reject("bad_cell", f"{column} is {text!r}, and not 0 or 1. Correct the cell.")
    return bool(TRUTHS.get(text))
