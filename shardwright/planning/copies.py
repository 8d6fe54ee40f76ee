"""Acts on rows that are copies of each other: drops all but the best, or keeps them together."""

import msgspec
import numpy as np

from shardwright import storage
from shardwright.errors import DataError
from shardwright.job.model import Job
from shardwright.manifest.split_names import usual_order
from shardwright.notices import Notice
from shardwright.planning.keys import RowKeys
from shardwright.runtime.dtypes import Array
from shardwright.runtime.linking import groups_of

Copies = list[list[tuple[int, str]]]
"""Groups of rows by their index and id, each with its best first."""


def load(job: Job, rows: int) -> Copies:
    """Returns the copies that the first pass has found in a source that now has so many rows."""
    copies = msgspec.json.decode(storage.read(job.copies), type=Copies) if job.copies else []
    if any(index >= rows for group in copies for index, _ in group):
        raise DataError(f"{job.source.location} changed while the job ran. Run it again.")
    return copies


def spare_copies(copies: Copies, is_kept: Array) -> dict[int, str]:
    """Returns the index of each copy that is not its group's best, with the id of that best."""
    spare: dict[int, str] = {}
    for group in copies:
        kept = [(index, name) for index, name in group if is_kept[index]]
        spare |= {index: kept[0][1] for index, _ in kept[1:]}
    return spare


def clusters_among(rows: Array, copies: Copies, keys: RowKeys) -> list[list[int]]:
    """Returns the places among `rows` that must share a split: copies, and their groups."""
    at = np.flatnonzero(np.isin(rows, [index for group in copies for index, _ in group]))
    present = set(rows[at].tolist())
    groups = ([index for index, _ in group if index in present] for group in copies)
    linked = groups_of(
        (int(keys.group[group[0]]), int(keys.group[index]))
        for group in groups
        if len(group) > 1
        for index in group
    )
    cluster_of = {key: number for number, held in enumerate(linked) for key in held}
    clusters: list[list[int]] = [[] for _ in linked]
    group_keys = keys.group[rows]
    for place in np.flatnonzero(np.isin(group_keys, np.array([*cluster_of], np.uint64))).tolist():
        clusters[cluster_of[int(group_keys[place])]].append(place)
    return clusters


def shared_keys(clusters: list[list[int]], rows: Array, keys: RowKeys) -> Array:
    """Gives each cluster one member's group key. The least key would favour the first split."""
    shared = keys.group[rows]
    for cluster in clusters:
        shared[cluster] = shared[cluster[keys.order[rows[cluster]].argmin()]]
    return np.asarray(shared)


def bring_together(
    clusters: list[list[int]], assigned: Array, names: list[str], lacks_label: Array
) -> tuple[Array, list[Notice]]:
    """Moves each cluster that is still apart into its first split.

    Train comes first, since a picture that a model may have been trained on cannot test it.
    """
    assigned, moved, still_apart = assigned.copy(), 0, 0
    for cluster in map(np.array, clusters):
        for lacking in set(lacks_label[cluster].tolist()):
            alike = cluster[lacks_label[cluster] == lacking]
            first = min(set(assigned[alike].tolist()), key=lambda at: usual_order(names[at]))
            moved += sum(names[at] != names[first] for at in assigned[alike].tolist())
            assigned[alike] = first
        if len({names[at] for at in assigned[cluster].tolist()}) > 1:
            still_apart += 1
    warnings = []
    if moved:
        message = f"{moved:,} image(s) left the split that they had, to join their copies."
        warnings.append(Notice("copies_moved", message))
    if still_apart:
        message = (
            f"{still_apart:,} group(s) of copies still span splits, since an unlabelled row cannot "
            "join labelled ones. Leave one side out with --exclude."
        )
        warnings.append(Notice("copies_span_splits", message))
    return assigned, warnings
