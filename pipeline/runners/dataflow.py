"""Submits a job to Dataflow with our package, or joins the one that already writes its output."""

import contextlib
import os
import re
import sys
from typing import Any

import msgspec
from google.api_core import exceptions

from shardwright import storage
from shardwright.errors import Busy, ShardwrightError, StillRunning, StorageError
from shardwright.pipeline import worker_package
from shardwright.pipeline.runners import sizing
from shardwright.pipeline.runners.dataflow_service import FAULTS, Service, is_refusal, refusal
from shardwright.pipeline.runners.job_spec import JobSpec, NotRun, remove_folder
from shardwright.transforms import beam_private
from shardwright.workspace.settings import digest


class _Launch(msgspec.Struct):
    """Saved beside a job's temporary files, for a later command that finds the job running."""

    settings: str
    folder: str


def defaults(spec: JobSpec, scratch: str, shared: str, given: dict[str, Any]) -> dict[str, Any]:
    chosen: dict[str, Any] = {
        "job_name": _name(spec),
        "extra_packages": [
            *given.get("extra_packages", ()),
            worker_package.build(scratch, spec.packages),
        ],
        "staging_location": f"{shared}/staging",
    }
    if spec.workload:
        chosen |= sizing.options(spec.workload(), given)
    if "sdk_container_image" in given:
        chosen["sdk_location"] = "container"
    if os.environ.get("STORAGE_EMULATOR_HOST"):
        chosen["no_auth"] = True
    return chosen


def run(pipeline: Any, spec: JobSpec, shared: str, given: dict[str, Any]) -> str:
    """Gives the folder that holds the result: `shared`, or that of the job which it joined."""
    if given.get("dry_run") or "template_location" in given:
        pipeline.run()
        raise NotRun("The job was built and not submitted.")
    service = Service(pipeline.options, given["project"], given["region"])
    name = given.get("job_name", _name(spec))
    try:
        running = service.running(name)
    except ShardwrightError:
        remove_folder(shared)
        raise
    job = None if running else _submit(pipeline, shared)
    launches = f"{storage.absolute(given['temp_location'])}/shardwright-jobs"
    if job:
        print(f"Dataflow job: {service.url(job)}", file=sys.stderr)
        launch = msgspec.json.encode(_Launch(spec.settings or spec.run_id, shared))
        with contextlib.suppress(StorageError):  # Only joining it later depends on this.
            storage.write(f"{launches}/{job}.json", launch)
    else:
        job = running or service.running(name) or ""
        remove_folder(shared)
        shared = _join(spec, f"{launches}/{job}.json", service.url(job))
    try:
        failure = service.follow(job)
    except KeyboardInterrupt:
        again = " The same command waits for it again, if it has not ended." if spec.output else ""
        raise StillRunning(f"The job goes on. Cancel it at {service.url(job)}{again}") from None
    with contextlib.suppress(StorageError):
        storage.writable(launches).delete(f"{launches}/{job}.json")
    if failure:
        remove_folder(shared)
        raise failure
    return shared


def _name(spec: JobSpec) -> str:
    """Dataflow runs one job of a name at a time, so a conversion is named after its output."""
    folder = re.sub(r"[^a-z0-9]+", "-", spec.output.rpartition("/")[2].lower())[:24].strip("-")
    unique = digest(spec.output) if spec.output else spec.run_id
    return "-".join(filter(None, ("shardwright", spec.name, folder, unique[:12])))


def _submit(pipeline: Any, shared: str) -> str | None:
    """The job's id, or None if one of its name has just begun."""
    try:
        return str(pipeline.run().job_id())
    except (beam_private.job_exists_error(), exceptions.Conflict):
        return None
    except FAULTS as error:
        if is_refusal(error) or isinstance(error, exceptions.ClientError):  # Else a job may exist.
            remove_folder(shared)
        raise refusal(error) from error
    except OSError as error:
        raise StorageError(f"The job could not be staged: {error}") from error


def _join(spec: JobSpec, path: str, url: str) -> str:
    with contextlib.suppress(storage.Missing, msgspec.MsgspecError):
        launch = msgspec.json.decode(storage.read(path), type=_Launch)
        if launch.settings == spec.settings and launch.folder.startswith(
            path.rpartition("-jobs/")[0]
        ):
            print(f"This job is already running, so none was started: {url}", file=sys.stderr)
            return launch.folder
    raise Busy(
        f"A job for {spec.output or 'this --job_name'} is already running, and its source or "
        f"settings may differ from these. Wait for it, or cancel it at {url}"
    )
