"""Draws polygons and run lengths. COCO's come out as pycocotools gives them, pixel for pixel."""

import base64
import re
from collections.abc import Iterable

import msgspec
import numpy as np

from shardwright.errors import Reject
from shardwright.imaging import decode
from shardwright.imaging.geometry import Size
from shardwright.manifest.rows import Box, Outline
from shardwright.runtime.dtypes import Array

# COCO follows an edge on a grid this much finer, and looks where it crosses each pixel's centre.
_FINE = 5
_MOST_STEPS = 5_000_000


class _Runs(msgspec.Struct):
    size: tuple[int, int]
    counts: list[int] | str


def draw(box: Box, size: Size, fractions: bool) -> Array:
    """True where the object is."""
    mask = np.zeros(size[::-1], bool)
    try:
        for outline in box.outlines:
            for part in _parts(outline, size, size if fractions else (1, 1)):
                mask |= part
    except (ValueError, OverflowError, msgspec.MsgspecError) as error:
        detail = f"{box.place}: its outline cannot be drawn ({error}). Correct it."
        raise Reject("bad_outline", detail) from error
    return mask


def _parts(outline: Outline, size: Size, unit: Size) -> Iterable[Array]:
    if outline.kind == "coco":
        held = msgspec.json.decode(outline.data, type=list[list[float] | float] | _Runs)
        if isinstance(held, _Runs):
            return [_coco_runs(held, size)]
        polygons = held if all(isinstance(one, list) for one in held) else [held]
        return (_polygon(np.array(one, float).reshape(-1, 2) * unit, size) for one in polygons)
    if outline.kind in ("columns", "rows"):
        return [_starts_and_lengths(_integers(outline.data), size, outline.kind)]
    left, top, width, height = outline.window
    if width * height > 4 * size[0] * size[1]:
        raise ValueError("it is far larger than the image")
    if outline.kind == "cvat":
        patch = _alternating(_integers(outline.data), width * height).reshape(height, width)
    else:
        image = decode.open_image(base64.b64decode(outline.data), 4 * size[0] * size[1])
        with decode.decoding():
            patch = np.asarray(image.convert("L")) > 0
    mask, patch = np.zeros(size[::-1], bool), patch[max(0, -top) :, max(0, -left) :]
    window = mask[max(0, top) :, max(0, left) :][: patch.shape[0], : patch.shape[1]]
    window |= patch[: window.shape[0], : window.shape[1]]
    return [mask]


def _integers(text: bytes) -> Array:
    return np.array([int(word) for word in re.findall(rb"[^\s,\[\]]+", text)], np.int64)


def _alternating(counts: Array, pixels: int) -> Array:
    """Runs of background and object in turn."""
    if counts.min(initial=0) < 0 or sum(counts.tolist()) != pixels:
        raise ValueError(f"its runs do not add up to {pixels:,} pixels")
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts)


def _between(edges: Array, pixels: int) -> Array:
    """The object begins or ends at each of these sorted places."""
    return _alternating(np.diff(edges, prepend=0, append=pixels), pixels)


def _coco_runs(runs: _Runs, size: Size) -> Array:
    if runs.size != size[::-1]:
        raise ValueError("it is for {}x{}, and the image is {}x{}".format(*runs.size[::-1], *size))
    counts = _unpacked(runs.counts) if isinstance(runs.counts, str) else runs.counts
    return _alternating(np.array(counts, np.int64), size[0] * size[1]).reshape(size).T


def _unpacked(text: str) -> list[int]:
    """Five bits a character, and from the fourth count on the change from two counts before."""
    counts: list[int] = []
    value = bits = 0
    for character in text.encode("ascii"):
        group = character - 48
        value, bits = value | (group & 0x1F) << bits, bits + 5
        if bits > 60:
            raise ValueError("a run is too long")
        if not group & 0x20:
            value -= (1 << bits) if group & 0x10 else 0
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = bits = 0
    return counts


def _starts_and_lengths(numbers: Array, size: Size, order: str) -> Array:
    if len(numbers) % 2:
        raise ValueError("it is not pairs of a start and a length")
    starts, lengths = numbers.reshape(-1, 2).T
    edges, pixels = np.stack([starts - 1, starts - 1 + lengths], 1).ravel(), size[0] * size[1]
    if (np.diff(edges, prepend=0) < 0).any():
        raise ValueError("its starts must count from 1 and rise; relative starts are not supported")
    if edges.max(initial=0) > pixels:
        raise ValueError("it runs past the end of a {}x{} image".format(*size))
    flat = _between(edges, pixels)
    return flat.reshape(size).T if order == "columns" else flat.reshape(size[::-1])


def _polygon(points: Array, size: Size) -> Array:
    width, height = size
    if not (np.abs(points) < 1e8).all():
        raise ValueError("a corner lies far outside the image")
    xs, ys = _trace((points * _FINE + 0.5).astype(np.int64))
    moved = np.flatnonzero(np.diff(xs))
    crossed = np.where(xs[moved + 1] < xs[moved], xs[moved + 1], xs[moved + 1] - 1)
    columns, within = np.divmod(crossed, _FINE)
    rows = np.ceil(((np.minimum(ys[moved], ys[moved + 1]) + 0.5) / _FINE - 0.5).clip(0, height))
    at_centre = (within == _FINE // 2) & (columns >= 0) & (columns < width)
    edges = np.sort((columns * height + rows.astype(np.int64))[at_centre])
    return _between(edges, width * height).reshape(size).T


def _trace(corners: Array) -> tuple[Array, Array]:
    """Returns each point of the fine grid on the closed path, in order."""
    ends = np.roll(corners, -1, axis=0)
    sides = np.abs(ends - corners)
    edges, along = np.arange(len(corners)), (sides[:, 0] < sides[:, 1]).astype(int)
    steps = sides[edges, along]
    if steps.sum() > _MOST_STEPS:
        raise ValueError(f"it is over {_MOST_STEPS // _FINE:,} pixels long")
    # An edge is measured from its lower end, so that it rounds alike in either direction.
    backwards = corners[edges, along] > ends[edges, along]
    low, high = np.where(backwards[:, None], [ends, corners], [corners, ends])
    slopes = (high - low)[edges, 1 - along] / np.maximum(steps, 1)
    edge = np.repeat(edges, steps + 1)
    step = np.arange(len(edge)) - (np.cumsum(steps + 1) - steps - 1)[edge]
    step = np.where(backwards[edge], steps[edge] - step, step)
    long = low[edges, along][edge] + step
    short = (low[edges, 1 - along][edge] + slopes[edge] * step + 0.5).astype(np.int64)
    return np.where(along[edge], short, long), np.where(along[edge], long, short)
