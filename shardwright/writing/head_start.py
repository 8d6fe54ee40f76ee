"""Encodes the first images while Beam starts on one core, and keeps those that were tried."""

import contextlib
import dataclasses
import itertools
import sys
import threading
from collections.abc import Iterator

from shardwright.containers.fields import Fields, size_of
from shardwright.errors import ShardwrightError
from shardwright.features.base import LoadedRow
from shardwright.features.collection import Features
from shardwright.features.image import ImageFeature
from shardwright.manifest.rows import Row
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.planning.job import Job
from shardwright.runtime import parallel
from shardwright.writing.pool import for_each_row
from shardwright.writing.samples import EncodedRow, encode_row, lend

_MOST_BYTES = 16 << 20
_SWITCH_SECONDS = 1e-4  # An import never lets go of the GIL, which each image needs eight times.

wanted = False
"""Set by a process that runs one job and nothing else."""
_ready: dict[object, tuple[list[Fields], list[str], list[tuple[int, int, int]]]] = {}
_over = threading.Event()


def encode(job: Job, loaded: LoadedRow) -> EncodedRow:
    """`encode_row`, whose pictures are kept for the job."""
    encoded = encode_row(job, loaded)
    if encoded.samples and _is_possible(job):
        _ready[_key(loaded)] = encoded.samples, loaded.file_remarks, loaded.shapes
    return encoded


@contextlib.contextmanager
def under_way(job: Job, rows: list[Row]) -> Iterator[None]:
    features, spare = job.recipe.features, (job.workers or parallel.usable_cores()) - 1
    if not _is_possible(job):
        _ready.clear()
    elif spare and rows and not job.slow_files:
        images = Features({key: features[key] for key in features.from_files})
        own = dataclasses.replace(job, recipe=job.recipe.replace(features=images), workers=spare)
        threading.Thread(target=_work, args=(own, rows), daemon=True).start()
    try:
        yield
    finally:
        _over.set()


def give(job: Job, loaded: LoadedRow) -> bool:
    """Lends the row what was made of these very files. The first call ends the head start."""
    if not _over.is_set():
        _over.set()
    if found := _ready.pop(_key(loaded), None) if _ready else None:
        lend(job, loaded, *found)
    return bool(found)


def _is_possible(job: Job) -> bool:
    """There must be one picture, which follows from its file alone."""
    features = job.recipe.features
    whole = [key for key, image in features.having(ImageFeature).items() if not image.crop]
    is_plain = not (job.earlier or job.code or job.transcodes or features.tiling)
    return wanted and is_plain and len(whole) == 1 and whole == features.from_files


def _work(job: Job, rows: list[Row]) -> None:
    def size(job: Job, loaded: LoadedRow) -> int:
        is_needless = _over.is_set() or _key(loaded) in _ready
        return 0 if is_needless else sum(map(size_of, encode(job, loaded).samples))

    usual = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    with (
        contextlib.ExitStack() as stack,
        contextlib.suppress(ShardwrightError),
    ):  # The job will say.
        stack.callback(sys.setswitchinterval, usual)
        for held in itertools.accumulate(for_each_row(job, rows, Vocabulary(), size)):
            if held > _MOST_BYTES or _over.is_set():
                return


def _key(loaded: LoadedRow) -> object:
    return *loaded.paths.values(), *loaded.stamps
