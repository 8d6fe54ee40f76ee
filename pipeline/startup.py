"""Short cuts for a process that does nothing but run our command."""

import gc
import importlib
import os
import sys

from shardwright.runtime import processes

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
    gc.set_threshold(*processes.GC_THRESHOLDS)


def import_beam() -> None:
    hidden = [name for name in _UNUSED_BY_LOCAL_JOBS if _lean and name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module("apache_beam.runners.portability.fn_api_runner")
    finally:
        for name in hidden:
            del sys.modules[name]
    if _lean:
        from shardwright.transforms import beam_private

        beam_private.shorten_sampling(_SAMPLING_PERIOD_MS)
