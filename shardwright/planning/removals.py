"""Stops an update that would lose much of a dataset without being asked to."""

import collections
import posixpath
from collections.abc import Iterable

import msgspec
import numpy as np

from shardwright.errors import DataError, some
from shardwright.job.model import Job
from shardwright.planning.keys import RowKeys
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
    is_wanted = (status == Status.KEPT) | (status >= Status.LIMIT) | has_problem(keys, "filtered")
    if job.appends:  # The picture that such a row would replace may exist nowhere else.
        is_wanted &= status != Status.LEAK
    accounted = np.count_nonzero(is_wanted & (keys.previous_split >= 0))
    return Removed(max(0, job.followed.rows - int(accounted)), most_common(keys.vanished))


def stop_if_too_many(job: Job, removed: Removed) -> None:
    output, followed = job.output, job.followed
    if not (output and followed) or output.is_first_pass:
        return
    allowed = max(_USUAL_ROWS, allowed_rows(_USUAL_SHARE, followed.rows, "--max-removed"))
    # A dataset that came without its working folder is of another source if it shares no row.
    is_unrelated = output.overwrite and followed.run is None and removed.rows == followed.rows
    if output.max_removed:
        allowed = allowed_rows(output.max_removed, followed.rows, "--max-removed")
    elif job.appends:
        allowed = 0
    elif followed.is_replaced or is_unrelated:
        return
    if removed.rows > allowed:
        places = (f"{count:,} {place}" for place, count in removed.places.items() if place)
        listed = some(places, 8)
        raise DataError(
            f"{removed.rows:,} of the {followed.rows:,} rows in {followed.folder} are gone from "
            f"the source or would be rejected{f': {listed}' if listed else ''}. The dataset was "
            f"left as it is. Bring them back or, if they are meant to go, pass --max-removed "
            f"{removed.rows}."
        )
