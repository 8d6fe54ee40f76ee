"""Create ML's JSON: a file for each split, whose boxes are a centre and a size in pixels."""

import posixpath
from collections.abc import Iterator

import msgspec

from shardwright.errors import Reject
from shardwright.manifest.rows import Annotation, Box, Row
from shardwright.recipe.model import Recipe
from shardwright.sources.annotations import export
from shardwright.sources.table import Source, Table
from shardwright.sources.tables import typed_tables


class _Coordinates(msgspec.Struct):
    x: float
    y: float
    width: float
    height: float


class _Object(msgspec.Struct):
    label: str | int
    coordinates: _Coordinates

    def box(self, number: int) -> Box:
        c = self.coordinates
        corners = [(c.x + side * c.width / 2, c.y + side * c.height / 2) for side in (-1, 1)]
        return export.box_around(corners, str(self.label), f"object {number}")


class _Entry(msgspec.Struct):
    """Apple's own examples spell both keys in two ways."""

    image: str = ""
    imagefilename: str = ""
    annotations: list[_Object] = []
    annotation: list[_Object] = []


def _claims(name: str, head: bytes) -> bool:
    keys = b'"coordinates"' in head and b'"annotation' in head
    return name.lower().endswith(".json") and head.startswith(b"[") and keys


def _read(source: Source, recipe: Recipe, _scratch: str | None) -> Table:
    found = export.ExportFolder(source, recipe, "Create ML", "createml")
    files = found.by_split(found.claimed(".json", _claims))

    def rows(name: str, split: str) -> Iterator[Row]:
        with typed_tables.reading(f"{found.folder}/{name}", "Create ML's JSON"):
            entries = msgspec.json.decode(found.read_whole(name), type=list[msgspec.Raw])
        here = posixpath.dirname(name)
        for number, raw in enumerate(entries, 1):
            row = Row(f"{name}:{number}", {"image": "", "split": split})
            try:
                entry = msgspec.json.decode(raw, type=_Entry, strict=False)
                folders = [here, posixpath.join(here, "images")]
                row.cells["image"] = found.image_named(
                    entry.image or entry.imagefilename, folders, name
                )
                objects = enumerate(entry.annotations + entry.annotation, 1)
                row.annotation = Annotation([one.box(at) for at, one in objects])
            except (msgspec.MsgspecError, UnicodeError) as error:
                row.problem = Reject("bad_annotation", f"{error}. Correct it.")
            except Reject as reject:
                row.problem = reject
            yield row

    every = (row for item in files.items() for row in rows(*item))
    return found.table(every, export.FILES if any(files.values()) else "")


LAYOUT = export.layout(_read, _claims)
