"""A row's status, which says that it is kept or why it is left out."""

import enum

import numpy as np

from shardwright.errors import Filtered, ListKind, Reject
from shardwright.manifest.rows import IssueCounts, Row
from shardwright.planning.keys import RowKeys
from shardwright.recipe.model import Recipe
from shardwright.runtime.dtypes import Array


class Status(enum.IntEnum):
    """Past the first two, a name in lower case is the reason that the lists of rows give."""

    KEPT = 0
    OWN_PROBLEM = 1
    UNKNOWN_LABEL = 2
    MISSING_LABEL = 3
    MISSING_SPLIT = 4
    LIMIT = 5
    EXCLUDED = 6
    DUPLICATE = 7
    MAX_PER_LABEL = 8
    LEAK = 9

    @property
    def kind(self) -> ListKind:
        return "filtered" if self >= Status.LIMIT else "rejected"

    @property
    def reason(self) -> str:
        return self.name.lower()


def initial_status(keys: RowKeys, unknown_labels: set[str], *, by_shares: bool) -> Array:
    """Returns each row's status before any selection. The first fault that a row has counts."""
    is_valid = keys.problem == 0
    is_carried = keys.is_carried if keys.is_carried is not None else np.zeros(len(keys), bool)
    all_splits = keys.splits_of(is_valid & ~is_carried)
    labelled = keys.splits_of(is_valid & ~keys.lacks_label)
    if "train" in keys.splits_of(is_carried & ~keys.lacks_label):
        labelled.add("")  # That is where appended rows go if nothing names their split.
    is_known = np.array([unknown_labels.isdisjoint(names) for names in keys.label_sets])
    is_labelled = np.array([name in labelled for name in keys.split_names])
    is_unnamed = np.array([not name and len(all_splits) > 1 for name in keys.split_names])
    status = np.zeros(len(keys), np.int8)
    if not by_shares:
        status[is_unnamed[keys.split]] = Status.MISSING_SPLIT
    status[keys.lacks_label & is_labelled[keys.split]] = Status.MISSING_LABEL
    status[is_carried] = Status.KEPT
    status[~is_known[keys.labels]] = Status.UNKNOWN_LABEL
    status[~is_valid] = Status.OWN_PROBLEM
    return status


def has_problem(keys: RowKeys, kind: ListKind) -> Array:
    """Marks the rows that came from the source with a problem of this kind."""
    of_kind = np.array([bool(problem and problem[0] == kind) for problem in keys.problems])
    return np.asarray(of_kind[keys.problem])


def count_issues(keys: RowKeys, status: Array) -> IssueCounts:
    counts = IssueCounts()
    own = np.bincount(keys.problem[status == Status.OWN_PROBLEM], minlength=len(keys.problems))
    for problem, count in zip(keys.problems, own.tolist(), strict=True):
        if problem and count:
            counts.add(*problem, count)
    for one in Status:
        if one > Status.OWN_PROBLEM and (count := np.count_nonzero(status == one)):
            counts.add(one.kind, one.reason, int(count))
    return counts


def first_rejected(keys: RowKeys, status: Array) -> int | None:
    is_rejected = (status > Status.OWN_PROBLEM) & (status < Status.LIMIT)
    is_rejected |= (status == Status.OWN_PROBLEM) & has_problem(keys, "rejected")
    return int(is_rejected.argmax()) if is_rejected.any() else None


def explain(
    row: Row, status: Status, recipe: Recipe, unknown_labels: set[str], original: str
) -> Reject:
    """Returns why a row is left out. `original` names what a duplicate or a leak copies."""
    match status:
        case Status.UNKNOWN_LABEL:
            unknown = next(name for name in row.labels if name in unknown_labels)
            detail = f"{unknown!r} is not in --labels. Add it there."
        case Status.MISSING_LABEL:
            detail = "The label is empty in a labelled split. Fill it in."
        case Status.MISSING_SPLIT:
            detail = "The split is empty, unlike other rows'. Fill it in."
        case Status.LIMIT:
            detail = f"Past the limit of {recipe.source.limit} rows."
        case Status.EXCLUDED:
            detail = "It is listed in --exclude."
        case Status.DUPLICATE:
            detail = f"It is a copy of {original}."
        case Status.MAX_PER_LABEL:
            detail = f"Its class has {recipe.source.max_per_label:,} rows already."
        case Status.LEAK:
            detail = (
                f"It is a copy of {original}. Move it there or remove it. To keep it in this "
                "split anyway, pass --duplicates keep."
            )
        case _:
            assert row.problem
            return row.problem
    return (Filtered if status.kind == "filtered" else Reject)(status.reason, detail)
