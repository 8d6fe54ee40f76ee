"""Counts each row's tiles from its file's header, and cuts the row into runs of them.

A count only sizes the shards. The last run has no end, so a wrong count loses no tile.
"""

import array
from collections.abc import Iterable, Iterator

import msgspec
import numpy as np

from shardwright import storage
from shardwright.errors import Reject
from shardwright.features.base import LoadedRow
from shardwright.features.image import ImageFeature
from shardwright.imaging import headers, rasters
from shardwright.imaging.geometry import size_of_region
from shardwright.imaging.rasters import Raster
from shardwright.manifest.columns import fill
from shardwright.manifest.rows import Row
from shardwright.planning.earlier import KnownRow
from shardwright.planning.job import Job
from shardwright.runtime import limits, parallel
from shardwright.runtime.dtypes import Array


class Tiler:
    def __init__(self, job: Job) -> None:
        self._job, self._numbers = job, array.array("q")

    def noting(self, rows: Iterable[Row]) -> Iterator[Row]:
        each = parallel.fetch if self._job.slow_files else map
        for row, counted in each(lambda row: (row, count(self._job, row)), rows):
            self._numbers.extend((row.index, *counted))
            yield row

    def finish(self) -> None:
        numbers = np.frombuffer(self._numbers, np.int64).reshape(-1, 3)
        self.counts: Array
        _, self.counts, self._runs = numbers[numbers[:, 0].argsort()].T

    def cut(self, row: Row, room: Iterable[int]) -> Iterator[tuple[int, Row]]:
        """`room` has how many tiles fit each shard in turn. Each run comes with its turn."""
        total, run, start = int(self.counts[row.index]), int(self._runs[row.index]), 0
        for shard, free in enumerate(room):
            last = min(total, start + free)
            while start < last:
                end = min(last, (start // run + 1) * run)
                one = msgspec.structs.replace(
                    row, first_tile=start, end_tile=end if end < total else None
                )
                if isinstance(one, KnownRow):
                    span = (one.first_tile, one.end_tile)
                    one.copy, one.runs = (
                        next(
                            (
                                e
                                for e in (one.copy, *one.runs)
                                if e and (e.verdict or e.tiles == span)
                            ),
                            None,
                        ),
                        [],
                    )
                yield shard, one
                start = end
            if start == total:
                return


def count(job: Job, row: Row) -> tuple[int, int]:
    """Its tiles, and how many of them are worked on together."""
    features = job.recipe.features
    assert features.tiling
    key, tiles = features.in_role("picture")[0], features.tiling[1]
    try:
        paths = {} if row.problem else job.paths(row)
        name = fill(features[key].templates()[0], row)
        if name not in paths or storage.is_url(paths[name]):
            return 1, 1
        large = [Raster.open(path) for path in paths.values()]
        own = large[list(paths).index(name)]
        if not (size := own.size if own else headers.size_of(paths[name])):
            return 1, 1
        if isinstance(image := features[key], ImageFeature) and image.crop:
            size = size_of_region(image.region_in(size, 1, LoadedRow(row)))
    except (Reject, storage.Missing, storage.MissingOrDenied):  # The row's own worker will say.
        return 1, 1
    across, down = tiles.grid(size)
    if across * down > limits.TILES:
        return 1, 1
    if features.outlined or not all(large):
        return across * down, across * down
    few = max(1, rasters.SMALL_PIXELS // tiles.size**2)
    # A strip is as wide as the image, so a run takes whole rows of tiles.
    return across * down, few if all(one and one.is_tiled for one in large) else across * max(
        1, few // across
    )
