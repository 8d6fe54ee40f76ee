"""Short cuts for a process that does nothing but run our command."""

import contextlib
import gc
import importlib
import os
import sys
import threading
import types
from collections.abc import Collection, Iterator

from shardwright.runtime import child_main, parallel, processes

# Beam loads these for connectors that a local job never uses, and does without them if they are
# absent. They are two thirds of its import time.
_UNUSED_BY_LOCAL_JOBS = (
    "absl", "apitools", "boto3", "bson", "pandas", "pyarrow", "pymongo", "google.cloud.dataflow",
    "apache_beam.io.gcp.bigquery", "apache_beam.io.gcp.gcsfilesystem",
)  # fmt: skip

_SAMPLING_PERIOD_MS = 10
_lean = False


def tune(*, lean_beam: bool) -> None:
    global _lean
    _lean = lean_beam
    # Our threads use the cores already, and idle BLAS threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(*child_main.GC_THRESHOLDS)


def fork_decoders(workers: int | None) -> None:
    """Starts the processes that decode, once their code is imported and before any thread is."""
    importlib.import_module("shardwright.output.encode_shard")
    processes.fork_ahead(workers or parallel.usable_cores())


def import_beam() -> None:
    with _hidden(_UNUSED_BY_LOCAL_JOBS):
        importlib.import_module("apache_beam.runners.portability.fn_api_runner")
    if _lean:
        from shardwright.transforms import beam_private

        beam_private.shorten_sampling(_SAMPLING_PERIOD_MS)


def keep_pandas_out_of_pyarrow() -> None:
    """pyarrow looks for pandas once, with its first array, and would import it."""
    if _lean:
        with _hidden(["pandas"]):
            importlib.import_module("pyarrow").array([0])


@contextlib.contextmanager
def _hidden(modules: Collection[str]) -> Iterator[None]:
    def find_spec(name: str, *_: object) -> None:
        if _lean and name in modules and threading.current_thread() is threading.main_thread():
            raise ModuleNotFoundError(name=name)

    sys.meta_path.insert(0, finder := types.SimpleNamespace(find_spec=find_spec))
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
