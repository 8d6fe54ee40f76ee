"""The conversion: plan the shards, stream each one's pixels to its file, and commit."""

import dataclasses
import os
import uuid
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import msgspec

from shardwright import storage
from shardwright.checking.shards import Checker
from shardwright.dataset import metadata
from shardwright.errors import UsageError, brief
from shardwright.pipeline import startup
from shardwright.pipeline.runners import Runner, sizing
from shardwright.pipeline.runners.task import Task, remove_folder
from shardwright.planning.job import Job, Output
from shardwright.runtime import temporary
from shardwright.sources.table import Source
from shardwright.storage.archives import unpacking
from shardwright.writing import drafts, frames
from shardwright.writing.claim import refuse_other_settings
from shardwright.writing.joining import plan_here
from shardwright.writing.prepare import Prepared, make_job
from shardwright.writing.settings import Settings, digest
from shardwright.writing.summary import Summary, planned_summary
from shardwright.writing.swap import complete_swap
from shardwright.writing.whole_shards import has_small_files
from shardwright.writing.workspace import PARTS, Workspace

if TYPE_CHECKING:
    from apache_beam import Pipeline


def convert(
    source: object,
    output: Output,
    recipe: str | os.PathLike[str] | None,
    runner: Runner,
    **options: Any,
) -> Summary:
    output = dataclasses.replace(output, call=_digest_of_call(source, output, recipe, options))
    if summary := _complete_interrupted(Workspace(output)):
        return summary
    unpacking.folder = Workspace(output).work("unpacked")
    prepared = check_call(source, output, recipe, runner, **options)
    job, workspace = prepared.runnable_job(), Workspace(output)
    if job.recipe.shards.format == "parquet" and not job.code:
        startup.keep_pandas_out_of_pyarrow()
    if job.code and not (job.code.can_travel or runner.is_local):
        raise UsageError(
            "The transform cannot be pickled for other machines. "
            "Put it into a file, and give 'file.py:function'."
        )

    with workspace.locked():
        refuse_other_settings(job)
        workspace.store.require_features(workspace.work("scratch"))
        decoded = 0
        if job.recipe.source.duplicates != "keep":
            job, decoded = _find_copies(job, runner)
        summary = _run(job, runner, "Converting")
        frames.tidy(output.folder, runner.temp_location, job.source.location)
    summary.warnings[:] = map(brief, [*prepared.warnings, *summary.warnings])
    return msgspec.structs.replace(summary, decoded=max(decoded, summary.decoded))


def _run(job: Job, runner: Runner, verb: str) -> Summary:
    def build(pipeline: "Pipeline", scratch: str) -> object:
        from shardwright.transforms import EncodeShards, PlanShards, WriteDataset
        from shardwright.transforms.update import PlanUpdate

        folder, sent = scratch if runner.is_local else None, runner.for_workers(job, scratch)
        if job.is_spread:
            from shardwright.transforms.spread import ConvertLargeSource

            return pipeline | ConvertLargeSource(sent, folder)
        plan = PlanUpdate(sent, folder) if job.earlier else PlanShards(sent)
        return pipeline | plan | EncodeShards(sent) | WriteDataset(sent)

    workspace = Workspace.of(job)
    output, stamp = workspace.output, workspace.output.call.partition("/")[2]
    settings = [
        stamp,
        Settings.of(job),
        output.max_rejected,
        output.fresh,
        output.reuse_transformed,
        output.base,
        output.exclude,
        job.code and job.code.digest,
    ]
    unit = "tiles" if job.recipe.features.tiling else "rows"
    task = Task(
        "convert", job.token, verb, unit, bool(job.recipe.shards.batch),
        output.folder, digest(settings), workspace.work("")[:-1], job.from_web,
        job.in_processes and (job.is_spread or has_small_files(job)), lambda: sizing.of_job(job),
    )  # fmt: skip
    summary = runner.run(task, build, Summary)
    if job.is_spread:  # Only now is it sure that no runner repeats the last step.
        remove_folder(workspace.own(PARTS))
    return summary


def _find_copies(job: Job, runner: Runner) -> tuple[Job, int]:
    """Also gives how many rows that decoded."""
    from shardwright.pipeline import audit

    complete_swap(Workspace.of(drafts.draft_of(job)))
    summary = _run(drafts.draft_of(job), runner, "Drafting")
    found = audit.run(Checker(summary.output, None, runner.threads, uuid.uuid4().hex), runner)
    groups = (one.members for one in found.findings if one.kind in ("leak", "duplicate"))
    copies = [
        [(member.row, member.id) for member in group if member.row is not None] for group in groups
    ]
    return drafts.after_draft(job, copies), summary.decoded


def dry_run(
    source: object,
    output: Output,
    recipe: str | os.PathLike[str] | None,
    runner: Runner,
    **options: Any,
) -> Summary:
    with temporary.Folder() as folder:
        prepared = check_call(source, output, recipe, runner, spool=folder.path, **options)
        summary = planned_summary(prepared.job, plan_here(prepared.job))
    said = filter(None, [prepared.not_found, *prepared.warnings, *summary.warnings])
    summary.warnings[:] = map(brief, said)
    return summary


def check_call(
    source: object,
    output: Output,
    recipe: str | os.PathLike[str] | None,
    runner: Runner,
    *,
    spool: str | None = None,
    image_root: str | None = None,
    allow_pickle: bool = False,
    allow_private_hosts: bool = False,
    **options: object,
) -> Prepared:
    """Rows that are in memory are saved first. A dry run gives a `spool` for them."""
    others: list[str] = []
    if paths := _paths_in(source):
        location, *others = paths
    elif isinstance(source, Iterable):
        folder = spool or frames.folder_for(output.folder, runner.temp_location)
        location, has_files = frames.save(source, folder)
        if has_files and image_root:
            raise UsageError(
                "These rows hold images, so give their other paths whole, and no image_root."
            )
        if not (image_root or has_files or runner.is_dataflow):
            image_root = "."
    else:
        raise UsageError("The source is a path, a DataFrame or a list of dicts.")
    runner.require_reachable(output.folder, writes=True)
    runner.require_reachable(*filter(None, (output.base, output.exclude)))
    given = runner.reachable(
        Source(
            location,
            image_root,
            allow_pickle,
            allow_private_hosts,
            others=tuple(others),
            is_from_memory=not paths,
        )
    )
    prepared = make_job(given, recipe, options, output=output, workers=runner.threads)
    job = prepared.job
    # The user's code may not be importable elsewhere, and downloads need many streams.
    can_start = not (job.code or job.from_web) and runner.can_start_processes(
        job.recipe.features, output.folder
    )
    can_start &= not any(storage.at(one.folder).slow for one in job.earlier)
    return dataclasses.replace(prepared, job=dataclasses.replace(job, in_processes=can_start))


def _paths_in(source: object) -> list[str]:
    listed = source if isinstance(source, list | tuple) else [source]
    paths = [storage.absolute(one) for one in listed if isinstance(one, str | os.PathLike)]
    if len(paths) < len(listed):
        return []
    stranger = (
        next((p for p in paths if not metadata.is_dataset(p)), None) if listed is source else None
    )
    if stranger:
        raise UsageError(
            f"Several sources must be datasets, and {stranger} is none. Give other files as one "
            "pattern in quotes, and rows as dicts."
        )
    return paths


def _digest_of_call(source: object, output: Output, recipe: object, options: dict[str, Any]) -> str:
    """The command, a slash, and the stamp of the source if that is one file."""
    if not (paths := _paths_in(source)):
        return uuid.uuid4().hex
    location, options = paths[0], options | {"base": output.base, "others": paths[1:]}
    options["exclude"] = output.exclude and storage.at(output.exclude).stamp(output.exclude)
    given = sorted((key, str(value)) for key, value in options.items() if value)
    command = ascii([location, os.getcwd(), str(recipe), given, output.max_rejected, output.fresh])
    return f"{digest(command)[:16]}/{storage.at(location).stamp(location) or ''}"


def _complete_interrupted(workspace: Workspace) -> Summary | None:
    """Completes a swap that was cut off. If this same command began it, that is the whole job."""
    state = workspace.state()
    if not (state and state.swap):
        return None
    with workspace.locked():
        swap = complete_swap(workspace)
    if not (swap and swap.summary and swap.call.startswith(workspace.output.call)):
        return None
    swap.summary.warnings.append(
        "This completed an interrupted run, and read no source. If any has changed, run again."
    )
    return msgspec.structs.replace(swap.summary, output=workspace.folder)
