"""Turns the views of a stream of images into embeddings, from the cache or else by the model."""

import contextlib
import sqlite3
from collections.abc import Iterable, Iterator

import numpy as np
import platformdirs
import xxhash

from shardwright.auditing.by_model import network, vectors
from shardwright.auditing.by_model.network import Model
from shardwright.auditing.by_model.views import View
from shardwright.auditing.measuring import Measured
from shardwright.errors import StorageError
from shardwright.runtime import parallel

_BATCH = 16


def embedded(model: Model | None, measured: Iterable[Measured]) -> Iterator[Measured]:
    if not model:
        yield from measured
        return
    for batch in parallel.chunked(measured, _BATCH):
        done = iter(_embed(model, [view for seen, _ in batch for view in seen.views]))
        for seen, hashed in batch:
            yield seen._replace(views=tuple(next(done) for _ in seen.views)), hashed


def _embed(model: Model, views: list[View]) -> list[View]:
    """The cache knows a view by its pixels, so a new name, label or container costs nothing."""
    keys = [xxhash.xxh3_128_digest(view.values.data) for view in views]
    with _cache(model) as cache:
        query = "SELECT key, vector FROM embeddings WHERE key = ?"
        known = dict(found for key in keys for found in cache.execute(query, [key]))
        new = {key: view.values for key, view in zip(keys, views, strict=True) if key not in known}
        for some_keys in parallel.chunked(new, _BATCH):
            made = network.embed(model, np.stack([new[key] for key in some_keys]))
            known.update(zip(some_keys, map(np.ndarray.tobytes, vectors.stored(made)), strict=True))
        rows = [(key, known[key]) for key in new]
        cache.executemany("INSERT OR IGNORE INTO embeddings VALUES (?, ?)", rows)
    return [
        View(view.box, np.frombuffer(known[key], vectors.STORED), key in new)
        for key, view in zip(keys, views, strict=True)
    ]


@contextlib.contextmanager
def _cache(model: Model) -> Iterator[sqlite3.Connection]:
    path = platformdirs.user_cache_path("shardwright") / f"embeddings-{model.revision}.sqlite"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(path, timeout=60)) as cache, cache:
            cache.execute("CREATE TABLE IF NOT EXISTS embeddings (key PRIMARY KEY, vector)")
            yield cache
    except (sqlite3.Error, OSError) as error:
        raise StorageError(
            f"The cache of embeddings, {path}, cannot be used ({error}). Delete it, or set "
            "XDG_CACHE_HOME to another folder."
        ) from None
