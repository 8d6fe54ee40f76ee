"""Turns a mask into run lengths or a polygon, from which `outlines` draws the same pixels."""

import numpy as np

from shardwright.runtime.dtypes import Array

_NEARBY_CORNERS = 2000


def coco_counts(mask: Array) -> str:
    """Returns the mask's runs, column by column, in the compressed form of pycocotools."""
    edges = np.flatnonzero(np.diff(mask.T.ravel(), prepend=False))
    counts = np.diff(edges, prepend=0, append=mask.size).tolist()
    text = bytearray()
    for at, count in enumerate(counts):
        # From the fourth count on, the change from two counts before is written.
        value, has_more = count - (counts[at - 2] if at > 2 else 0), True
        while has_more:
            group, value = value & 0x1F, value >> 5
            has_more = value != (-1 if group & 0x10 else 0)
            text.append(48 + group + (0x20 if has_more else 0))
    return text.decode()


def polygon(mask: Array) -> Array:
    """Returns the x and y of one closed path along the pixels' edges.

    Separate parts and holes are joined to it by lines that it follows there and back, and which
    so enclose nothing.
    """
    padded = np.pad(mask, 1)
    is_corner = padded[:-1, :-1] ^ padded[:-1, 1:] ^ padded[1:, :-1] ^ padded[1:, 1:]
    corners = np.argwhere(is_corner)[:, ::-1]
    # The corners in a row form pairs with an edge between them, and so do those in a column.
    pairs = np.lexsort(corners.T[::-1]).reshape(-1, 2)
    in_column = np.empty(len(corners), int)
    in_column[pairs] = pairs[:, ::-1]

    branches: dict[int, list[list[int]]] = {}
    is_done, partners = np.zeros(len(corners), bool), in_column.tolist()
    for start in range(0, len(corners), 2):
        if is_done[start]:
            continue
        ring = [start, start ^ 1]
        while (corner := partners[ring[-1]]) != start:
            ring += [corner, corner ^ 1]
        is_done[ring] = True
        first = max(0, start - _NEARBY_CORNERS)
        distances = np.abs(corners[first:start] - corners[start]).sum(axis=1)
        branches.setdefault(first + int(distances.argmin()) if start else -1, []).append(ring)

    path: list[int] = []
    waiting = [corner for ring in branches.pop(-1, []) for corner in reversed(ring)]
    while waiting:
        path.append(corner := waiting.pop())
        for ring in branches.pop(corner, []):
            waiting += [corner, ring[0], *reversed(ring)]
    return corners[path]
