"""Two folders of pictures with the same names, such as `LR` and `HR`, in any split."""

import contextlib
from collections.abc import Iterator

import numpy as np

from shardwright import storage
from shardwright.errors import Filtered, Reject, UsageError, some
from shardwright.features.caption import CaptionFeature
from shardwright.imaging import arrays
from shardwright.imaging.decoders import open_picture
from shardwright.imaging.geometry import Geometry, whole_scales
from shardwright.manifest.columns import column_name
from shardwright.manifest.rows import Row
from shardwright.recipe.model import Recipe
from shardwright.runtime.dtypes import Array
from shardwright.sources import caption_files, pair_names
from shardwright.sources.annotations import export
from shardwright.sources.annotations.voc_folders import with_train
from shardwright.sources.folders import captions as captioned_folders
from shardwright.sources.folders import class_folders, mask_search
from shardwright.sources.folders.pair_sides import Key, Sides
from shardwright.sources.table import Layout, Reading, Source, Table

_NAMES_COMPARED, _PAIRS_OPENED, _MOST_BYTES = 200, 3, 32 << 20


def _explains(source: Source, recipe: Recipe) -> Reading | None:
    if not source.is_folder or recipe.features.is_annotated:
        return None
    seen = [*source.seen.images.items(), *_arrays_of_targets(source)]
    sides = Sides(folder + name for folder, names in seen for name in names[:_NAMES_COMPARED])
    if not (pairs := sides.pairs(*pair_names.given_in(recipe))):
        return None
    image, target = pairs[0]
    folders = frozenset(f"{folder}/" for folder in sides.folders(image, target))
    reading = Reading(folders, "pairs", None if recipe.features.pair else "pairs")
    reading = reading._replace(yields_to="manifest")
    if recipe.features.pair or pair_names.are_sure(image, target):
        return reading
    examples, is_usual = _examples(source, sides, image, target), pair_names.are_usual(*pairs[0])
    in_doubt = reading._replace(doubt=f"by name, but {image} and {target} may also be two classes")
    if pair_names.name_two_scales(image, target) and _differ_by_a_factor(examples):
        return reading
    if _look_alike(examples):
        if any(map(mask_search.is_a_mask, examples[0])):
            return None
        return reading if is_usual else in_doubt
    are_among_classes = not sides.are_all(pairs[0]) and pair_names.may_be_a_class(target)
    if not is_usual or are_among_classes or mask_search.search(source).folders:
        return None
    return in_doubt


def _arrays_of_targets(source: Source) -> Iterator[tuple[str, list[str]]]:
    """Depth is often saved with NumPy. Arrays in other folders are no sign of pairs."""
    for folder, names in source.seen.arrays.items():
        if pair_names.role_of(pair_names.plain(folder)) == "target" and source.seen.images:
            yield folder, names


def _examples(source: Source, sides: Sides, image: str, target: str) -> list[list[str]]:
    """Returns the paths of a few pairs, each with a target of its own."""
    images, targets = sides.matched(image, target)
    by_target = {targets[key][0]: images[key][0] for key in sorted(images.keys() & targets.keys())}
    chosen = list(by_target)[:: max(1, len(by_target) // _PAIRS_OPENED)][:_PAIRS_OPENED]
    return [[f"{source.folder}/{name}" for name in (by_target[one], one)] for one in chosen]


def _read_file(path: str) -> bytes:
    return storage.at(path).read(path, _MOST_BYTES)[0]


def _differ_by_a_factor(paths: list[list[str]]) -> bool:
    with contextlib.suppress(Reject, storage.Missing, storage.TooLarge):
        sizes = ([open_picture(_read_file(path)).size for path in pair] for pair in paths)
        return all(whole_scales(*pair) not in (None, (1, 1)) for pair in sizes)
    return False


def _look_alike(paths: list[list[str]]) -> bool:
    """True if each picture is much like its partner and unlike the others, but not a copy of it."""
    with contextlib.suppress(Reject, storage.Missing, storage.TooLarge):
        thumbnails = []
        for pair in paths:
            one, other = map(_read_file, pair)
            thumbnails.append((_thumbnail(one), _thumbnail(other)))
            if one == other or thumbnails[-1][0] @ thumbnails[-1][1] < 0.8:
                return False
        ours, theirs = map(np.array, zip(*thumbnails, strict=True))
        distances = 1 - ours @ theirs.T
        own = distances.diagonal().copy()
        np.fill_diagonal(distances, 1)
        return len(paths) > 1 and bool((3 * own < distances.min(axis=1)).all())
    return False


def _thumbnail(data: bytes) -> Array:
    """Returns a few greys with a mean of 0 and a length of 1, so that brightness does not count."""
    picture = open_picture(data).in_grey()
    greys = picture.render(Geometry.plan(picture.size, picture.orientation, "12x12", False))
    centred = greys.ravel() - greys.mean()
    return np.asarray(centred / max(float(np.linalg.norm(centred)), 1))


def _read(source: Source, recipe: Recipe, scratch: str | None) -> Table:
    if not recipe.features.pair:
        raise UsageError(f"{source.location} holds pairs of pictures. --recipe pairs keeps both.")
    found, given = (
        export.ExportFolder(source, recipe, "paired", "pairs"),
        pair_names.given_in(recipe),
    )
    sides = Sides([*found.images, *(n for n in found.names if n.endswith(arrays.SUFFIXES))])
    is_halved = given[1] in ("left", "right") or (given[0] and given[0] == given[1])
    pairs = sides.pairs(*given)
    if not (pairs or is_halved):
        _refuse_unmatched(source, sides, given)
    if not pairs or (is_halved and pairs[0][1] != given[1]):  # Each file holds both pictures.
        has_captions = recipe.features.having(CaptionFeature) and caption_files.in_look(source)
        read = captioned_folders.LAYOUT.read if has_captions else class_folders.read_classes
        return read(source, recipe, scratch)
    pair_names.require_one(found.folder, pairs, " If they are classes, pass --layout folders.")
    images, targets = sides.matched(*pairs[0])
    # A side goes by the name that the user has given it, in any spelling.
    image_column, target_column = (
        column_name(name) if name and pair_names.plain(name) == side else side
        for name, side in zip(given, pairs[0], strict=True)
    )
    first_names = {key: (images.get(key) or targets[key])[0] for key in (images | targets)}
    splits = with_train({name: key[0] for key, name in first_names.items()})
    with_targets = {key[0] for key in targets}
    captions = None
    if recipe.features.having(CaptionFeature) and caption_files.in_look(source, pictures_each=2):
        pictures = [name for side in (targets, images) for own in side.values() for name in own]
        captions = caption_files.CaptionFiles(source, recipe, found.names, pictures)

    def row(key: Key) -> Row:
        ours, theirs, place = images.get(key, []), targets.get(key, []), first_names[key]
        made = Row(
            place, {"id": place, "path": place, "image": "".join(ours[:1]), "split": splits[place]}
        )
        made.cells |= {image_column: "".join(ours[:1]), target_column: "".join(theirs[:1])}
        if not theirs and key[0] == "test" and "test" not in with_targets:
            made.problem = Filtered("no_target", "No image of the test split has a target.")
        elif not (ours and theirs):
            lacking = pairs[0][bool(ours)]
            made.problem = Reject("missing_file", f"{lacking} has no picture of its name. Add it.")
        elif len(ours) + len(theirs) > 2:
            detail = f"{some([*ours, *theirs])} have the same name. List the pairs in a manifest."
            made.problem = Reject("ambiguous_image", detail)
        for name in (*ours, *theirs, *(captions.add(made, [*theirs, *ours]) if captions else ())):
            found.use(name)
        return made

    def rows() -> Iterator[Row]:
        yield from found.each(row, first_names)
        found.warnings += captions.warnings() if captions else ()

    # The pictures of another scale, or of a third folder, are named and do not stop the job.
    found.pictures = []
    table = found.table(rows(), export.FOLDERS if any(splits.values()) else "", None, None)
    others = [name for name in table.columns if name != "image"]
    table.columns = [*dict.fromkeys([image_column, target_column, "path", *others])]
    table.inferred = {"image": image_column, "target": target_column}
    return captions.described(table) if captions else table


def _refuse_unmatched(source: Source, sides: Sides, given: tuple[str | None, str | None]) -> None:
    """Stops where two folders are named as the sides of pairs, and their files are not."""
    found = sides.candidates(*given)
    if named := [pair for pair in found if all(given) or pair_names.are_usual(*pair)]:
        raise UsageError(
            f"In {source.folder}, the pictures of {some(named[0])} do not match by name, as "
            f"{some(map(sides.example, named[0]))} show. List the pairs in a table with the "
            "columns image and target, and give that as the source."
        )


LAYOUT = Layout(None, _read, explains=_explains)
