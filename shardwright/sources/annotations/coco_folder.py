"""A folder with a COCO file for each split."""

import itertools
import posixpath
from collections.abc import Iterator

from shardwright.errors import Reject
from shardwright.features.caption import CaptionFeature
from shardwright.manifest.rows import Row
from shardwright.recipe.model import Recipe
from shardwright.sources import pairing
from shardwright.sources.annotations import coco, coco_captions, export
from shardwright.sources.table import Layout, Reading, Source, Table


def _claims(name: str, head: bytes) -> bool:
    base = posixpath.basename(name).lower()
    if (
        not base.endswith(".json")
        or base.startswith("panoptic_")
        or coco_captions.claims(name, head)
    ):
        return False
    pairs = (b'"images"', b'"file_name"'), (b'"annotations"', b'"category_id"')
    return head.startswith(b"{") and any(one in head and other in head for one, other in pairs)


def _read_boxes(source: Source, recipe: Recipe, _scratch: str | None) -> Table:
    return _read(export.ExportFolder(source, recipe, "COCO", "coco"), _claims)


def _read_captions(source: Source, recipe: Recipe, _scratch: str | None) -> Table:
    found = export.ExportFolder(source, recipe, "COCO caption", "coco-captions")
    table = _read(found, coco_captions.claims)
    table.columns.append("caption")
    table.box_attributes, table.inferred["caption"], table.has_caption_lists = None, "caption", True
    return table


def _read(found: export.ExportFolder, claims: export.Claims) -> Table:
    source, recipe, names = found.source, found.recipe, found.claimed(".json", claims)
    # COCO's own download describes each image several times.
    names = [name for name in names if posixpath.basename(name).startswith("instances_")] or names
    stated = {name: ours.split for name in names if (ours := coco.our_info(found.head(name)))}
    files = found.by_split([name for name in names if name not in stated]) | stated
    names = list(files)

    def table_of(name: str) -> Table:
        table = coco.read(f"{found.folder}/{name}", found.read_whole(name), recipe, source)
        found.warnings += [one for one in table.warnings if one not in found.warnings]
        return table

    # The others are read twice, so that memory holds one file at a time.
    later = [(one.vocabulary, one.box_attributes or ()) for one in map(table_of, names[1:])]
    first = table_of(names[0])
    attributes = list(first.box_attributes or ())
    if first.keypoints and "mask" not in attributes and any("mask" in own for _, own in later):
        attributes.append("mask")

    def rows() -> Iterator[Row]:
        tables, earlier = itertools.chain([first], map(table_of, names[1:])), set[str]()
        for (name, split), table in zip(files.items(), tables, strict=True):
            coco.require_same_keypoints(first, table, f"{names[0]} and {name}")
            root = found.folder if source.image_root else table.root
            folder, ids = posixpath.relpath(f"/{root}", f"/{found.folder}"), set()
            prefix = split if [*files.values()].count(split) == 1 else name.rpartition(".")[0]
            for row in table.rows:
                ids.add(own := row.cells["id"])
                row.place, own = f"{name}:{row.place}", f"{prefix}/{own}" if own in earlier else own
                row.cells |= {"id": own, "image": row.cells.get("image", ""), "split": split}
                try:
                    if image := row.cells["image"]:
                        row.cells["image"] = found.image_named(image, [folder], name)
                except Reject as reject:
                    row.problem = row.problem or reject
                yield row
            earlier |= ids

    vocabulary = export.joined([first.vocabulary, *(own for own, _ in later)])
    table = found.table(rows(), export.FILES if any(files.values()) else "", vocabulary, attributes)
    table.keypoints, table.flip_idx = first.keypoints, first.flip_idx
    table.box_format = first.box_format
    return table


def _explains_boxes(source: Source, recipe: Recipe) -> Reading | None:
    """A COCO file that is given by its name is a manifest."""
    if not source.is_folder:
        return None
    files, chosen = export.claimed_in(source, _claims), recipe.source.annotations or ()
    captions = export.claimed_in(source, coco_captions.claims)
    wants_captions = any(one.source for one in recipe.features.having(CaptionFeature).values()) or (
        any(pairing.is_chosen(name, chosen) for name in captions)
        and not any(pairing.is_chosen(name, chosen) for name in files)
    )
    return (
        Reading(files, "boxes", "detection")
        if files and not (captions and wants_captions)
        else None
    )


def _explains_captions(source: Source, recipe: Recipe) -> Reading | None:
    files = export.claimed_in(source, coco_captions.claims) if source.is_folder else frozenset()
    better = None if recipe.features.having(CaptionFeature) else "default"
    return Reading(files, "captions", better) if files else None


LAYOUT = Layout(None, _read_boxes, explains=_explains_boxes, claims=_claims)
CAPTIONS = Layout(None, _read_captions, explains=_explains_captions)
