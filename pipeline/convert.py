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
from shardwright.dataset.stored import StoredDataset
from shardwright.errors import UsageError
from shardwright.job.model import Job, Output
from shardwright.job.summary import Summary
from shardwright.notices import Notice
from shardwright.output import strict
from shardwright.output.claim import refuse_other_settings
from shardwright.output.commit import NEEDS_SECOND_PASS
from shardwright.pipeline import startup
from shardwright.pipeline.runners import Runner, sizing
from shardwright.pipeline.runners.job_spec import JobSpec
from shardwright.preparing import first_pass, in_memory
from shardwright.preparing.dry_run import plan_here, planned_summary, stop_as_a_real_run_would
from shardwright.preparing.prepare import Prepared, make_job, text_encoding_of
from shardwright.runtime import temporary
from shardwright.sources.table import Source
from shardwright.storage import archives
from shardwright.storage.archives import unpacking
from shardwright.update import match, versions
from shardwright.workspace.folder import Workspace
from shardwright.workspace.settings import Settings, digest
from shardwright.workspace.swap import complete_swap

if TYPE_CHECKING:
    from apache_beam import PCollection, Pipeline


def convert(
    source: object,
    output: Output,
    recipe: str | os.PathLike[str] | None,
    runner: Runner,
    **options: Any,
) -> Summary:
    archives.read_names_as(text_encoding_of(recipe, options))  # The source may lie in a zip.
    output = dataclasses.replace(output, call=_digest_of_call(source, output, recipe, options))
    if summary := _complete_interrupted(Workspace(output)):
        return summary
    unpacking.folder = Workspace(output).work("unpacked")
    prepared = check_call(source, output, recipe, runner, **options)
    job, workspace = prepared.runnable_job(), Workspace(output)
    strict.require_none(output, prepared.warnings)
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
        if job.recipe.source.finds_near_copies:
            job, decoded = _find_copies(job, runner)
        summary = _run(job, runner, "Converting")
        if NEEDS_SECOND_PASS in summary.warning_codes:
            job, decoded = versions.with_uncommitted_run(job), summary.decoded
            summary = _run(job, runner, "Bringing copies together")
        in_memory.tidy(output.folder, runner.temp_location, job.source.location)
    summary = summary.with_warnings([*prepared.warnings, *summary.notices()])
    return msgspec.structs.replace(summary, decoded=max(decoded, summary.decoded))


def graph(pipeline: "Pipeline", job: Job) -> "PCollection[Summary]":
    """Builds the one graph that every conversion runs."""
    from shardwright.transforms import EncodeShards, PlanShards, WriteDataset
    from shardwright.transforms.match import MatchPrevious
    from shardwright.transforms.read import ReadRows

    blocks = pipeline | ReadRows(job)
    if match.is_needed(job):
        blocks |= MatchPrevious(job)
    shards = blocks | PlanShards(job)
    summary: PCollection[Summary] = shards | EncodeShards(job) | WriteDataset(job)
    return summary


def _run(job: Job, runner: Runner, verb: str) -> Summary:
    workspace = Workspace.of(job)
    output, etag = workspace.output, workspace.output.call.partition("/")[2]
    settings = [
        etag,
        Settings.of(job),
        output.max_rejected,
        output.fresh,
        output.reuse_transformed,
        output.base,
        output.exclude,
        output.review,
        output.max_removed,
        output.strict and output.allowed_warnings,
        job.vocabulary and job.vocabulary.numbers,
        job.code and job.code.digest,
    ]
    spec = JobSpec(
        name="convert",
        run_id=job.run_id,
        verb=verb,
        unit=job.recipe.features.units_name,
        one_shard_at_a_time=bool(job.recipe.shards.batch),
        output=output.folder,
        settings=digest(settings),
        working_folder=workspace.work("")[:-1],
        waits=job.resources.from_web,
        workload=lambda: sizing.of_job(job),
    )
    return runner.run(
        spec, lambda pipeline, scratch: graph(pipeline, runner.for_workers(job, scratch)), Summary
    )


def _find_copies(job: Job, runner: Runner) -> tuple[Job, int]:
    """Runs the first pass. Returns the job for the second, and how many rows were decoded."""
    from shardwright.pipeline import audit

    complete_swap(Workspace.of(first_pass.job_for(job)))
    summary = _run(first_pass.job_for(job), runner, "Looking for copies")
    found = audit.run(Checker.of(StoredDataset.of(summary.output), runner.threads), runner)
    groups = (one.members for one in found.findings if one.kind in ("leak", "duplicate"))
    copies = [
        [(member.row, member.id) for member in group if member.row is not None] for group in groups
    ]
    return first_pass.second_pass(job, copies), summary.decoded


def dry_run(
    source: object,
    output: Output,
    recipe: str | os.PathLike[str] | None,
    runner: Runner,
    **options: Any,
) -> Summary:
    with temporary.Folder() as folder:
        prepared = check_call(source, output, recipe, runner, spool=folder.path, **options)
        stop_as_a_real_run_would(prepared, planned := plan_here(prepared.job))
        summary = planned_summary(prepared.job, planned.plan)
    return summary.with_warnings([*prepared.warnings, *summary.notices()])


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
    """Returns the checked job. Rows in memory are saved first: for a dry run, into `spool`."""
    others: list[str] = []
    if paths := _paths_in(source):
        location, *others = paths
    elif isinstance(source, Iterable):
        folder = spool or in_memory.folder_for(output.folder, runner.temp_location)
        location, has_files = in_memory.save(source, folder)
        if has_files and image_root:
            raise UsageError(
                "These rows hold images in memory, so image_root cannot be used. Give any other "
                "files by their full paths."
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
    return dataclasses.replace(prepared, warnings=[*runner.warnings(), *prepared.warnings])


def _paths_in(source: object) -> list[str]:
    listed = source if isinstance(source, list | tuple) else [source]
    paths = [storage.absolute(one) for one in listed if isinstance(one, str | os.PathLike)]
    if len(paths) < len(listed):
        return []
    other = (
        next((p for p in paths if not metadata.is_dataset(p)), None) if listed is source else None
    )
    if other:
        raise UsageError(
            f"Several sources can be given only if all are datasets, and {other} is not a "
            "dataset. To read several tables, give one pattern in quotes. From Python, give each "
            "row as a dict."
        )
    return paths


def _digest_of_call(source: object, output: Output, recipe: object, options: dict[str, Any]) -> str:
    """Returns the command's digest, a slash, and the etag of the source if that is one file."""
    if not (paths := _paths_in(source)):
        return uuid.uuid4().hex
    location, options = paths[0], options | {"base": output.base, "others": paths[1:]}
    options |= {"append": output.append, "max_removed": output.max_removed}
    options["exclude"] = output.exclude and storage.at(output.exclude).etag(output.exclude)
    options["review"] = output.review and storage.at(output.review).etag(output.review)
    given = sorted((key, str(value)) for key, value in options.items() if value)
    command = ascii([location, os.getcwd(), str(recipe), given, output.max_rejected, output.fresh])
    return f"{digest(command)[:16]}/{storage.at(location).etag(location) or ''}"


def _complete_interrupted(workspace: Workspace) -> Summary | None:
    """Completes a swap that was cut off. If this same command began it, that is the whole job."""
    state = workspace.state()
    if not (state and state.swap):
        return None
    with workspace.locked():
        swap = complete_swap(workspace)
    if not (swap and swap.summary and swap.call.startswith(workspace.output.call)):
        return None
    message = (
        "This run only completed an interrupted one, and did not read the source. If the source "
        "has changed, run the command again."
    )
    summary = swap.summary.with_warnings([*swap.summary.notices(), Notice("resumed_swap", message)])
    return msgspec.structs.replace(summary, output=workspace.folder)
