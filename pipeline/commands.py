"""The function of each command, which takes its arguments and returns the exit status."""

import sys
import time
from collections.abc import Iterable
from typing import Any

from shardwright import storage
from shardwright.dataset import metadata
from shardwright.dataset.stored import StoredDataset
from shardwright.errors import UsageError
from shardwright.features.boxes import BoxesFeature
from shardwright.pipeline.runners import Runner
from shardwright.recipe import loading
from shardwright.storage.text import UTF8, read_text
from shardwright.views import text


def convert(
    source: list[str],
    output: str,
    dry_run: bool,
    overwrite: bool,
    fresh: bool,
    append: bool,
    reuse_transformed: bool,
    json: bool,
    runner: Runner,
    max_rejected: str = "1%",
    max_removed: str = "",
    base: str = "",
    exclude: str = "",
    review: str = "",
    recipe: str | None = None,
    **options: Any,
) -> int:
    from shardwright.job.model import Output
    from shardwright.pipeline import convert as job
    from shardwright.views.dry_run import describe

    started = time.monotonic()
    given = source if len(source) > 1 else source[0]
    target = Output(
        storage.absolute(output),
        overwrite,
        max_rejected,
        fresh=fresh,
        reuse_transformed=reuse_transformed,
        base=base and storage.absolute(base),
        exclude=exclude and storage.absolute(exclude),
        review=review and storage.absolute(review),
        append=append,
        max_removed=max_removed,
    )
    if dry_run and not json:
        _print(describe(job.check_call(given, target, recipe, runner, **options)))
        return 0
    summary = (job.dry_run if dry_run else job.convert)(given, target, recipe, runner, **options)
    for warning in summary.warnings:
        print(f"warning: {text.printable(warning)}", file=sys.stderr)
    _show(summary, text.conversion(summary, output, time.monotonic() - started), json)
    return 0


def validate(target: str, json: bool, **options: Any) -> int:
    from shardwright.pipeline import validate as job

    if "image_root" in options and not (options["against_sources"] or "source" in options):
        print("warning: --image-root does nothing without --against-sources.", file=sys.stderr)
    report = job.validate(target, **options)
    _show(report, text.validation(report), json)
    return 0 if report.ok else 1


def audit(target: str, json: bool, strict: bool, **options: Any) -> int:
    from shardwright.pipeline import audit as job

    found = job.audit(target, **options)
    for warning in found.warnings:
        print(f"warning: {text.printable(warning)}", file=sys.stderr)
    _show(found, text.audit(found), json)
    return 1 if strict and found.findings else 0


def diff(old: str, new: str, json: bool) -> int:
    from shardwright.checking import comparing

    found = comparing.compare(*(StoredDataset.of(storage.absolute(one)) for one in (old, new)))
    _show(found, text.difference(found), json)
    return 0 if found.same else 1


def stats(source: str, json: bool, **options: Any) -> int:
    from shardwright.pipeline import stats as job

    found = job.stats(source, **options)
    _show(found, text.statistics(found), json)
    return 0


def inspect(target: str, json: bool) -> int:
    from shardwright.views import inspection

    found = inspection.inspect(StoredDataset.of(storage.absolute(target)))
    _show(found, inspection.describe(found), json)
    return 1 if found["problems"] else 0


def preview(
    target: str,
    output: str,
    grid: str,
    against_sources: bool,
    allow_pickle: bool,
    allow_private_hosts: bool,
    split: str | None = None,
    label_key: str | None = None,
    source: str | None = None,
    image_root: str | None = None,
    label: list[str] | None = None,
    ids: list[str] | None = None,
) -> int:
    from shardwright.checking import sources
    from shardwright.sources.table import Source
    from shardwright.views import preview as view
    from shardwright.views.own_files import own_file

    if not output.lower().endswith(".png"):
        raise UsageError(f"The preview is a PNG, so name it like {output}.png.")
    path = own_file(output, view.SIGNATURE, "preview")
    dataset = StoredDataset.of(storage.absolute(target), label_key)
    wanted = view.Wanted(label or (), ids or ())
    if against_sources or source:
        job = sources.job_of(
            dataset, Source(source or "", image_root, allow_pickle, allow_private_hosts)
        )
        sheet = view.beside_sources(dataset, job, split, grid, wanted)
    else:
        sheet = view.grid(dataset, split, grid, wanted)
    storage.write(path, view.to_png(sheet))
    _print([f"Wrote {output}"])
    return 0


def extract(
    target: str, folder: str, split: str | None = None, label_key: str | None = None
) -> int:
    from shardwright.views import extract as view

    dataset = StoredDataset.of(storage.absolute(target), label_key)
    count = view.extract(dataset, storage.absolute(folder), split)
    if dataset.features.having(BoxesFeature).keys() & set(dataset.features.outlined):
        print("warning: The objects' masks and keypoints are not extracted.", file=sys.stderr)
    _print([f"Extracted {text.counted(count, 'sample')} to {folder}, listed in {view.MANIFEST}"])
    return 0


def recipe(name: str | None = None) -> int:
    def written(name: str) -> str:
        return read_text(loading.locate(name), UTF8).rstrip()

    if name:
        _print([written(name)])
    else:
        summaries = ((n, written(n).partition("\n")[0].lstrip("# ")) for n in loading.packaged())
        _print(text.table(summaries))
    return 0


def _show(value: object, lines: Iterable[str], as_json: bool) -> None:
    _print([metadata.to_json(value).decode().rstrip()] if as_json else lines)


def _print(lines: Iterable[str]) -> None:
    for line in lines:
        print(line)
