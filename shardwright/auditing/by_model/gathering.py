"""Brings the embeddings of all images to one worker, with no more of each image than is needed."""

import collections
import functools
import pickle
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shardwright.auditing import quality_checks
from shardwright.auditing.by_model import vectors
from shardwright.auditing.by_model.tables import NumberTable
from shardwright.auditing.by_model.views import LabelledBox
from shardwright.auditing.measuring import Seen
from shardwright.errors import UsageError, some
from shardwright.manifest.split_names import split_name
from shardwright.notices import Notice
from shardwright.runtime.dtypes import Array


class Columns(NamedTuple):
    """Some pictures, or some boxes. Each stands for the image of its number."""

    numbers: Array
    labels: list[str]
    """It is empty for an image that has no label, or several."""
    embeddings: Array


class Chunk(NamedTuple):
    """The images of a chunk that can be read and are not blank."""

    first: int
    pickled: bytes
    """All that was seen of each image. It is unpacked only for those in a finding."""
    ids: list[str]
    splits: list[str]
    pictures: Columns
    boxes: Columns
    corners: Array
    newly_embedded: int

    @classmethod
    def of(cls, first: int, chunk: list[Seen]) -> "Chunk":
        usable = [
            (number, seen)
            for number, seen in enumerate(chunk, first)
            if not (isinstance(seen.metrics, str) or quality_checks.is_blank(seen.metrics))
        ]
        boxes = [(n, v.box, v.values) for n, seen in usable for v in seen.views if v.box]
        return cls(
            first,
            pickle.dumps([seen._replace(views=()) for seen in chunk]),
            [seen.id for _, seen in usable],
            [seen.split for _, seen in usable],
            Columns(
                np.array([number for number, _ in usable], np.int64),
                [seen.labels[0] if len(seen.labels) == 1 else "" for _, seen in usable],
                np.array([seen.views[0].values for _, seen in usable if seen.views]),
            ),
            Columns(
                np.array([number for number, _, _ in boxes], np.int64),
                [box.label for _, box, _ in boxes],
                np.array([values for _, _, values in boxes]),
            ),
            np.array([box.corners for _, box, _ in boxes], np.float32).reshape(-1, 4),
            sum(view.is_new for seen in chunk for view in seen.views),
        )


class Labelled(NamedTuple):
    """All pictures, or all boxes, with their labels as places in `names`, or as -1."""

    numbers: Array
    labels: Array
    names: list[str]
    embeddings: Array
    corners: Array | None = None

    @classmethod
    def joined(cls, parts: list[Columns], corners: Array | None = None) -> "Labelled":
        names = sorted({label for part in parts for label in part.labels} - {""})
        places = {name: at for at, name in enumerate(names)}
        labels = [places.get(label, -1) for part in parts for label in part.labels]
        held = [part.embeddings for part in parts if len(part.embeddings)]
        return cls(
            np.concatenate([np.zeros(0, np.int64), *(part.numbers for part in parts)]),
            np.array(labels, np.int64),
            names,
            np.concatenate(held) if held else np.zeros((0, 0), vectors.STORED),
            corners,
        )

    def box(self, row: int) -> LabelledBox | None:
        if self.corners is None:
            return None
        return LabelledBox(tuple(self.corners[row].tolist()), self.names[self.labels[row]])


class Gathered:
    def __init__(self, chunks: list[Chunk]) -> None:
        """Empties the list, so that the embeddings are not held twice."""
        chunks.sort(key=lambda chunk: chunk.first)
        self.ids = [name for chunk in chunks for name in chunk.ids]
        self.splits = [split for chunk in chunks for split in chunk.splits]
        self.pictures = Labelled.joined([chunk.pictures for chunk in chunks])
        corners = np.concatenate([np.zeros((0, 4)), *(chunk.corners for chunk in chunks)])
        self.boxes = Labelled.joined([chunk.boxes for chunk in chunks], corners)
        self.newly_embedded = sum(chunk.newly_embedded for chunk in chunks)
        self._firsts = np.array([chunk.first for chunk in chunks], np.int64)
        self._pickled = [chunk.pickled for chunk in chunks]
        chunks.clear()

    def seen(self, numbers: Sequence[int]) -> dict[int, Seen]:
        unpacked = functools.lru_cache(1)(lambda at: pickle.loads(self._pickled[at]))
        found = {}
        for number in sorted(numbers):
            at = int(self._firsts.searchsorted(number, "right")) - 1
            found[number] = unpacked(at)[number - self._firsts[at]]
        return found

    def rows_in(
        self, table: NumberTable, titles: Sequence[str], warnings: list[Notice]
    ) -> Iterator[tuple[Array, Array]]:
        """Yields places among the pictures, with their numbers in a table of the user's own.

        Of images that share an id, only the table's column `split` can name one.
        """
        by_id = collections.defaultdict[str, list[int]](list)
        for row, name in enumerate(self.ids):
            by_id[name].append(row)

        def row_of(name: str, split: str) -> int:
            rows = by_id.get(name, [])
            if len(rows) > 1 and not split and len({self.splits[row] for row in rows}) > 1:
                raise UsageError(
                    f"Images in several splits have the id {name!r}. Add a column split to "
                    f"{table.path}, which says which of them a row is about."
                )
            if len(rows) > 1 and split:
                rows = [row for row in rows if self.splits[row] == split_name(split)]
            return rows[0] if len(rows) == 1 else -1

        unused, has_row = list[str](), np.zeros(len(self.ids), bool)
        for names, numbers in table.batches(titles):
            rows = np.array([row_of(*name) for name in names])
            unused += (name for (name, _), row in zip(names, rows, strict=True) if row < 0)
            has_row[rows[rows >= 0]] = True
            yield rows[rows >= 0], numbers[rows >= 0]
        lacking = [self.ids[row] for row in np.flatnonzero(~has_row)]
        if self.ids and len(lacking) == len(self.ids):
            raise UsageError(
                f"No id in {table.path} is that of an image. It has {some(map(repr, unused), 2)}, "
                f"and the images have {some(map(repr, self.ids), 2)}."
            )
        if lacking:
            message = (
                f"{len(lacking):,} image(s) have no row in {table.path}, and were not judged by "
                f"it: {some(map(repr, sorted(lacking)), 3)}."
            )
            warnings.append(Notice("images_without_row", message))
        if unused:
            message = (
                f"{len(unused):,} row(s) of {table.path} do not match exactly one image that can "
                f"be judged: {some(map(repr, unused), 3)}."
            )
            warnings.append(Notice("rows_without_image", message))
