"""Images beside class masks: Pascal VOC, Cityscapes, CamVid, and Kaggle's many arrangements."""

import collections
import posixpath
from collections.abc import Iterator

from shardwright import storage
from shardwright.errors import Reject, UsageError, some
from shardwright.imaging.decoders import IMAGE_SUFFIXES
from shardwright.manifest.columns import column_name
from shardwright.manifest.rows import Row
from shardwright.notices import Notice
from shardwright.recipe.model import Recipe
from shardwright.sources import files
from shardwright.sources.annotations import export, voc_folders
from shardwright.sources.annotations.voc_folders import stem_of
from shardwright.sources.folders import legends, mask_names, split_lists
from shardwright.sources.table import Layout, Source, Table


def _recognises(source: Source, recipe: Recipe) -> bool:
    drawn_on = (f for f in recipe.features.values() if f.role == "mask" and f.needs_geometry)
    return source.is_folder and any(drawn_on)


def _read(source: Source, recipe: Recipe, _scratch: str | None) -> Table:
    return _flat(source, recipe) or _paired(source, recipe)


def _flat(source: Source, recipe: Recipe) -> Table | None:
    """VOC's own arrangement, in which an id is a stem."""
    folder = source.folder
    if any(mask_names.split_of(f"{name}x") for name in mask_names.mask_folders(source.seen)):
        return None
    held = voc_folders.subfolder(folder, "segmentationclass", "masks")
    names = files.files_in(held, IMAGE_SUFFIXES) if held else []
    images_in, images = voc_folders.images(folder) if names else ("", {})
    if images.keys().isdisjoint(stems := collections.Counter(map(stem_of, names))):
        return None
    splits, start = voc_folders.SplitLists(folder, "Segmentation"), len(folder) + 1

    def rows() -> Iterator[Row]:
        for number, name in enumerate(names, 1):
            alike = images.get(stem := stem_of(name), [f"{stem}.jpg"])
            paths = {"image": f"{images_in}/{alike[0]}"[start:], "mask": f"{held}/{name}"[start:]}
            row = splits.place(Row(str(number), {"id": stem, **paths}))
            if len(alike) > 1 or stems[stem] > 1:
                row.problem = Reject(
                    "ambiguous_image", f"Several files are named {stem}. Rename one."
                )
            yield row

    table = Table(["id", "image", "mask", *splits.columns], rows(), folder, None, splits.warnings())
    table.splits_from = splits.source
    if bare := len(images.keys() - stems.keys()):
        table.warnings.append(
            Notice("images_without_mask", f"Skipped {bare:,} image(s) that have no mask.")
        )
    beside = list(filter(files.is_annotation, storage.children(folder)))
    lists = split_lists.apply(source, table, "image", recipe.source.text_encoding)
    used = lists + legends.take(source, recipe, table, beside, f"{held}/{names[0]}")
    table.warnings += files.unused(
        [name for name in beside if name not in used], "lie beside the masks"
    )
    homes = (files.folder_of(f"{folder}/{name}") for name in lists)
    table.warnings += voc_folders.unused_folders(folder, [held, images_in, *homes])
    return table


def _paired(source: Source, recipe: Recipe) -> Table:
    found = export.ExportFolder(source, recipe, "segmentation")
    places = {name: mask_names.place_of(posixpath.dirname(name)) for name in found.images}
    # A word such as `seg` says nothing where every file has it.
    in_folders = len({bool(place.mask_word) for place in places.values()}) > 1
    masks, images = [], collections.defaultdict(list)
    for name, place in places.items():
        if mask_names.NOT_CLASSES.search(name):
            continue
        if (in_folders and place.mask_word) or mask_names.has_mask_affix(name):
            masks.append(name)
        else:
            for stem in set(mask_names.image_stems(name)):
                images[stem].append(name)
    kinds: dict[str, dict[str, list[str]]] = collections.defaultdict(dict)
    orphans, homes = [], {places[name].folder for alike in images.values() for name in alike}
    for mask in masks:
        place, stems = places[mask], mask_names.mask_stems(mask)
        near = ((stem, _nearest(mask, images.get(stem, []), places, homes)) for stem in stems)
        if pair := next(((stem, alike) for stem, alike in near if alike), None):
            kinds[column_name(stems[pair[0]] or place.mask_word)][mask] = pair[1]
        else:
            orphans.append(mask)
    if not kinds:
        raise UsageError(
            f"No mask in {found.folder} has an image of its name. Put them into images/ and "
            "masks/, or give a manifest with image and mask columns."
        )
    column, pairs = _chosen(found.folder, kinds, recipe)
    uses = collections.Counter(image for alike in pairs.values() for image in alike)

    every = pairs | {mask: [""] for mask in orphans}
    splits = {
        m: mask_names.split_of(m) or mask_names.split_of(alike[0]) for m, alike in every.items()
    }
    splits = voc_folders.with_train(splits)

    def rows() -> Iterator[Row]:
        for mask, alike in every.items():
            row = Row(mask, {"image": alike[0], column: mask, "split": splits[mask]})
            found.use(mask)
            if not alike[0]:
                row.problem = Reject("missing_file", "No image has this mask's name. Add it.")
            elif len(alike) > 1 or uses[alike[0]] > 1:
                detail = f"{' or '.join(alike)} and its mask are no single pair. Rename one."
                row.problem = Reject("ambiguous_image", detail)
            yield row

    table = found.table(rows(), export.FOLDERS if any(splits.values()) else "", None, None)
    table.columns.append(column)
    first = f"{found.folder}/{next(iter(pairs))}"
    lists = split_lists.apply(source, table, "image", recipe.source.text_encoding)
    for name in lists + legends.take(source, recipe, table, list(found.names), first):
        found.use(name)
    return table


def _nearest(
    mask: str, alike: list[str], places: dict[str, mask_names.Place], homes: set[str]
) -> list[str]:
    """Narrows the images of a mask's name to those in the matching folder, if there is one."""
    folder, split = places[mask].folder, mask_names.split_of(mask)
    if folder in homes:
        return [name for name in alike if places[name].folder == folder]
    alike = [name for name in alike if not split or mask_names.split_of(name) in (split, "")]
    last = folder.rpartition("/")[2]
    return [name for name in alike if places[name].folder.rpartition("/")[2] == last] or alike


def _chosen(
    folder: str, kinds: dict[str, dict[str, list[str]]], recipe: Recipe
) -> tuple[str, dict[str, list[str]]]:
    """Chooses the masks to use.

    Where images have several masks each, their kinds are columns for --mask to choose from.
    """
    given = [t for key in recipe.features.in_role("mask") for t in recipe.features[key].templates()]
    if given and (kind := column_name(given[0])) in kinds:
        return kind, kinds[kind]
    owners = [{alike[0] for alike in pairs.values()} for pairs in kinds.values()]
    if 2 * sum(map(len, owners)) > 3 * len(set[str]().union(*owners)):
        options = some(f"--mask {kind}" for kind in kinds)
        raise UsageError(f"The images in {folder} have several masks each. Choose: {options}.")
    return "mask", {mask: alike for pairs in kinds.values() for mask, alike in pairs.items()}


LAYOUT = Layout(_recognises, _read)
