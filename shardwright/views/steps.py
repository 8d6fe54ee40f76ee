"""Describes what each step makes of one row's picture."""

from collections.abc import Iterator

from shardwright import storage
from shardwright.encoding.load import load_row
from shardwright.errors import Reject
from shardwright.features.image import ImageFeature
from shardwright.features.protocols import Tiled
from shardwright.imaging.geometry import Geometry, size_of_region
from shardwright.job.model import Job
from shardwright.manifest.rows import Row
from shardwright.manifest.vocabulary import Vocabulary


def describe(job: Job, row: Row) -> str:
    """Empty for a job that only resizes."""
    features = job.recipe.features
    key = next(iter(features.having(Tiled)), "")
    image = features.having(ImageFeature).get(key)
    shaped = image and (image.window or image.crop or image.transform or image.channels == 1)
    if not (shaped or features.tiles) or row.problem or storage.is_url(row.path):
        return ""
    steps: list[str] = []
    try:
        steps.extend(_steps(job, row, key, image))
    except Reject as reject:
        steps.append(f"{reject.kind}: {reject.detail}")
    return " > ".join(steps)


def _steps(job: Job, row: Row, key: str, image: ImageFeature | None) -> Iterator[str]:
    features, loaded = job.recipe.features, load_row(job, row, Vocabulary())
    if loaded.problem:
        raise loaded.problem
    loaded.extent, region = features.having(Tiled)[key].extent(key, loaded)
    yield "{}x{}".format(*loaded.extent)
    if image and image.window:
        yield f"window {image.window}"
    if image and image.channels == 1:
        yield "grey"
    if image and image.crop:
        yield "crop {}x{} at {},{}".format(*size_of_region(region), *region[:2])
    if features.tiles:
        across, down = features.tiles.grid(size_of_region(region))
        loaded.tile = region = next(features.tiles.open(features, loaded, slice(1))).tile or region
        yield "{}x{} tiles of {}x{}".format(across, down, *size_of_region(region))
    size = size_of_region(region)
    if image and image.transform:
        loaded.steps = []
        image.encode(key, loaded, image.plan(key, loaded))
        ((name, size),) = loaded.steps
        yield "{} {}x{}".format(name, *size)
    if image and image.resize:
        yield "resize {}x{}".format(*Geometry.plan(size, 1, image.resize, image.upscale).canvas)
