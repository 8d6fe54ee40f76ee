"""Runs a graph, here or on another runner, and brings its one result back."""

import contextlib
import dataclasses
import itertools
import os
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

import msgspec

from shardwright import storage
from shardwright.errors import Reject, ShardwrightError, StorageError, UsageError
from shardwright.job.model import Job
from shardwright.job.resources import Resources
from shardwright.notices import Notice
from shardwright.pipeline import startup
from shardwright.pipeline.runners import preflight
from shardwright.pipeline.runners.beam_args import ONLY_REMOTE, only_for_dataflow, parse_beam_args
from shardwright.pipeline.runners.job_spec import JobSpec, plain_errors, remove_folder
from shardwright.runtime import parallel, progress, temporary
from shardwright.sources.table import Source
from shardwright.storage import account, archives
from shardwright.storage.archives import unpacking
from shardwright.storage.base import disk_errors
from shardwright.storage.text import UTF8
from shardwright.web import hosts

T = TypeVar("T")

_MOST_STREAMS, _WAITING_STREAMS = 8, 16
_ROWS_EXAMINED = 200
_LOCAL_RUNNERS = ("", "direct", "directrunner", "fnapirunner")

if TYPE_CHECKING:
    from apache_beam import Pipeline


class Runner:
    def __init__(
        self,
        beam_args: Sequence[str],
        workers: int | None,
        *,
        show_progress: bool,
        command: str | None = None,
    ) -> None:
        if workers is not None and workers < 1:
            raise UsageError("--workers must be 1 or more.")
        self._args, self._show = list(beam_args), show_progress
        self._given = parse_beam_args(self._args, command) if beam_args else {}
        if self._given.get("direct_num_workers", 0) < 0:
            raise UsageError("--direct_num_workers cannot be negative. Did you mean --workers?")
        name = str(self._given.get("runner", "")).lower()
        self.is_local = name in _LOCAL_RUNNERS
        self.is_dataflow = name in ("dataflow", "dataflowrunner")
        self._is_dask = name in ("dask", "daskrunner")
        # Dataflow starts a process for each core. Elsewhere, None stands for all the cores.
        self.threads = workers or (2 if self.is_dataflow else None)
        option = min(ONLY_REMOTE.keys() & self._given.keys(), default=None)
        if option and self.is_local:
            raise UsageError(f"--{option} is for Dataflow. Did you mean {ONLY_REMOTE[option]}?")
        missing = [n for n in ("project", "region", "temp_location") if n not in self._given]
        if self.is_dataflow and missing:
            raise UsageError(f"DataflowRunner needs {', '.join('--' + name for name in missing)}.")
        places = ("temp_location", "staging_location")
        self.require_reachable(
            *(self._given[name] for name in places if name in self._given), writes=True
        )

    def __enter__(self) -> Self:
        """Our own requests are made as the account that Beam's are."""
        self._identity = account.impersonate
        account.impersonate = self._given.get("impersonate_service_account", self._identity)
        archives.forget()
        hosts.forget()
        unpacking.show_progress = self._show
        return self

    def __exit__(self, *_: object) -> None:
        account.impersonate = self._identity
        unpacking.finish()
        archives.read_names_as(UTF8)

    @property
    def temp_location(self) -> str | None:
        """A folder that the workers reach, if they run on other machines and one is given."""
        given = None if self.is_local else self._given.get("temp_location")
        return storage.absolute(given) if given else None

    def warnings(self) -> list[Notice]:
        """Returns what the user should know about Beam's options."""
        idle = only_for_dataflow(self._given) if self._given and self.is_local else ()
        return [
            Notice("option_unused", f"--{name} is for Dataflow, and does nothing here.")
            for name in idle
        ]

    def require_reachable(self, *paths: str, writes: bool = False) -> None:
        for path in paths if self.is_dataflow else ():
            preflight.require_reachable(path, self._given, writes=writes)

    def reachable(self, source: Source) -> Source:
        """Returns the source, marked so that each row's files are held to the same rule."""
        root = [storage.absolute(source.image_root)] if source.image_root else []
        self.require_reachable(source.location, *source.others, *root)
        return dataclasses.replace(source, is_remote=self.is_dataflow)

    def resources(self, given: Resources, scratch: str) -> Resources:
        """Returns the resources as this runner's workers need them. `build` gets `scratch`."""
        if self.is_local:
            with disk_errors(scratch):
                os.makedirs(scratch, exist_ok=True)
            return dataclasses.replace(given, spill_folder=scratch)
        # Workers act as their own account. Without a folder, each would unpack an archive anew.
        shared = f"{scratch}/unpacked" if self.is_dataflow else ""
        return dataclasses.replace(
            given, impersonate="", unpack_folder=given.unpack_folder or shared
        )

    def for_workers(self, job: Job, scratch: str) -> Job:
        """Returns the job as a graph should hold it. `scratch` is the folder that `build` gets."""
        job = dataclasses.replace(job, resources=self.resources(job.resources, scratch))
        if self.is_dataflow:
            self.require_reachable(*(in_cells := _buckets_of_first_rows(job)))
            output = job.output.folder if job.output else ""
            places = [job.source.location, job.root, output, *in_cells]
            if any(path.startswith("s3://") for path in places):
                from shardwright.storage import s3

                job = job.with_resources(variables=s3.profile_settings() | job.resources.variables)
        # On other runners `scratch` may lie in the dataset, where no source's address belongs.
        is_private = self.is_local or self.is_dataflow
        return job.with_resources(job_file=job.save(scratch)) if is_private else job

    def run(self, spec: JobSpec, build: Callable[["Pipeline", str], Any], result: type[T]) -> T:
        """`build` also gets a scratch folder that workers reach. It gives a collection of one."""
        startup.import_beam()
        import apache_beam as beam

        from shardwright.transforms import beam_private
        from shardwright.transforms.base import save_json

        with (
            temporary.Folder() as own,
            plain_errors(),
            beam_private.outside_ipython(),
        ):
            scratch = own.path
            folder = storage.absolute(self._shared_folder(spec) or scratch)
            shared = f"{folder}/shardwright-{spec.run_id}"
            runner, options = self._configure(spec, scratch, shared)
            try:
                pipeline = beam.Pipeline(runner, options)
            except ValueError as error:
                raise UsageError(f"Beam refused its options: {error}") from error
            beam_private.move_temporary_folder(pipeline, scratch)
            build(pipeline, shared) | "SaveResult" >> beam.Map(save_json, f"{shared}/result.json")
            show = self._show and self.is_local
            with progress.watching(spec.run_id, spec.verb, spec.unit, show=show):
                if self.is_dataflow:
                    from shardwright.pipeline.runners import dataflow

                    shared = dataflow.run(pipeline, spec, shared, self._given)
                else:
                    pipeline.run().wait_until_finish()
            if not storage.exists(path := f"{shared}/result.json"):
                raise ShardwrightError(
                    f"The job ended, but {path} is not there. Its workers cannot reach that "
                    "folder (see --temp_location), or another command that was waiting for the "
                    "same job has collected the result."
                )
            data = storage.read(path)
            remove_folder(shared)
            return msgspec.json.decode(data, type=result)

    def _shared_folder(self, spec: JobSpec) -> str | None:
        """Returns a folder that the workers reach, or None for one on this machine."""
        if self.is_local:
            return None
        if self.is_dataflow:
            if not self._given.get("dry_run"):
                preflight.for_dataflow(spec, self._given)
            return str(self._given["temp_location"])
        if folder := self._given.get("temp_location"):
            preflight.try_writing(storage.absolute(folder), spec.run_id)
            return str(folder)
        with contextlib.suppress(StorageError):  # A dataset may be read-only.
            if spec.working_folder:
                preflight.try_writing(spec.working_folder, spec.run_id)
                return spec.working_folder
        print("note: Workers on other machines need a --temp_location.", file=sys.stderr)
        return None

    def _configure(self, spec: JobSpec, scratch: str, shared: str) -> tuple[Any, Any]:
        from apache_beam.options.pipeline_options import PipelineOptions

        defaults: dict[str, Any] = {"save_main_session": False, "pipeline_type_check": False}
        runner: Any = None
        if self.is_local:
            from apache_beam.runners.portability.fn_api_runner import FnApiRunner

            # The name DirectRunner would first try to download Prism.
            runner = FnApiRunner()
            # Streams share one executor, so a few are enough to keep it busy.
            streams = min(self.threads or parallel.usable_cores(), _MOST_STREAMS)
            streams = _WAITING_STREAMS if spec.waits else streams
            defaults["direct_num_workers"] = 1 if spec.one_shard_at_a_time else streams
        elif self.is_dataflow:
            from shardwright.pipeline.runners import dataflow

            defaults |= dataflow.defaults(spec, scratch, shared, self._given)
        elif self._is_dask:
            from apache_beam.runners.dask.dask_runner import DaskRunner

            runner = DaskRunner()  # Beam does not know it by name.
        chosen = {
            k: v for k, v in defaults.items() if k not in self._given or k == "extra_packages"
        }
        return runner, PipelineOptions(self._args, **chosen)


def _buckets_of_first_rows(job: Job) -> list[str]:
    """Returns one file of each bucket that the cells of the first rows name."""
    found: dict[tuple[str, ...], str] = {}
    for row in itertools.islice(job.open().rows, _ROWS_EXAMINED):
        with contextlib.suppress(Reject):
            paths = () if row.problem else job.paths(row).values()
            found |= {tuple(path.split("/")[:3]): path for path in paths}
    return list(found.values())
