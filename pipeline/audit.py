"""The audit: hash each image, find the copies, and list what is wrong."""

import dataclasses
import os
from typing import TYPE_CHECKING, Any

from shardwright import storage
from shardwright.auditing.by_model import network, tables
from shardwright.auditing.by_model.judging import Evidence
from shardwright.auditing.report import Audit
from shardwright.checking.shards import Checker
from shardwright.dataset import metadata
from shardwright.dataset.stored import StoredDataset
from shardwright.errors import DataError, UsageError
from shardwright.job.model import Job
from shardwright.notices import Notice
from shardwright.pipeline.runners import Runner, sizing
from shardwright.pipeline.runners.job_spec import JobSpec
from shardwright.preparing.prepare import make_job
from shardwright.sources.records import stored_records
from shardwright.sources.table import Source
from shardwright.views import audit_page, audit_table, own_files

if TYPE_CHECKING:
    from apache_beam import Pipeline

_Path = str | os.PathLike[str]


def audit(
    target: _Path,
    runner: Runner,
    *,
    csv: _Path | None = None,
    report: _Path | None = None,
    label_key: str | None = None,
    model: _Path | bool | None = None,
    embeddings: _Path | None = None,
    predictions: _Path | None = None,
    save_embeddings: _Path | None = None,
    recipe: _Path | None = None,
    image_root: str | None = None,
    allow_pickle: bool = False,
    allow_private_hosts: bool = False,
    **options: Any,
) -> Audit:
    """Audits a dataset or a source. Given options, it reads records as `convert` would."""
    source = runner.reachable(
        Source(storage.absolute(target), image_root, allow_pickle, allow_private_hosts)
    )
    storage.require_known(source.location)
    table = csv and own_files.own_file(csv, audit_table.SIGNATURE, "audit's table")
    page = report and own_files.own_file(report, audit_page.SIGNATURE, "audit's report")
    subject: Checker | Job
    if not (
        recipe or any(value is not None for value in options.values())
    ) and stored_records.is_one_dataset(source):
        dataset, warnings = StoredDataset.of(source.location, label_key), []
        subject, features = Checker.of(dataset, runner.threads), dataset.features
    elif label_key:
        raise UsageError(
            "--label-key applies only to TFRecords that are audited without options of "
            "`convert`. Leave those options out or, for a folder or a table, pass --label."
        )
    else:
        prepared = make_job(source, recipe, options, workers=runner.threads, auditing=True)
        subject, warnings = prepared.runnable_job(), prepared.warnings
        features = subject.recipe.features
        if features.reads_videos and options.get("frames") != "first":
            message = (
                "Only the first frame of each file was audited. To cover every frame, audit the "
                "converted dataset."
            )
            warnings.append(Notice("first_frames_audited", message))
    if not features.in_role("picture"):
        raise DataError(f"{source.location} holds no image or array. See `shardwright inspect`.")
    found = run(subject, runner, _evidence(runner, model, embeddings, predictions, save_embeddings))
    if isinstance(subject, Job):
        subject.require_same_source()
    found.add_warnings([*runner.warnings(), *warnings])
    if table:
        storage.write(table, audit_table.render(found))
    if page:
        storage.write(page, audit_page.render(source.location, found, subject))
    return found


def _evidence(
    runner: Runner,
    model: _Path | bool | None,
    embeddings: _Path | None,
    predictions: _Path | None,
    save_embeddings: _Path | None,
) -> Evidence | None:
    """Checks the files first, since the model may have to be downloaded."""
    if model and embeddings:
        raise UsageError("Pass either --embeddings or --model, and not both.")
    if save_embeddings and not model:
        raise UsageError("--save-embeddings needs --model, which makes them.")
    own, predicted, saved = (
        storage.absolute(path) if path else ""
        for path in (embeddings, predictions, save_embeddings)
    )
    runner.require_reachable(*filter(None, (own, predicted, saved)))
    if saved:
        tables.require_replaceable(saved)
    evidence = Evidence(
        embeddings=tables.embeddings_at(own) if own else None,
        predictions=tables.NumberTable.at(predicted, "--predictions") if predicted else None,
        save_embeddings=saved,
    )
    if not model:
        return evidence if own or predicted else None
    found = network.find(network.DEFAULT if model is True else os.fspath(model))
    if found.is_local and runner.is_dataflow:
        raise UsageError(
            "Dataflow's workers cannot read a model's folder. Give its name on the hub."
        )
    return evidence._replace(model=found)


def run(subject: Checker | Job, runner: Runner, evidence: Evidence | None = None) -> Audit:
    def build(pipeline: "Pipeline", scratch: str) -> object:
        from shardwright.transforms.audit import AuditImages

        if isinstance(subject, Job):
            return pipeline | AuditImages(runner.for_workers(subject, scratch), scratch, evidence)
        resources = runner.resources(subject.resources, scratch)
        checker = dataclasses.replace(subject, resources=resources)
        return pipeline | AuditImages(checker, scratch, evidence)

    spec = JobSpec("audit", subject.run_id, "Auditing", "images")
    if evidence and evidence.model:
        spec = spec._replace(packages=network.PACKAGES)
    if isinstance(subject, Job):
        spec = spec._replace(
            waits=subject.resources.from_web, workload=lambda: sizing.of_job(subject)
        )
        return runner.run(spec, build, Audit)
    spec = spec._replace(workload=lambda: sizing.of_dataset(subject.dataset))
    if subject.dataset.metadata:
        folder = f"{subject.target}/{metadata.WORK_FOLDER}"
        spec = spec._replace(working_folder=folder, one_shard_at_a_time=bool(subject.dataset.batch))
    return runner.run(spec, build, Audit)
