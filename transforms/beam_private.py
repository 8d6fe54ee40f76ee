"""Every use of Beam's private API. Each has a test, to be run before Beam's bound is raised."""

import argparse
import contextlib
import contextvars
import functools
import os
import shutil
from collections.abc import Callable, Iterator
from typing import IO, Any

from apache_beam import pipeline
from apache_beam.io.tfrecordio import WriteToTFRecord
from apache_beam.options import pipeline_options
from apache_beam.utils import interactive_utils, thread_pool_executor

_is_ours = contextvars.ContextVar("is_ours", default=False)


def record_writer(transform: WriteToTFRecord) -> Callable[[IO[bytes], bytes], None]:
    """Returns the function with which the transform's sink frames one record into a file."""
    write: Callable[[IO[bytes], bytes], None] = transform._sink.write_record
    return write


def options_parser(*only: type[pipeline_options.PipelineOptions]) -> argparse.ArgumentParser:
    """Returns a parser of Beam's options, whose result holds just those that were given."""
    parser = pipeline_options._BeamArgumentParser(
        allow_abbrev=False, exit_on_error=False, conflict_handler="resolve"
    )
    classes = only or pipeline_options.PipelineOptions.__subclasses__()
    for options in {str(c): c for c in classes}.values():
        options._add_argparse_args(parser)
    for action in parser._actions:
        action.default = argparse.SUPPRESS
    return parser


def dataflow_clients(options: pipeline_options.PipelineOptions) -> tuple[Any, Any]:
    """Returns clients for jobs and for messages, with the endpoint and identity that Beam has."""
    from apache_beam.runners.dataflow.internal import apiclient

    client: Any = apiclient.DataflowApplicationClient(options)
    return client._jobs_client, client._messages_client


def job_exists_error() -> type[Exception]:
    from apache_beam.runners.dataflow.internal import apiclient

    return apiclient.DataflowJobAlreadyExistsError


def move_temporary_folder(graph: pipeline.Pipeline, into: str) -> None:
    """Beam removes its own only at an orderly end. Ours are removed after a kill too."""
    if made := getattr(graph, "local_tempdir", None):
        graph.local_tempdir = shutil.move(made, into)


def shorten_sampling(milliseconds: int) -> None:
    """Each stage ends by waiting for Beam's profiler to wake, which by default takes 200 ms."""
    with contextlib.suppress(ImportError, AttributeError):  # It is only a short cut.
        from apache_beam.runners.worker import statesampler

        start = statesampler.StateSampler.__init__
        if start.__defaults__ == (statesampler.DEFAULT_SAMPLING_PERIOD_MS,):
            start.__defaults__ = (milliseconds,)


@contextlib.contextmanager
def outside_ipython() -> Iterator[None]:
    """Hides IPython from Beam, which would load its interactive runner and fail on pandas 3."""
    prepare_beam()
    was = _is_ours.set(True)
    try:
        yield
    finally:
        _is_ours.reset(was)


def _is_in_ipython(ask: Callable[[], bool] = interactive_utils.is_in_ipython) -> bool:
    return not _is_ours.get() and ask()


def _new_thread_pool() -> None:
    """Gives a forked child its own pool, or Beam would hand work to the parent's threads."""
    with contextlib.suppress(AttributeError):
        shared: Callable[[], Any] = thread_pool_executor._SharedUnboundedThreadPoolExecutor
        thread_pool_executor._SHARED_UNBOUNDED_THREAD_POOL_EXECUTOR = shared()


@functools.cache
def prepare_beam() -> None:
    """Mends Beam for notebooks and for forked processes, before the first graph is built."""
    for module in (interactive_utils, pipeline):
        vars(module)["is_in_ipython"] = _is_in_ipython
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_new_thread_pool)
