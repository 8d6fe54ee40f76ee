"""Stops an update that would lose much of a dataset without being asked to."""

import collections
import posixpath
import shlex
from collections.abc import Iterable

import msgspec
import numpy as np

from shardwright.errors import DataError, some
from shardwright.job.model import Job
from shardwright.notices import Notice
from shardwright.planning.keys import RowKeys
from shardwright.planning.reviewing import DROPPED
from shardwright.planning.status import Status, has_problem
from shardwright.recipe.model import allowed_rows
from shardwright.runtime.dtypes import Array

_USUAL_ROWS, _USUAL_SHARE = 10, "20%"
_PLACES_KEPT = 100


class Removed(msgspec.Struct):
    """The rows of the previous version that are gone from the source, or are rejected now."""

    rows: int = 0
    places: dict[str, int] = {}
    """How many of them lay in each folder, or had each label."""

    def __add__(self, other: "Removed") -> "Removed":
        places = collections.Counter(self.places) + collections.Counter(other.places)
        return Removed(self.rows + other.rows, most_common(places))


def place_of(name: str, labels: Iterable[str]) -> str:
    """Returns where a user would look for a row that is gone."""
    if folder := posixpath.dirname(name.replace("\\", "/")):
        return f"in {folder}/"
    return next((f"labelled {label!r}" for label in labels), "")


def most_common(places: collections.Counter[str]) -> dict[str, int]:
    return dict(sorted(places.items(), key=lambda item: (-item[1], item[0]))[:_PLACES_KEPT])


def at_planning(job: Job, keys: RowKeys, status: Array) -> Removed:
    if not job.followed or keys.previous_split is None:
        return Removed()
    is_wanted = np.isin(status, (Status.KEPT, Status.EXCLUDED, Status.DUPLICATE))
    dropped = [at for at, problem in enumerate(keys.problems) if problem == ("filtered", DROPPED)]
    is_wanted |= np.isin(keys.problem, dropped)
    if not job.appends:  # Otherwise a record that a filter removes may exist nowhere else.
        is_wanted |= np.isin(status, (Status.LIMIT, Status.MAX_PER_LABEL))
        is_wanted |= has_problem(keys, "filtered")
    accounted = np.count_nonzero(is_wanted & (keys.previous_split >= 0))
    return Removed(max(0, job.followed.rows - int(accounted)), most_common(keys.vanished))


def counts_filtered_files(job: Job) -> bool:
    """True unless the user has changed the filters, and so has asked for what they leave out."""
    if not job.followed or job.appends:
        return job.appends
    before, now = job.followed.metadata.recipe.features, job.recipe.features
    return not job.code and all(before.get(key) == now[key] for key in now.in_role("picture"))


def check_replacements(job: Job, keys: RowKeys, status: Array) -> list[Notice]:
    """Stops an append whose ids only happen to be known, as those of two COCO exports are."""
    if not (job.appends and job.followed and job.output):
        return []
    assert keys.previous_split is not None and keys.has_same_picture is not None
    is_replaced = (status == Status.KEPT) & (keys.previous_split >= 0) & ~keys.has_same_picture
    if not (count := int(np.count_nonzero(is_replaced))):
        return []
    if count <= _allowed(job.output.max_removed, job.followed.rows):
        message = f"{count:,} record(s) were replaced by another picture that has the same id."
        return [Notice("pictures_replaced", message)]
    column = job.recipe.source.id or next(iter(job.recipe.features.path_templates), "id")
    template = shlex.quote("new/" + (column if "{" in column else f"{{{column}}}"))
    remedy = "merge the two into a third folder" if job.transcodes else f"pass --id {template}"
    raise DataError(
        f"{count:,} of the {job.followed.rows:,} records in {job.followed.folder} would be "
        "replaced by other pictures that have the same ids. The dataset was left as it is. To keep "
        f"both, {remedy}. If they are meant to be replaced, pass --max-removed {count}."
    )


def _allowed(setting: str, rows: int) -> int:
    allowed = allowed_rows(setting or _USUAL_SHARE, rows, "--max-removed")
    return allowed if setting else max(_USUAL_ROWS, allowed)


def stop_if_too_many(job: Job, removed: Removed) -> None:
    output, followed = job.output, job.followed
    if not (output and followed) or output.is_first_pass:
        return
    # A dataset that came without its working folder is of another source if it shares no row.
    is_unrelated = output.overwrite and followed.run is None and removed.rows == followed.rows
    if (followed.is_replaced or is_unrelated) and not (output.max_removed or job.appends):
        return
    if removed.rows > _allowed(output.max_removed or ("0" if job.appends else ""), followed.rows):
        fate = "would be lost" if job.appends else "are gone from the source or would be left out"
        remedy = "Correct the rows or options that cause it" if job.appends else "Bring them back"
        places = (f"{count:,} {place}" for place, count in removed.places.items() if place)
        listed = some(places, 8)
        raise DataError(
            f"{removed.rows:,} of the {followed.rows:,} rows in {followed.folder} {fate}"
            f"{f': {listed}' if listed else ''}. The dataset was left as it is. {remedy} or, if "
            f"they are meant to go, pass --max-removed {removed.rows}."
        )
