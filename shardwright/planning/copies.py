"""Acts on rows that are copies of each other: drops all but the best, or keeps them together."""

from collections.abc import Sequence

import msgspec
import numpy as np

from shardwright import storage
from shardwright.errors import SourceChanged
from shardwright.job.model import Job
from shardwright.manifest.split_names import usual_order
from shardwright.notices import Notice
from shardwright.planning.history import PICTURE_KEYS
from shardwright.planning.keys import RowKeys
from shardwright.planning.known import Claim, Known
from shardwright.runtime.dtypes import Array
from shardwright.runtime.linking import groups_of

Copies = list[list[tuple[int, str]]]
"""Groups of rows by their index and id, each with its best first."""


def load(job: Job, rows: int) -> Copies:
    """Returns the copies that the first pass has found in a source that now has so many rows."""
    copies = msgspec.json.decode(storage.read(job.copies), type=Copies) if job.copies else []
    if any(index >= rows for group in copies for index, _ in group):
        raise SourceChanged(f"{job.source.location} changed while the job ran. Run it again.")
    return copies


def indices_of(copies: Copies) -> list[list[int]]:
    return [[index for index, _ in group] for group in copies]


def identical(rows: Array, identity: Array) -> list[list[int]]:
    """Returns the groups of `rows` that share a key of their pictures."""
    pairs: list[list[int]] = []
    for key in PICTURE_KEYS:
        with_key = rows[identity[key][rows] != 0]
        ordered = with_key[np.argsort(identity[key][with_key], kind="stable")]
        at = np.flatnonzero(np.diff(identity[key][ordered]) == 0)
        pairs += np.stack([ordered[at], ordered[at + 1]], axis=1).tolist()
    return groups_of(pairs)


def merged(groups: list[list[int]]) -> list[list[int]]:
    """Joins the groups that share a row."""
    return groups_of((group[0], index) for group in groups for index in group)


def spanning(keys: Array, splits: Array) -> Array:
    """Returns the keys that stand beside several splits."""
    order = np.lexsort((splits, keys))
    differs = (np.diff(keys[order]) == 0) & (np.diff(splits[order]) != 0)
    return np.asarray(keys[order][1:][differs])


def spare_copies(
    groups: list[list[int]], is_kept: Array, known: Known, named: Array | None
) -> dict[int, int]:
    """Returns each copy that is dropped, with the row that is kept in its place.

    A better copy takes over the claim of the known one that it replaces. Where the source has
    `named` the splits, only a copy in the known one's split can replace it.
    """
    spare: dict[int, int] = {}
    for group in groups:
        if not (kept := [index for index in group if is_kept[index]]):
            continue
        best, strongest = kept[0], max(group, key=lambda index: known.claim[index])
        if known.claim[strongest] > Claim.SAME_ID:
            if named is not None and is_kept[strongest]:
                best = next(index for index in kept if named[index] == named[strongest])
            if known.claim[best] <= Claim.SAME_ID:
                known.split[best], known.claim[best] = known.split[strongest], Claim.SAME_ROW
        spare |= {index: best for index in kept if index != best}
    return spare


def places_of(rows: Array, groups: list[list[int]]) -> list[list[int]]:
    """Returns the places among `rows` of each group that has several there."""
    at = np.flatnonzero(np.isin(rows, [index for group in groups for index in group]))
    place_of = dict(zip(rows[at].tolist(), at.tolist(), strict=True))
    present = ([place_of[index] for index in group if index in place_of] for group in groups)
    return [places for places in present if len(places) > 1]


def clusters_among(rows: Array, groups: list[list[int]], keys: RowKeys) -> list[list[int]]:
    """Returns the places among `rows` that must share a split: copies, and their groups."""
    group_keys = keys.group[rows]
    linked = merged([group_keys[places].tolist() for places in places_of(rows, groups)])
    cluster_of = {key: number for number, held in enumerate(linked) for key in held}
    clusters: list[list[int]] = [[] for _ in linked]
    for place in np.flatnonzero(np.isin(group_keys, np.array([*cluster_of], np.uint64))).tolist():
        clusters[cluster_of[int(group_keys[place])]].append(place)
    return clusters


def bring_together(
    clusters: list[list[int]], assigned: Array, names: Sequence[str], lacks_label: Array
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
