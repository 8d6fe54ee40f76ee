"""Turns images into sharded TFRecords with Apache Beam, proves them sound, and reads them back.

The names in `__all__`, and those in `shardwright.transforms.__all__`, are public. The rest is not.
Each function imports what it needs, so that importing this loads neither Beam nor TensorFlow.
"""

import importlib
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Never

from shardwright.errors import DataError, ShardwrightError, Skip, StorageError, UsageError

if TYPE_CHECKING:
    from shardwright.auditing.report import Audit
    from shardwright.checking.comparing import Diff
    from shardwright.checking.report import Problem, Report
    from shardwright.job.summary import Summary
    from shardwright.readers.dataset import Dataset
    from shardwright.views.card import Card
    from shardwright.views.extract import Extraction

__all__ = [
    "Audit", "Card", "DataError", "Dataset", "Diff", "Extraction", "Problem", "Report",
    "ShardwrightError", "Skip", "StorageError", "Summary", "UsageError", "audit", "card", "collate",
    "convert", "diff", "extract", "mix", "open", "validate",
]  # fmt: skip

_Path = str | os.PathLike[str]
_LAZY = {
    "Dataset": "readers.dataset", "Problem": "checking.report", "Report": "checking.report",
    "Summary": "job.summary", "Diff": "checking.comparing", "Audit": "auditing.report",
    "Card": "views.card", "Extraction": "views.extract",
}  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'shardwright' has no attribute {name!r}")
    return getattr(importlib.import_module(f"shardwright.{_LAZY[name]}"), name)


def convert(
    source: Any,
    output: _Path,
    recipe: _Path | None = None,
    *,
    max_rejected: str | int = "1%",
    overwrite: bool = False,
    fresh: bool = False,
    append: bool = False,
    max_removed: str | int | None = None,
    reuse_transformed: bool = False,
    strict: bool = False,
    allow_warning: str | Sequence[str] = (),
    base: _Path | None = None,
    exclude: _Path | None = None,
    review: _Path | None = None,
    dry_run: bool = False,
    quiet: bool = True,
    workers: int | None = None,
    beam_args: Sequence[str] = (),
    image_root: _Path | None = None,
    allow_pickle: bool = False,
    allow_private_hosts: bool = False,
    allow_code: bool = False,
    layout: str | None = None,
    annotations: str | Sequence[str] | None = None,
    annotator: str | int | Sequence[str | int] | None = None,
    image: str | None = None,
    label: str | Sequence[str] | None = None,
    no_label: bool | None = None,
    caption: str | None = None,
    target: str | None = None,
    id: str | None = None,
    keep: str | Sequence[str] | None = None,
    columns: str | Sequence[str] | None = None,
    text_encoding: str | None = None,
    limit: int | None = None,
    range: str | None = None,
    max_file_mb: int | None = None,
    sha256: str | None = None,
    duplicates: str | None = None,
    max_per_label: int | None = None,
    labels: _Path | Sequence[str | int] | Mapping[str, int] | None = None,
    rename_label: str | Sequence[str] | Mapping[str, str] | None = None,
    label_encoding: str | None = None,
    multi_label: str | None = None,
    resize: str | None = None,
    upscale: bool | None = None,
    filter: str | None = None,
    resizer: str | None = None,
    encoding: str | None = None,
    quality: int | None = None,
    reencode: bool | None = None,
    keep_metadata: bool | None = None,
    min_side: int | None = None,
    max_aspect: float | None = None,
    max_pixels: int | None = None,
    channels: int | None = None,
    window: str | Sequence[float] | None = None,
    frames: str | None = None,
    crop: str | Sequence[str | float] | None = None,
    crop_margin: str | float | None = None,
    tile: int | None = None,
    tile_overlap: int | None = None,
    skip_empty_tiles: bool | None = None,
    transform: str | Callable[..., Any] | None = None,
    stats: _Path | None = None,
    mask: str | None = None,
    mask_threshold: int | str | None = None,
    colour_map: _Path | None = None,
    clip_boxes: bool | None = None,
    rle: str | None = None,
    box_format: str | None = None,
    split: str | Mapping[str, float] | None = None,
    folds: int | None = None,
    stratify: bool | None = None,
    group: str | None = None,
    split_column: str | None = None,
    format: str | None = None,
    records_per_shard: int | None = None,
    shards: int | Mapping[str, int] | None = None,
    batch: int | None = None,
    seed: int | None = None,
    no_shuffle: bool | None = None,
    name: str | None = None,
    compression: str | None = None,
    index: bool | None = None,
    **misspelt: Never,
) -> "Summary":
    """Converts a manifest, a folder, TFRecords, a DataFrame, or a list of dicts or of datasets.

    The keywords are the flags that `shardwright convert --help-all` explains, with underscores.
    `quiet=False` shows progress. `beam_args` is a list of Beam's flags.
    With `dry_run`, nothing is written, and the summary is that of the plan. It raises what a
    real run would, as far as the source and a sample of its images show.
    """
    given = dict(locals())
    from shardwright import storage
    from shardwright.job.model import Output
    from shardwright.pipeline import convert as job
    from shardwright.pipeline.runners import Runner
    from shardwright.recipe.option_table import RECIPE_OPTIONS

    options = {
        key: given[key]
        for key in (
            *RECIPE_OPTIONS,
            "image_root",
            "allow_pickle",
            "allow_private_hosts",
            "allow_code",
        )
    }
    destination = Output(
        storage.absolute(output),
        overwrite,
        str(max_rejected),
        fresh=fresh,
        reuse_transformed=reuse_transformed,
        base=storage.absolute(base) if base else "",
        exclude=storage.absolute(exclude) if exclude else "",
        review=storage.absolute(review) if review else "",
        append=append,
        max_removed="" if max_removed is None else str(max_removed),
        strict=strict,
        allowed_warnings=(allow_warning,) if isinstance(allow_warning, str) else (*allow_warning,),
    )
    run = job.dry_run if dry_run else job.convert
    with Runner(beam_args, workers, show_progress=not quiet) as runner:
        return run(source, destination, recipe, runner, **options, **misspelt)


def validate(
    target: _Path,
    *,
    label_key: str | None = None,
    strict: bool = False,
    against_sources: bool = False,
    source: str | None = None,
    image_root: str | None = None,
    allow_pickle: bool = False,
    allow_private_hosts: bool = False,
    report: _Path | None = None,
    quiet: bool = True,
    workers: int | None = None,
    beam_args: Sequence[str] = (),
) -> "Report":
    """Reads every record again. Damage is in the report, whose `ok` is then false."""
    from shardwright.pipeline import validate as job
    from shardwright.pipeline.runners import Runner

    with Runner(beam_args, workers, show_progress=not quiet) as runner:
        return job.validate(
            target, runner, label_key=label_key, strict=strict, against_sources=against_sources,
            source=source, image_root=image_root, allow_pickle=allow_pickle, report=report,
            allow_private_hosts=allow_private_hosts,
        )  # fmt: skip


def audit(
    target: _Path,
    *,
    csv: _Path | None = None,
    report: _Path | None = None,
    label_key: str | None = None,
    quiet: bool = True,
    workers: int | None = None,
    beam_args: Sequence[str] = (),
    **options: Any,
) -> "Audit":
    """Finds leaks, near copies and bad images in a dataset, anybody's TFRecords, or a source.

    `model=True`, or a model's name or folder, also finds wrong labels, outliers and shots of one
    scene. `embeddings`, `predictions` and `save_embeddings` are files. Other `options` are those
    of `convert` that say how a source is read and split.
    """
    from shardwright.pipeline import audit as job
    from shardwright.pipeline.runners import Runner

    with Runner(beam_args, workers, show_progress=not quiet) as runner:
        return job.audit(target, runner, csv=csv, report=report, label_key=label_key, **options)


def diff(old: _Path, new: _Path) -> "Diff":
    """Compares two datasets, or anybody's TFRecords, sample by sample. It decodes no image."""
    from shardwright import storage
    from shardwright.checking import comparing
    from shardwright.dataset.stored import StoredDataset

    return comparing.compare(*(StoredDataset.of(storage.absolute(one)) for one in (old, new)))


def extract(
    target: _Path,
    folder: _Path,
    *,
    layout: str = "manifest",
    split: str | Sequence[str] | None = None,
    label_key: str | None = None,
    quiet: bool = True,
) -> "Extraction":
    """Writes a dataset as files: `coco`, `yolo`, `voc`, `imagefolder`, or with a `manifest`.

    What the layout cannot hold is in the result's `warnings`, and is warned of before any work.
    """
    from shardwright import storage
    from shardwright.dataset.stored import StoredDataset
    from shardwright.views import extract as view

    def warn(messages: list[str]) -> None:
        for message in messages:
            warnings.warn(message, stacklevel=4)

    dataset, path = StoredDataset.of(storage.absolute(target), label_key), storage.absolute(folder)
    return view.extract(dataset, path, layout, split, show_progress=not quiet, on_warnings=warn)


def card(
    dataset: _Path,
    *,
    license: str | None = None,
    description: str | None = None,
    citation: _Path | None = None,
) -> "Card":
    """Writes README.md, croissant.json and a sheet of samples into a dataset's folder."""
    from shardwright import storage
    from shardwright.views import card as view

    return view.write(storage.absolute(dataset), license, description, citation)


def open(
    target: _Path | Sequence[_Path],
    *,
    label_key: str | None = None,
    cache_dir: _Path | None = None,
    cache_size: int | str | None = None,
) -> "Dataset":
    """Opens a dataset folder, or a file, folder or glob of anybody's TFRecords, or several.

    What is read from a bucket is kept in `cache_dir`, up to `cache_size`: bytes, or "20GB".
    """
    from shardwright import storage
    from shardwright.dataset import joining
    from shardwright.readers.dataset import Dataset
    from shardwright.readers.parts import Part

    if cache_size is not None and cache_dir is None:
        raise UsageError("cache_size needs a cache_dir.")
    targets = [target] if isinstance(target, str | os.PathLike) else target
    part = Part(joining.opened([storage.absolute(one) for one in targets], label_key))
    return Dataset(
        part.dataset, [part if cache_dir is None else part.with_cache(cache_dir, cache_size)]
    )


def mix(weighted: Iterable[tuple["Dataset | _Path", float]]) -> "Dataset":
    """Returns a dataset whose readers draw from these in the shares that their weights give.

    Labels are matched by name, and the first dataset's keep their numbers. An epoch has as many
    samples as all of them together. A small one is repeated evenly within it, and a large one is
    seen whole over several epochs.
    """
    from shardwright.readers.dataset import Dataset

    pairs = list(weighted)
    if not (pairs and all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs)):
        raise UsageError(
            "Give pairs of a dataset and its weight: mix([(real, 0.7), (drawn, 0.3)])."
        )
    return Dataset.mixed([(one if isinstance(one, Dataset) else open(one), w) for one, w in pairs])


def collate(samples: Sequence[Any]) -> Any:
    """A `collate_fn` for PyTorch. It stacks images, and leaves each sample's boxes in a list."""
    from shardwright.readers import batching

    return batching.collate(samples)
