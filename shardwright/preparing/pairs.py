"""Fits the two features of a pair to the source: its columns, its scale, and its depth."""

import collections
import contextlib
import dataclasses
import itertools
from collections.abc import Iterator

from shardwright.encoding.load import load_row
from shardwright.errors import Reject, UsageError, some
from shardwright.features.collection import Features
from shardwright.features.pair import Depth, PairFeature
from shardwright.imaging import buckets
from shardwright.imaging.geometry import Size, parse_resize, whole_scales
from shardwright.job.model import Job
from shardwright.manifest.columns import IMAGE_COLUMNS, Columns, fill
from shardwright.manifest.rows import Row
from shardwright.notices import Notice
from shardwright.recipe.model import Recipe
from shardwright.sources.reading import read_table

_ROWS_EXAMINED = 5
_OTHER_HALF = {"left": "right", "right": "left"}


def with_columns(recipe: Recipe, columns: Columns) -> Recipe:
    """Chooses the two columns. A source that has only one holds both pictures in each file."""
    if not recipe.features.pair:
        return recipe
    image, target = _pair_of(recipe)
    source = columns.choose(image.source, IMAGE_COLUMNS, "image", "--image")
    given = target.source or columns.inferred.get("target")
    half = target.half if given in (None, source) else None
    if given and given.lower() in _OTHER_HALF and not columns.has(given):
        half = "left" if given.lower() == "left" else "right"
    if given and not half:
        target = target.replace(source=columns.require(given, "--target"), half=None)
        return _with_pair(recipe, image.replace(source=source, half=None), target)
    half = half or "right"
    image = image.replace(source=source, half=_OTHER_HALF[half])
    return _with_pair(recipe, image, target.replace(source=source, half=half))


def fitted(job: Job, head: list[Row], *, is_target_given: bool) -> tuple[Job, list[Notice]]:
    """Returns the job with all that the target takes over from the image and the first rows."""
    features, warnings = job.recipe.features, list[Notice]()
    if not features.having(PairFeature):
        return job, []
    if len(features.having(PairFeature)) != 2 or features.pair != tuple(
        features.in_role("picture")
    ):
        raise UsageError('A recipe has two features of type "pair" or none, and no other picture.')
    image, target = _pair_of(job.recipe)
    target = target.replace(is_target=True, resize=image.resize, upscale=image.upscale)
    if not job.transcodes and (
        found := list(itertools.islice(_examined(job, head), _ROWS_EXAMINED))
    ):
        if image.half and not is_target_given:
            _require_squares(job, [size for size, _, _, _ in found])
        image, target = _as_found(image, target, found)
        warnings.append(Notice("pair_inferred", _understood(image, target)))
    image, target = _lossless_if_deep(image), _lossless_if_deep(target)
    if image.is_deep and image.transform:
        raise UsageError("--transform takes 8-bit pictures. --window brings these to 8 bits.")
    _require_whole_pixels(image, features)
    recipe = _with_pair(job.recipe, image, target)
    if _shares_targets(job, image, target):
        recipe = recipe.replace(splits=recipe.splits.replace(group=target.source))
        message = (
            "Several rows have the same target, so they are kept in one split. To group the rows "
            "in another way, pass --group."
        )
        warnings.append(Notice("grouped_by_target", message))
    return dataclasses.replace(job, recipe=recipe), warnings


def _pair_of(recipe: Recipe) -> tuple[PairFeature, PairFeature]:
    image, target, *_ = recipe.features.having(PairFeature).values()
    return image, target


def _with_pair(recipe: Recipe, *pair: PairFeature) -> Recipe:
    changed = dict(zip(recipe.features.pair or (), pair, strict=True))
    return recipe.replace(features=Features(recipe.features | changed))


def _examined(job: Job, head: list[Row]) -> Iterator[tuple[Size, Depth, Size, Depth]]:
    (key, image), (other, target) = job.recipe.features.having(PairFeature).items()
    for loaded in (load_row(job, row) for row in head):
        with contextlib.suppress(Reject):
            if not loaded.problem:
                yield *image.examine(key, loaded), *target.examine(other, loaded)


def _require_squares(job: Job, halves: list[Size]) -> None:
    if odd := [(width, height) for width, height in halves if width != height]:
        width, height = odd[0]
        raise UsageError(
            f"No targets were found in {job.source.location}. It has no second folder or column "
            "of pictures with matching names, and its files are not two squares side by side: "
            f"one is {2 * width}x{height}. Name the folder or column with --target, or pass "
            "--target right to use each file's right half. Pairs that lie in one folder need a "
            "table with the columns image and target."
        )


def _as_found(
    image: PairFeature, target: PairFeature, found: list[tuple[Size, Depth, Size, Depth]]
) -> tuple[PairFeature, PairFeature]:
    """Goes by most of the first rows. Any row that differs will be rejected."""
    of_rows = collections.Counter(filter(None, (whole_scales(one[0], one[2]) for one in found)))
    if not of_rows:
        raise UsageError(
            "The pictures of a pair must be of one size, or differ by a whole factor. The first "
            "image is {}x{} and its target {}x{}. If they are not pairs, leave out --recipe "
            "pairs, or pass --layout folders.".format(*found[0][0], *found[0][2])
        )
    pair = []
    for feature, depths in (
        (image, [one[1] for one in found]),
        (target, [one[3] for one in found]),
    ):
        feature = feature.replace(scales=of_rows.most_common(1)[0][0])
        if feature.dtype is None:
            dtype, bands = collections.Counter(depths).most_common(1)[0][0]
            feature = feature.replace(dtype=dtype)
            feature = (
                feature.replace(channels=bands, encoding="png") if feature.is_deep else feature
            )
        pair.append(feature)
    image, target = pair
    # Between a near and a far surface, or beside a hole, a mean of depths lies on nothing.
    if target.is_deep and not image.is_deep and target.channels == 1 and target.filter == "lanczos":
        target = target.replace(filter="nearest")
    return image, target


def _lossless_if_deep(feature: PairFeature) -> PairFeature:
    if not feature.is_deep:
        return feature
    return feature.replace(encoding="png" if feature.dtype == "uint16" else "tensor")


def _understood(image: PairFeature, target: PairFeature) -> str:
    if image.half:
        parts = [
            f"Each file's {image.half} half is the image, and its {target.half} half the target."
        ]
        parts.append(f"--target {image.half} turns that round.")
    else:
        size = "" if target.factor == 1 else f", which is {target.factor} times as large"
        parts = [f"The image is {image.source!r}, and the target {target.source!r}{size}."]
        parts.append("--image and --target choose.")
    if deep := [n for n, one in (("image", image), ("target", target)) if one.is_deep]:
        kept = target.dtype if target.is_deep else image.dtype
        parts.append(f"The {' and the '.join(deep)} stay{'s' * (len(deep) == 1)} {kept}.")
    return " ".join(parts)


def _require_whole_pixels(image: PairFeature, features: Features) -> None:
    """Where the target is the smaller picture, each size of the image must be whole in it too."""
    sizes = {}
    if image.resize:
        mode, width, height = parse_resize(image.resize)
        if mode == "buckets" and buckets.step_for(width) % image.scale:
            raise UsageError(
                f"The image is {image.scale} times as large as its target, and that does not "
                f"divide the buckets' step of {buckets.step_for(width)}. Choose another --resize, "
                f"such as short:{width - width % image.scale}."
            )
        sizes["--resize"] = [] if mode == "buckets" else [width, height]
    if features.tiles:
        sizes["--tile"], sizes["--tile-overlap"] = [features.tiles.size], [features.tiles.overlap]
    if odd := [flag for flag, own in sizes.items() if any(side % image.scale for side in own)]:
        raise UsageError(
            f"The image is {image.scale} times as large as its target, and sizes are those of the "
            f"image. So {some(odd)} must be in multiples of {image.scale}."
        )


def _shares_targets(job: Job, image: PairFeature, target: PairFeature) -> bool:
    """True if we make the splits of a source in which one target belongs to several images."""
    splits = job.recipe.splits
    may_share = job.layout in ("manifest", "pairs") and not target.half
    if not may_share or len(splits.shares) < 2 or splits.group or not target.source:
        return False
    owners: dict[int, int] = {}
    for row in read_table(job.layout, job.source, job.recipe).rows:
        with contextlib.suppress(Reject):
            name, own = (hash((row.folder, fill(one.source or "", row))) for one in (target, image))
            if fill(target.source, row) and owners.setdefault(name, own) != own:
                return True
    return False
