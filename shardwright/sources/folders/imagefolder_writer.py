"""Writes `SPLIT/CLASS/` folders for torchvision, Keras, Ultralytics and Hugging Face's `datasets`.

What folders cannot say goes into a `metadata.jsonl` in each split, as `datasets` reads it.
"""

import collections
import glob
import json
import re
from collections.abc import Iterator
from typing import Any

from shardwright.dataset.exports import hugging_face
from shardwright.errors import some
from shardwright.notices import Notice
from shardwright.runtime import parallel
from shardwright.sources.tables.manifest_writer import further_columns
from shardwright.sources.writing.contents import Contents, Part
from shardwright.sources.writing.folder import Folder
from shardwright.sources.writing.samples import Sample, in_pixels
from shardwright.sources.writing.writer import LABELS, Loss, Writer

# `datasets` puts a folder with such a word in its name into that split, wherever it lies.
_SPLIT_WORD = re.compile(
    r"(?<![^-._ 0-9])(train(ing)?|val(id(ation)?)?|dev|test(ing)?|eval(uation)?)(?![^-._ 0-9])"
)
_ROWS_THAT_SHOW_THE_TYPES = 100
_OF_FILES = re.compile(r"(^|_)file_names?$")


class ImageFolderWriter(Writer):
    holds = {*Part} - {Part.INSTANCE_MASKS, Part.KEYPOINTS, Part.ARRAYS, Part.UNKNOWN}
    examines = True

    def __init__(self, contents: Contents, folder: Folder, splits: list[str]) -> None:
        hugging_face.check(splits)
        for name in (hugging_face.CARD, LABELS):
            folder.reserve(name)
        super().__init__(contents, folder, splits)
        self._has_class_folders = (
            Part.LABELS in contents.parts
            and not contents.has_several_labels
            and len(contents.files) == 1
        )
        self._needs_metadata = not {*contents.parts} <= {Part.LABELS, *self.left_out()} or (
            Part.LABELS in contents.parts and not self._has_class_folders
        )
        self._labels: dict[str, set[str]] = collections.defaultdict(set)
        self._rows: collections.Counter[str] = collections.Counter()
        self._examples: dict[str, Any] = {}
        """For each column, a value from which its type can be told."""
        self._typed: dict[str, set[str]] = {name: set() for name in splits}
        """For each split, the columns that have such a value in its first rows."""

    def examine(self, sample: Sample) -> Iterator[Loss]:
        for label in (sample.labels or [""]) if self._has_class_folders else ():
            self._labels[sample.split].add(label)
            self._needs_metadata |= self._class_folder(label) != label
        return super().examine(sample)

    def warnings(self) -> Iterator[Notice]:
        labels = set().union(*self._labels.values()) - {""}
        if renamed := sorted(name for name in labels if self._class_folder(name) != name):
            pairs = (f"{name!r} is in {self._class_folder(name)}/" for name in renamed)
            yield Notice(
                "class_folders_renamed",
                f"Some classes cannot be the names of folders, or would be taken for splits: "
                f"{some(pairs)}. The metadata has their true names.",
            )
        if short := [name for name, own in self._labels.items() if {""} != own and labels - own]:
            yield Notice(
                "classes_missing",
                f"Some classes have no image in {some(short)}. torchvision and Keras number the "
                "folders that they find, so give them one list of classes for all splits.",
            )
        numbers = self.contents.dataset.vocabulary.numbers
        in_order = [numbers.get(name, 0) for name in sorted(labels, key=self._class_folder)]
        if in_order != sorted(in_order):
            yield Notice(
                "labels_renumbered",
                "Trainers number class folders in the order of their names, which is not the "
                f"dataset's order. {LABELS} has the dataset's numbers.",
            )

    def add(self, sample: Sample) -> dict[str, bytes]:
        contents, split = self.contents, self.splits[sample.split]
        place = (
            f"{self._class_folder(sample.labels[0])}/"
            if self._has_class_folders and sample.labels
            else ""
        )
        place += self.folder.new_name(sample.stem, f"{split}/{place}")
        files, row = {}, dict[str, Any]()
        for column, key in contents.files.items():
            if key not in contents.parts.get(Part.ARRAYS, ()):
                suffix, content = sample.file(column)
                top = self._class_folder(column) + "/" if len(contents.files) > 1 else ""
                row["file_name" if column == "image" else f"{column}_file_name"] = (
                    top + place + suffix
                )
                files[f"{split}/{top}{place}{suffix}"] = content
        if self._needs_metadata:
            self._note(sample, row | self._annotations(sample))
        return files

    def finish(self) -> None:
        has_plain_types = all(own == self._examples.keys() for own in self._typed.values())
        for name, split in self.splits.items() if self._needs_metadata else ():
            if has_plain_types:
                self.folder.write(f"{split}/metadata.jsonl", [self.folder.spool(name)])
            else:
                self._write_parquet(name, f"{split}/metadata.parquet")
        self.write_labels()
        files = {name: [f"{glob.escape(own)}/**"] for name, own in self.splits.items()}
        self.folder.write(hugging_face.CARD, [hugging_face.card(files)])

    def _class_folder(self, label: str) -> str:
        name = self.folder.subfolder(label, "classes")
        name = re.sub(
            "^__", "%5F_", name
        )  # `datasets` skips such a folder, as it does __pycache__.
        return _SPLIT_WORD.sub(lambda word: word[0].title(), name)

    def _annotations(self, sample: Sample) -> dict[str, Any]:
        contents, cells = self.contents, dict[str, Any]()
        if Part.LABELS in contents.parts:
            labels = sample.labels
            cells["label"] = labels if contents.has_several_labels else "".join(labels or ())
        if Part.CAPTIONS in contents.parts:
            captions = sample.captions
            cells["caption"] = captions if contents.has_several_captions else " ".join(captions)
        if contents.boxes:
            corners = [[*map(in_pixels, one.corners, sample.size * 2)] for one in sample.objects]
            boxes = [(x0, y0, x1 - x0, y1 - y0) for x0, y0, x1, y1 in corners]
            cells["objects"] = {
                "bbox": [[float(round(value, 12)) for value in box] for box in boxes],
                "categories": [one.label for one in sample.objects],
            } | {
                name: [one.attributes.get(name) for one in sample.objects]
                for name in contents.attributes
            }
        others = further_columns(sample, {*cells, *contents.files})
        others = {f"{k}_" if _OF_FILES.search(k) else k: value for k, value in others.items()}
        return cells | others | {"id": sample.id}

    def _note(self, sample: Sample, row: dict[str, Any]) -> None:
        row = {name: None if value != value else value for name, value in row.items()}  # NaN
        self._rows[sample.split] += 1
        typed = {name: value for name, value in row.items() if _shows_its_type(value)}
        self._examples = row | self._examples | typed
        if self._rows[sample.split] <= _ROWS_THAT_SHOW_THE_TYPES:
            self._typed[sample.split].update(typed)
        self.folder.spool(sample.split).write(json.dumps(row, ensure_ascii=False).encode() + b"\n")

    def _write_parquet(self, split: str, name: str) -> None:
        """`datasets` refuses JSON Lines whose types differ, as those of an unlabelled split do."""
        import pyarrow
        from pyarrow import parquet

        schema = pyarrow.Table.from_pylist([self._examples]).schema
        lines, table = self.folder.spool(split), self.folder.spool(f"{split}/table")
        lines.seek(0)
        with parquet.ParquetWriter(table, schema) as writer:
            for chunk in parallel.chunked(lines, 1000):
                writer.write_table(pyarrow.Table.from_pylist([*map(json.loads, chunk)], schema))
        self.folder.write(name, [table])


def _shows_its_type(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_shows_its_type, value.values()))
    return value not in (None, [])
