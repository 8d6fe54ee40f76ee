"""An image's hash: the lowest terms of its DCT, a byte each.

Mirroring or turning an image only moves these terms and their signs, and cropping it mixes them
linearly. So one hash stands for all those copies. docs/audit.md has the method and its figures.
"""

import functools
import itertools

import numpy as np

from shardwright.runtime.dtypes import Array

TERMS = 18
_COMPARED, _SEARCHED = 16, 12
_EDGES = (-0.05, -0.025, 0, 0.025, 0.05)
"""How much more of a side the one image may show than the other."""


@functools.lru_cache(1024)
def _basis(terms: int, pixels: int = 64, start: float = 0, end: float = 1) -> Array:
    """Cosines over a part of an image's side, integrated over each pixel."""
    edges = np.clip((np.arange(pixels + 1) / pixels - start) / (end - start), 0, 1)
    order = np.arange(terms)[:, None]
    waves = np.sin(np.pi * order * edges) / np.maximum(order, 1) / np.pi * 2**0.5
    return np.diff(np.where(order, waves, edges), axis=1).astype(np.float32)


@functools.cache
def _weights(terms: int, power: float) -> Array:
    """A photo's terms fall with their frequency, which this evens out."""
    order = np.arange(terms)
    return np.asarray(np.hypot(order[:, None], order) ** power, np.float32)


@functools.cache
def _cropping(terms: int, start: float, end: float) -> Array:
    return np.asarray(_basis(terms, 64, start, end) @ np.linalg.pinv(_basis(TERMS)), np.float32)


def transform(grey: Array) -> Array:
    """The terms of grey pixels. The first is their mean, and the rest add up to their variance."""
    height, width = grey.shape
    return np.asarray(_basis(TERMS, height) @ grey @ _basis(TERMS, width).T)


def spread(terms: Array) -> float:
    """Returns the range from the darkest to the lightest part of the picture in the terms."""
    values = _basis(TERMS, TERMS).T @ terms @ _basis(TERMS, TERMS)
    return float(values.max() - values.min()) * TERMS**2


def of(terms: Array) -> bytes:
    weighted = terms * _weights(TERMS, 1)
    roots = np.sqrt(np.abs(weighted))
    scaled: Array = np.copysign(roots, weighted) * (127 / max(roots.max(), 1e-9))
    return np.rint(scaled).astype(np.int8).tobytes()


def terms_of(hashes: Array) -> Array:
    """Turns hashes, which are rows of bytes, into squares of terms."""
    roots = hashes.reshape(-1, TERMS, TERMS).astype(np.float32)
    return np.asarray(roots * np.abs(roots) / np.maximum(_weights(TERMS, 1), 1))


def turned(terms: Array, turn: int) -> Array:
    """Returns the terms after one of the eight mirrorings and quarter turns."""
    signs = (-1) ** np.arange(terms.shape[-1], dtype=np.int8)
    terms = terms.swapaxes(-1, -2) if turn & 4 else terms
    terms = terms * signs[:, None] if turn & 2 else terms
    return terms * signs if turn & 1 else terms


def cropped(terms: Array, margin: float) -> Array:
    crop = _cropping(_COMPARED, margin, 1 - margin)
    return np.asarray(crop @ terms @ crop.T)


def coarse(terms: Array) -> Array:
    """A unit vector that a crop moves little, for finding what is worth comparing."""
    return _unit(terms, 8, 1, 0.5)


def fine(terms: Array) -> Array:
    """A unit vector in which no few strong terms, such as those of a round flower, rule."""
    return _unit(terms, _COMPARED, 1.3, 0.3)


def detail(terms: Array) -> Array:
    """About how many places, or terms if fewer, carry the picture. A photo has some 50."""
    flat, waves = _unit(terms, _COMPARED, 1.3, 1), _basis(_COMPARED, _COMPARED)
    places = (waves.T @ flat.reshape(-1, _COMPARED, _COMPARED) @ waves).reshape(flat.shape)
    shares = [np.square(held) for held in (flat, places)]
    return np.asarray(
        np.minimum(*(s.sum(axis=1) ** 2 / np.maximum(_dot(s, s), 1e-20) for s in shares))
    )


def _unit(terms: Array, count: int, weight: float, power: float) -> Array:
    flat = (terms[..., :count, :count] * _weights(count, weight)).reshape(
        *terms.shape[:-2], count**2
    )
    if power != 1:
        flat = np.copysign(np.abs(flat) ** np.float32(power), flat)
    return np.asarray(flat / np.sqrt(np.maximum(_dot(flat, flat), 1e-12))[..., None])


def _dot(one: Array, other: Array) -> Array:
    return np.asarray(np.einsum("...i,...i->...", one, other))


@functools.cache
def _crops() -> list[Array]:
    """Returns, for each of two images, the crop that goes with each pair of `_EDGES`."""
    edges = list(itertools.product(_EDGES, repeat=2))
    return [
        np.array([_cropping(_COMPARED, max(0, side * a), 1 - max(0, side * b)) for a, b in edges])
        for side in (1, -1)
    ]


def similarity(one: Array, other: Array) -> Array:
    """Returns how alike pairs of terms are, up to 1, at the crop where they agree best."""
    sides, count = list(zip((one, other), _crops(), strict=True)), len(_EDGES) ** 2
    down = across = np.full(len(one), count // 2)
    for step in range(3):  # Each axis in turn, at the best crop of the other, on fewer terms.
        tried = []
        for terms, crops in sides:
            held, fixed = (terms.swapaxes(1, 2), down) if step % 2 else (terms, across)
            half = held @ crops[fixed, :_SEARCHED].swapaxes(1, 2)
            each = (crops[:, :_SEARCHED].reshape(-1, TERMS) @ half).reshape(len(one), count, -1)
            tried.append(each * _weights(_SEARCHED, 1.3).ravel())
        best = (
            _dot(*tried) / np.sqrt(_dot(tried[0], tried[0])) / np.sqrt(_dot(tried[1], tried[1]))
        ).argmax(axis=1)
        down, across = (down, best) if step % 2 else (best, across)
    return _dot(
        *(fine(crops[down] @ terms @ crops[across].swapaxes(1, 2)) for terms, crops in sides)
    )
