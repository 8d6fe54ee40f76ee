"""Describes a job to a runner, and brings the job's errors back."""

import contextlib
import logging
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from shardwright import storage
from shardwright.errors import ShardwrightError, StorageError
from shardwright.pipeline.runners.sizing import Workload


class JobSpec(NamedTuple):
    name: str
    run_id: str
    verb: str
    unit: str
    one_shard_at_a_time: bool = False
    """Set for batched records, which are large. One of them keeps the cores busy."""
    output: str = ""
    """The folder that it writes, if any. One job at a time may do so."""
    settings: str = ""
    """A digest, equal for two calls that may share one job."""
    working_folder: str = ""
    """The working folder of the dataset that it writes or checks."""
    waits: bool = False
    """Set for downloads. A shard waits for its slowest, so many shards are under way at once."""
    workload: Callable[[], Workload] | None = None
    """Measures the job. That reads the source, so it is called only where workers are ordered."""
    packages: tuple[str, ...] = ()
    """What its workers must install beyond the usual."""


class NotRun(ShardwrightError):
    """Beam was asked to check or stage the job, and not to run it."""

    exit_status = 0


def remove_folder(folder: str) -> None:
    """Removes a job's temporary files. One that stays behind is no reason to fail."""
    with contextlib.suppress(StorageError):
        for name in list(storage.walk(folder)):
            storage.writable(folder).delete(f"{folder}/{name}")
        storage.writable(folder).prune(folder)


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Takes our own errors out of the wrapping that runners give them."""
    for name in _BEAM_LOGGERS:
        logging.getLogger(name).addFilter(_is_worth_logging)
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        ours = None
        while cause:
            ours = cause if isinstance(cause, ShardwrightError) else ours
            cause = cause.__cause__ or (None if cause.__suppress_context__ else cause.__context__)
            if ours and not isinstance(cause, type(ours)):
                break
        if ours is None:
            raise
        ours.args = (re.sub(r" \[while running '.*", "", str(ours), flags=re.DOTALL),)
        raise ours from None


_BEAM_LOGGERS = (
    "apache_beam.runners.common",
    "apache_beam.runners.portability.fn_api_runner.fn_runner",
)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Our errors need no traceback. And the gRPC modes that Beam advises listen everywhere."""
    ours = record.exc_info and isinstance(record.exc_info[1], ShardwrightError)
    return not ours and "direct_running_mode" not in record.getMessage()
