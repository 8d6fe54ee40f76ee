"""Finds out from the first rows whether a source's masks are black and white."""

import contextlib
import dataclasses
import itertools

from shardwright.encoding.rows import for_each_row
from shardwright.errors import Reject
from shardwright.features.base import LoadedRow
from shardwright.features.mask import MaskFeature
from shardwright.features.protocols import Labelled
from shardwright.imaging import colours
from shardwright.imaging.binary_masks import THRESHOLD, Levels
from shardwright.job.model import Job
from shardwright.manifest.rows import Row
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.notices import Notice
from shardwright.preparing.probe import has_no_url

_AT_A_TIME, _ENOUGH = 8, 8
_TWO_CLASSES = Vocabulary.of({"background": 0, "foreground": 1})


def with_threshold(job: Job, head: list[Row]) -> tuple[Job, list[Notice]]:
    """Gives black and white masks their threshold, and their two classes names."""
    if job.transcodes:
        return job, []
    notices = []

    def inferred(key: str, mask: MaskFeature) -> MaskFeature:
        if not (_may_be_binary(job, mask) and _are_binary(job, key, head)):
            return mask
        message = (
            f"The masks are black and white, so greys from {THRESHOLD} up are class 1. To use "
            "another threshold, pass --mask-threshold."
        )
        notices.append(Notice("binary_masks", message))
        return mask.replace(threshold=THRESHOLD, is_binary=True)

    features = job.recipe.features.changed(MaskFeature, inferred)
    masks, vocabulary = features.having(MaskFeature).values(), job.vocabulary
    are_cut = masks and all(isinstance(one.threshold, int) and not one.colours for one in masks)
    if are_cut and not (
        vocabulary or features.having(Labelled) or (job.output and job.output.append)
    ):
        vocabulary = _TWO_CLASSES
    recipe = job.recipe.replace(features=features)
    return dataclasses.replace(job, recipe=recipe, vocabulary=vocabulary), notices


def _may_be_binary(job: Job, mask: MaskFeature) -> bool:
    """False if the user or the source has said what the values mean."""
    if mask.threshold or not mask.templates() or mask.ignore != 255:
        return False
    if isinstance(mask.colours, dict):
        return {*map(colours.packed, mask.colours)} == {0, 0xFFFFFF}
    names_classes = job.vocabulary and not job.recipe.features.having(Labelled)
    return not (names_classes and job.vocabulary and job.vocabulary.classes > 2)


def _are_binary(job: Job, key: str, head: list[Row]) -> bool:
    """Looks at masks from all over `head`, until enough of them show something."""
    mask, found = job.recipe.features.having(MaskFeature)[key], list[Levels]()
    rows = [row for row in head if not row.problem and has_no_url(job, row)]
    step = 1 + len(rows) // _AT_A_TIME
    for start in range(step):
        results = for_each_row(job.with_resources(source_bytes=1 << 20), rows[start::step], _levels)
        found += (one[key] for one in results if one.get(key, Levels.EMPTY) != Levels.EMPTY)
        if Levels.OTHER in found or len(found) >= _ENOUGH:
            break
    # A map of colours needs no threshold for masks that hold just those colours.
    needed = Levels.BLURRED in found if mask.colours else bool(found)
    return needed and Levels.OTHER not in found


def _levels(job: Job, loaded: LoadedRow) -> dict[str, Levels]:
    found = {}
    for key, mask in () if loaded.problem else job.recipe.features.having(MaskFeature).items():
        for template in itertools.islice(mask.templates(), 1):
            with contextlib.suppress(Reject, KeyError):  # Its own row will say what is wrong.
                found[key] = mask.levels(loaded.file(template), loaded.max_pixels)
    return found
