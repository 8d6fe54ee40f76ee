"""Writes files by split and label, and a manifest with a row for each image or box."""

import json
from typing import Any

from shardwright.features.boxes import ATTRIBUTES
from shardwright.features.protocols import Tabulated
from shardwright.manifest import columns, spreadsheet
from shardwright.manifest.rows import CORNERS
from shardwright.sources.tables import box_columns
from shardwright.sources.writing.contents import Contents, Part
from shardwright.sources.writing.folder import Folder
from shardwright.sources.writing.samples import Instance, Sample
from shardwright.sources.writing.writer import LABELS, Writer

MANIFEST = "manifest.csv"
# A further column of such a name would be read for what the name says.
_WITH_A_MEANING = {
    *columns.IMAGE_COLUMNS,
    *columns.LABEL_COLUMNS,
    *columns.MASK_COLUMNS,
    *columns.ID_COLUMNS,
    *columns.SPLIT_COLUMNS,
}


class ManifestWriter(Writer):
    holds = {*Part} - {Part.INSTANCE_MASKS, Part.KEYPOINTS, Part.UNKNOWN}

    def __init__(self, contents: Contents, folder: Folder, splits: list[str]) -> None:
        for name in (MANIFEST, LABELS):
            folder.reserve(name)
        super().__init__(contents, folder, splits)

    def add(self, sample: Sample) -> dict[str, bytes]:
        contents, folder = self.contents, self.folder
        place = self.splits[sample.split]
        if sample.labels:
            place += "/" + folder.subfolder(sample.labels[0], place)
        place += "/" + folder.new_name(sample.stem, place)
        files, row = {}, dict[str, Any]()
        for column in contents.files:
            suffix, content = sample.file(column)
            top = "" if column == "image" else folder.subfolder(column) + "/"
            row[column] = top + place + suffix
            files[row[column]] = content
        of_boxes = ["label", *CORNERS, *contents.attributes] if contents.boxes else []
        row |= dict.fromkeys(of_boxes, "") | self._annotations(sample)
        row |= further_columns(sample, {*row}) | {"split": sample.split, "id": sample.id}
        rows = [row | _of_box(one) for one in sample.objects]
        spool = folder.spool(MANIFEST)
        header = [] if spool.tell() else [[*row]]
        lines = ([*map(_cell, one.values())] for one in rows or [row])
        spool.write(spreadsheet.to_csv([*header, *lines]))
        return files

    def finish(self) -> None:
        self.write_labels()
        self.folder.write(MANIFEST, [self.folder.spool(MANIFEST)])

    def _annotations(self, sample: Sample) -> dict[str, Any]:
        contents, cells = self.contents, dict[str, Any]()
        if Part.LABELS in contents.parts:
            labels = sample.labels
            is_list = labels is not None and (contents.has_several_labels or len(labels) != 1)
            cells["image_label" if contents.boxes else "label"] = (
                labels if is_list else "".join(labels or ())
            )
        if Part.CAPTIONS in contents.parts:
            is_list = contents.has_several_captions or len(sample.captions) > 1
            cells["caption"] = sample.captions if is_list else "".join(sample.captions)
        return cells


def further_columns(sample: Sample, taken: set[str]) -> dict[str, Any]:
    """Returns the sample's cells under names that no reader takes for something else."""
    features = sample.contents.dataset.features
    reserved = _WITH_A_MEANING - features.having(Tabulated).keys()
    reserved |= taken | (
        {*box_columns.NAMES, *ATTRIBUTES, "iscrowd"} if sample.contents.boxes else set()
    )
    return {
        f"kept_{name}" if columns.column_name(name) in reserved else name: value
        for name, value in sample.cells.items()
    }


def _of_box(one: Instance) -> dict[str, Any]:
    cells: dict[Any, Any] = dict(zip(CORNERS, one.corners, strict=True))
    return cells | {"label": one.label} | one.attributes


def _cell(value: object) -> object:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value
