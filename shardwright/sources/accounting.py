"""Accounts for a folder's files: names those that were not used, and stops if they are many."""

import collections
import posixpath
from collections.abc import Collection, Iterable, Iterator

from shardwright.dataset import licences
from shardwright.dataset.metadata import WORK_FOLDER
from shardwright.errors import UsageError, some
from shardwright.manifest.split_names import split_of_list
from shardwright.notices import Notice
from shardwright.recipe.model import Recipe
from shardwright.sources.files import is_junk, is_wanted
from shardwright.sources.table import Source

_LEAST_FILES, _GOOD_PART = 3, 0.25
_NAMED_IN_A_FOLDER, _PLACES_SHOWN = 3, 6


def without_outputs(names: Collection[str]) -> list[str]:
    """Leaves out hidden files, and the datasets that were written into their own source."""
    outputs = tuple({n.partition(f"{WORK_FOLDER}/")[0] for n in names if f"/{WORK_FOLDER}/" in n})
    return [name for name in names if not (is_junk(name) or name.startswith(outputs))]


def places(names: Iterable[str]) -> str:
    """Names files one by one where a folder has few of them, and else the folder."""
    by_folder = collections.defaultdict(list)
    for name in names:
        by_folder[posixpath.dirname(name)].append(name)
    shown: list[str] = []
    for folder, own in sorted(by_folder.items(), key=lambda item: (-len(item[1]), item[0])):
        if len(own) <= _NAMED_IN_A_FOLDER:
            shown += map(repr, own)
        else:
            where = repr(f"{folder}/") if folder else "the top folder"
            shown.append(f"{len(own):,} in {where}, such as {posixpath.basename(own[0])!r}")
    return some(shown, _PLACES_SHOWN)


def unused(names: Collection[str], why: str) -> Iterator[Notice]:
    """Yields a warning for the images among them, and one for the other files."""
    images = [name for name in names if is_wanted(name)]
    others = [name for name in sorted({*names} - {*images}) if not licences.is_licence(name)]
    for what, found in (("image", images), ("other file", others)):
        if found:
            message = f"{len(found):,} {what}(s) {why}, and were not used: {places(found)}."
            yield Notice("files_unused", message)


def require_explained(
    source: Source, recipe: Recipe, layout: str, left: Iterable[str], total: int, what: str
) -> None:
    """Stops where a layout that the user has not named leaves a good part of the files unexplained.

    `left` are those among `total` files, and `what` says what they are. A test set needs no
    annotations, so its images are explained.
    """
    names = [name for name in left if not (is_wanted(name) and split_of_list(name) == "test")]
    is_chosen = recipe.source.layout != "auto" or recipe.source.annotations or not source.is_folder
    if is_chosen or len(names) < _LEAST_FILES or len(names) <= _GOOD_PART * total:
        return
    raise UsageError(
        f"{source.location} was read as {layout}, which leaves {len(names):,} of {total:,} "
        f"{what}: {places(names)}. --layout {layout} converts it that way anyway, and --layout "
        "folders converts every image and ignores the annotations."
    )
