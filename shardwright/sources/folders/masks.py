"""Images beside class masks: Pascal VOC, Cityscapes, CamVid, MVTec and Kaggle's many kinds."""

import collections
import posixpath
import shlex
from collections.abc import Iterator

from shardwright import storage
from shardwright.errors import Reject, UsageError, some
from shardwright.imaging.decoders import IMAGE_SUFFIXES
from shardwright.manifest.columns import MASK_COLUMNS, column_name
from shardwright.manifest.rows import Row
from shardwright.notices import Notice
from shardwright.recipe.model import Recipe
from shardwright.sources import files, pairing
from shardwright.sources.annotations import export, voc_folders
from shardwright.sources.files import stem_of, suffix_of
from shardwright.sources.folders import legends, mask_names, mask_search, split_lists
from shardwright.sources.folders.class_tree import classes_among
from shardwright.sources.table import Layout, Reading, Source, Table

Pairs = dict[str, list[str]]
"""The images that each mask may belong to."""


def _explains(source: Source, recipe: Recipe) -> Reading | None:
    if not (source.is_folder and (found := mask_search.search(source)).folders):
        return None
    has_flawless = not found.mixed and any(
        map(mask_search.is_flawless, source.seen.images.keys() - found.folders)
    )
    doubt, otherwise = found.doubt, "--layout folders reads the masks as images of a class."
    if len(classes := classes_among(found.mixed)) > 1:
        doubt = f"in folders that may be classes ({some(sorted(classes), 3)})"
        otherwise = f"--recipe labelled-masks keeps the classes too. {otherwise}"
    paths = "".join(found.folders).lower()
    return Reading(
        frozenset(found.folders),
        "masks",
        "labelled-masks" if has_flawless else "segmentation",
        doubt=doubt,
        otherwise=otherwise,
        yields_to="voc" if "segmentationclass/" in paths else "open-images",
    )


def _read(source: Source, recipe: Recipe, _scratch: str | None) -> Table:
    found = mask_search.search(source)
    return _flat(source, recipe, found) or _paired(source, recipe, found)


def _flat(source: Source, recipe: Recipe, found: mask_search.Masks) -> Table | None:
    """VOC's own arrangement, in which an id is a stem."""
    folder, start = source.folder, len(source.folder) + 1
    held = voc_folders.subfolder(folder, "segmentationclass", "masks")
    others = (name for name in found.folders if not mask_names.NOT_CLASSES.search(name))
    if not held or _given(recipe) or any(name != f"{held[start:]}/" for name in others):
        return None
    names = files.files_in(held, IMAGE_SUFFIXES)
    images_in, images = voc_folders.images(folder) if names else ("", {})
    stems = collections.Counter(map(stem_of, names))
    if images.keys().isdisjoint(stems) or files.subfolders(held):
        return None
    splits = voc_folders.SplitLists(folder, "Segmentation", source.text_encoding)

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
    beside = list(filter(files.is_annotation, storage.children(folder)))
    used = {f"{held}/{name}"[start:] for name in names}
    used.update(f"{images_in}/{name}"[start:] for stem in stems for name in images.get(stem, ()))
    used.update(split_lists.apply(source, table, "image", source.text_encoding))
    used.update(legends.take(source, recipe, table, beside, f"{held}/{names[0]}"))
    is_voc = held.lower().endswith("segmentationclass")  # Few of its images have masks.
    table.warnings += voc_folders.account(source, recipe, "" if is_voc else "masks", used, "mask")
    return table


def _given(recipe: Recipe) -> str:
    """Returns the kind or the folder of masks that --mask names."""
    given = [t for key in recipe.features.in_role("mask") for t in recipe.features[key].templates()]
    return "" if not given or column_name(given[0]) == MASK_COLUMNS[0] else given[0]


def _paired(source: Source, recipe: Recipe, search: mask_search.Masks) -> Table:
    found, given = export.ExportFolder(source, recipe, "segmentation", "masks"), _given(recipe)
    masks, images = _masks_and_images(found.images, search, given)
    known = pairing.Images(images, mask_names.image_stems)
    kinds, orphans = collections.defaultdict[str, Pairs](dict), list[str]()
    for mask in masks:
        stems = mask_names.mask_stems(mask)
        near = ((stem, known.of(stem, posixpath.dirname(mask))) for stem in stems)
        if pair := next(((stem, alike) for stem, alike in near if alike), None):
            kinds[_kind(mask, pair[1][0], stems[pair[0]])][mask] = pair[1]
        else:
            orphans.append(mask)
    if not kinds:
        raise UsageError(
            f"No mask in {found.folder} has an image of its name. Give a manifest with image and "
            f"mask columns{'' if given or masks else ', or name the masks with --mask FOLDER'}."
        )
    pairs, column = _chosen(found.folder, kinds, given), column_name(given or MASK_COLUMNS[0])
    homes = {posixpath.dirname(mask) for mask in pairs}
    orphans = [mask for mask in orphans if not given or posixpath.dirname(mask) in homes]
    paired = {image for alike in pairs.values() for image in alike}
    flawless = [
        name
        for name in images
        if name not in paired and mask_search.is_flawless(posixpath.dirname(name))
    ]
    every = [
        *pairs.items(),
        *((mask, [""]) for mask in orphans),
        *(("", [one]) for one in flawless),
    ]
    splits = voc_folders.with_train({
        mask or alike[0]: pairing.split_of(posixpath.dirname(mask))
        or pairing.split_of(posixpath.dirname(alike[0]))
        for mask, alike in every
    })  # fmt: skip
    of_image = collections.defaultdict(list)
    for mask, alike in pairs.items():
        of_image[alike[0]].append(mask)

    def rows() -> Iterator[Row]:
        for mask, alike in every:
            image, place = alike[0], mask or alike[0]
            row = Row(place, {"image": image, column: mask, "split": splits[place]})
            row.cells["label"] = _class_of(image)
            for name in (mask, *alike):
                found.use(name)
            if not image:
                row.problem = Reject("missing_file", "No image has this mask's name. Add it.")
            elif len(alike) > 1:
                detail = (
                    f"The mask may belong to {' or '.join(alike[:3])}. List the images and their "
                    "masks in a manifest."
                )
                row.problem = Reject("ambiguous_image", detail)
            elif len(of_image[image]) > 1:
                own = (f"--mask {shlex.quote(kind)}" for kind in kinds)
                detail = f"{image} has {some(of_image[image], 3)} as masks. Choose: {some(own)}."
                row.problem = Reject("ambiguous_image", detail)
            yield row

    found.pictures = images
    table = found.table(rows(), export.FOLDERS if any(splits.values()) else "", None, None)
    classes = sorted({_class_of(image) for image in (*paired, *flawless)} - {""})
    table.columns += [column, "label"] if classes else [column]
    if len(classes) > 1 and not recipe.features.in_role("label"):
        message = (
            f"The folders {some(classes, 3)} were not taken for classes. If they are, "
            "--recipe labelled-masks stores them beside the masks."
        )
        table.warnings.append(Notice("folders_not_classes", message))
    table.has_empty_masks = bool(flawless)
    first = f"{found.folder}/{next(iter(pairs))}"
    for name in legends.take(source, recipe, table, list(found.names), first):
        found.use(name)
    return table


def _class_of(image: str) -> str:
    """Returns the last of an image's folders that names neither a split nor what it holds."""
    parts = reversed(posixpath.dirname(image).split("/"))
    return next((p for p in parts if pairing.place_of(p) and not pairing.split_of(p)), "")


def _masks_and_images(
    names: list[str], search: mask_search.Masks, given: str
) -> tuple[list[str], list[str]]:
    names = [name for name in names if not mask_names.NOT_CLASSES.search(name)]
    folders = {posixpath.dirname(name) for name in names}
    in_name = {folder for folder in folders if mask_names.has_mask_word(folder)}
    # A word such as `seg` says nothing where every file has it.
    of_masks = in_name if in_name != folders else set()
    marks = [*search.folder_names, *filter(None, [given])]
    of_masks |= {folder for folder in folders if _lies_in(f"{folder}/", marks)}
    others = {
        (posixpath.dirname(name), stem)
        for name in (names if search.suffixes else ())
        if suffix_of(name) not in search.suffixes
        for stem in mask_names.image_stems(name)
    }

    def is_mask(name: str) -> bool:
        beside = ((posixpath.dirname(name), stem) for stem in mask_names.mask_stems(name))
        by_suffix = suffix_of(name) in search.suffixes and not others.isdisjoint(beside)
        return posixpath.dirname(name) in of_masks or by_suffix or mask_names.has_mask_affix(name)

    masks = set(filter(is_mask, names))
    return [name for name in names if name in masks], [name for name in names if name not in masks]


def _lies_in(name: str, folders: list[str]) -> bool:
    """Folders are compared as columns are, since that is how a stored recipe spells --mask."""
    return pairing.is_chosen(column_name(name), map(column_name, folders))


def _kind(mask: str, image: str, affix: str) -> str:
    """Returns what tells a mask from the image's other masks: its own folders, or its affix."""
    folder, home = posixpath.dirname(mask), posixpath.dirname(image)
    own_words = pairing.words_of(pairing.place_of(folder)) - pairing.words_of(
        pairing.place_of(home)
    )
    shared = pairing.words_of(pairing.place_of(home))
    words = column_name(" ".join(mask_names.own_folders(mask, image))).split("_")
    words = [word for word in words if not pairing.words_of((word,)) <= shared]
    return column_name(" ".join([*(words if own_words or not affix else ()), affix])) or "mask"


def _chosen(folder: str, kinds: dict[str, Pairs], given: str) -> Pairs:
    """Chooses the masks to use, where images have several each."""
    pairs = {mask: alike for own in kinds.values() for mask, alike in own.items()}
    options = some(f"--mask {shlex.quote(kind)}" for kind in kinds)
    if given:
        chosen = kinds.get(column_name(given).strip("/")) or {
            mask: alike for mask, alike in pairs.items() if _lies_in(mask, [given])
        }
        if not chosen:
            raise UsageError(
                f"{folder} holds no masks that are called {given!r}. Choose: {options}."
            )
        return chosen
    owners = [{alike[0] for alike in own.values()} for own in kinds.values()]
    if 4 * sum(map(len, owners)) > 5 * len(set[str]().union(*owners)):
        raise UsageError(f"The images in {folder} have several masks each. Choose: {options}.")
    return pairs


LAYOUT = Layout(None, _read, explains=_explains)
