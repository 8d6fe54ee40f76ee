"""A folder with a COCO file for each split."""

import itertools
import posixpath
from collections.abc import Iterator

from shardwright.manifest.rows import Row
from shardwright.recipe.model import Recipe
from shardwright.sources.annotations import coco, export
from shardwright.sources.table import Source, Table
from shardwright.sources.tables import typed_tables


def _claims(name: str, head: bytes) -> bool:
    base = posixpath.basename(name).lower()
    if not base.endswith(".json") or base.startswith(("captions_", "panoptic_")):
        return False
    pairs = (b'"images"', b'"file_name"'), (b'"annotations"', b'"category_id"')
    return head.startswith(b"{") and any(one in head and other in head for one, other in pairs)


def _read(source: Source, recipe: Recipe, _scratch: str | None) -> Table:
    found = export.ExportFolder(source, recipe, "COCO")
    names = found.claimed(".json", _claims)
    # COCO's own download describes each image several times.
    names = [name for name in names if posixpath.basename(name).startswith("instances_")] or names
    files = found.by_split(names)

    def table_of(name: str) -> Table:
        found.use(name)
        data = typed_tables.read_whole(path := f"{found.folder}/{name}")
        table = coco.read(path, data, recipe, source)
        found.warnings += [one for one in table.warnings if one not in found.warnings]
        return table

    first = table_of(names[0])
    attributes = list(first.box_attributes or ())
    later = (typed_tables.read_whole(f"{found.folder}/{name}") for name in names[1:])
    if first.keypoints and "mask" not in attributes and any(map(coco.OUTLINE.search, later)):
        attributes.append("mask")

    def rows() -> Iterator[Row]:
        tables, earlier = itertools.chain([first], map(table_of, names[1:])), set[str]()
        for (split, name), table in zip(files.items(), tables, strict=True):
            coco.require_alike(first, table, f"{names[0]} and {name}")
            root = found.folder if source.image_root else table.root
            folder, ids = posixpath.relpath(f"/{root}", f"/{found.folder}"), set()
            for row in table.rows:
                ids.add(own := row.cells["id"])
                image = row.cells.get("image") and found.image_named(row.cells["image"], [folder])
                row.place, own = f"{name}:{row.place}", f"{split}/{own}" if own in earlier else own
                row.cells = {"id": own, "image": image or "", "split": split}
                yield row
            earlier |= ids

    table = found.table(rows(), export.FILES if any(files) else "", first.vocabulary, attributes)
    table.keypoints = first.keypoints
    return table


LAYOUT = export.layout(_read, _claims)
