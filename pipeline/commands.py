"""The function of each command, which takes its arguments and returns its outcome."""

import time
from collections.abc import Sequence
from typing import Any

import msgspec

from shardwright import storage
from shardwright.dataset.stored import StoredDataset
from shardwright.errors import DataError, UsageError, some
from shardwright.pipeline.outcome import Outcome, warn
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
    strict: bool = False,
    allow_warning: Sequence[str] = (),
    max_removed: str = "",
    base: str = "",
    exclude: str = "",
    review: str = "",
    recipe: str | None = None,
    **options: Any,
) -> Outcome:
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
        strict=strict,
        allowed_warnings=tuple(allow_warning),
    )
    if dry_run and not json:
        for line in describe(job.check_call(given, target, recipe, runner, **options)):
            print(line)  # What was understood is worth seeing even if the dry run then fails.
        return Outcome()
    summary = (job.dry_run if dry_run else job.convert)(given, target, recipe, runner, **options)
    warn(summary.warnings)
    return Outcome(summary, text.conversion(summary, output, time.monotonic() - started))


def validate(target: str, **options: Any) -> Outcome:
    from shardwright.pipeline import validate as job

    report = job.validate(target, **options)
    value = msgspec.to_builtins(report) | {"warning_codes": [one.kind for one in report.warnings]}
    kinds = some(dict.fromkeys(problem.kind for problem in report.problems))
    error = None if report.ok else DataError(f"{target} is not valid: {kinds}.")
    return Outcome(value, text.validation(report), error)


def audit(target: str, strict: bool, **options: Any) -> Outcome:
    from shardwright.pipeline import audit as job

    found = job.audit(target, **options)
    warn(found.warnings)
    error = DataError(f"The audit of {target} has {text.counted(len(found.findings), 'finding')}.")
    return Outcome(found, text.audit(found), error if strict and found.findings else None)


def diff(old: str, new: str) -> Outcome:
    from shardwright.checking import comparing

    found = comparing.compare(*(StoredDataset.of(storage.absolute(one)) for one in (old, new)))
    error = None if found.same else DataError(f"{old} and {new} differ.")
    return Outcome(found, text.difference(found), error)


def stats(source: str, **options: Any) -> Outcome:
    from shardwright.pipeline import stats as job

    found = job.stats(source, **options)
    warn(found.warnings)
    return Outcome(found, text.statistics(found))


def inspect(target: str) -> Outcome:
    from shardwright.views import inspection

    found = inspection.inspect(StoredDataset.of(storage.absolute(target)))
    error = DataError(f"{target} is damaged.") if found["problems"] else None
    return Outcome(found, inspection.describe(found), error)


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
) -> Outcome:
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
    return Outcome({"output": path}, [f"Wrote {output}"])


def extract(
    target: str,
    folder: str,
    layout: str,
    quiet: bool,
    split: str | None = None,
    label_key: str | None = None,
) -> Outcome:
    from shardwright.views import extract as view

    dataset = StoredDataset.of(storage.absolute(target), label_key)
    done = view.extract(
        dataset, storage.absolute(folder), layout, split, show_progress=not quiet, on_warnings=warn
    )
    return Outcome(done, text.extraction(done, folder))


def card(
    dataset: str,
    license: str | None = None,
    description: str | None = None,
    citation: str | None = None,
) -> Outcome:
    from shardwright.views import card as view

    done = view.write(storage.absolute(dataset), license, description, citation)
    warn(done.warnings)
    return Outcome(done, [f"Wrote {', '.join(done.files)} in {text.printable(dataset)}"])


def recipe(name: str | None = None) -> Outcome:
    def written(name: str) -> str:
        return read_text(loading.locate(name), UTF8).rstrip()

    if name:
        return Outcome({"name": name, "toml": written(name)}, [written(name)])
    summaries = {n: written(n).partition("\n")[0].lstrip("# ") for n in loading.packaged()}
    return Outcome({"recipes": summaries}, text.table(summaries.items()))
