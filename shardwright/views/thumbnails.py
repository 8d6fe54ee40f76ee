"""Small pictures of chosen samples, for a page."""

import base64
import collections
import contextlib
import io
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TypeVar

import numpy as np
from PIL import Image

from shardwright.auditing.measuring import picture_of, source_picture
from shardwright.containers.fields import Fields
from shardwright.dataset.stored import StoredDataset
from shardwright.encoding.rows import for_each_row
from shardwright.errors import BadRecord, Reject, ShardwrightError
from shardwright.features.base import LoadedRow
from shardwright.imaging import encode
from shardwright.imaging.geometry import Geometry
from shardwright.imaging.picture import Picture
from shardwright.job.model import Job

T = TypeVar("T")
Place = tuple[int, int]
_SIDE = 200


def as_data(image: Image.Image) -> str:
    image.save(buffer := io.BytesIO(), "JPEG", quality=75)
    return base64.b64encode(buffer.getvalue()).decode()


def drawn(picture: Picture, side: int = _SIDE) -> str:
    geometry = Geometry.plan(picture.size, picture.orientation, f"long:{side}", upscale=False)
    return as_data(Image.fromarray(encode.rgb_of(np.asarray(picture.render(geometry)))))


def of_samples(
    dataset: StoredDataset, places: Iterable[Place], draw: Callable[[Place, Picture], T]
) -> dict[Place, T]:
    """A place is the number of a shard and of a sample there. A damaged one is left out."""
    wanted, found = collections.defaultdict(set), {}
    for shard, sample in places:
        wanted[shard].add(sample)
    for number, samples in wanted.items():
        with contextlib.suppress(ShardwrightError):
            for at, fields in _samples_at(dataset, number, samples):
                with contextlib.suppress(BadRecord, Reject):
                    dataset.features.check_schema(fields)
                    found[number, at] = draw((number, at), picture_of(dataset.features, fields))
    return found


def _samples_at(
    dataset: StoredDataset, number: int, wanted: set[int]
) -> Iterator[tuple[int, Fields]]:
    stored = dataset.samples(dataset.shards[number], min(wanted), verify=False)
    numbered = enumerate(itertools.islice(stored, max(wanted) - min(wanted) + 1), min(wanted))
    return ((at, fields) for at, fields in numbered if at in wanted)


def of_rows(job: Job, wanted: Collection[int], draw: Callable[[int, Picture], T]) -> dict[int, T]:
    def small(job: Job, loaded: LoadedRow) -> tuple[int, T] | None:
        with contextlib.suppress(BadRecord, Reject):
            return loaded.row.index, draw(loaded.row.index, source_picture(job, loaded))
        return None

    rows = [row for row in job.open().rows if row.index in wanted] if wanted else []
    return dict(filter(None, for_each_row(job, rows, small, expect_failures=True)))
