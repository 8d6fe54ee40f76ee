"""Finds the file that crashes or hangs a decoder, so that it costs one row and not the job."""

import contextlib
import functools
from typing import Any

from shardwright.encoding.load import name_of
from shardwright.errors import DataError, DecoderHung, OutOfMemory, Reject, ShardwrightError
from shardwright.features.base import LoadedRow
from shardwright.imaging.decoders import open_picture
from shardwright.job.model import Job
from shardwright.runtime import executor, memory, processes
from shardwright.runtime.executor import Processes

Failure = processes.Died | DecoderHung


def try_alone(children: Processes, function: Any, batch: object) -> Any:
    """Returns the function's result, or the `Failure` with which it ends even a new child."""
    packed = children.pack(function)
    try:
        with contextlib.suppress(processes.Died):
            return processes.call(children.run_id, packed, batch)
        # An earlier file may have damaged that child's memory.
        return processes.call_alone(children.run_id, packed, batch)
    except (processes.Died, DecoderHung) as failure:
        return failure


def failure_in_decoding(job: Job, loaded: LoadedRow) -> Failure | None:
    """Decodes a row's files in a child and does nothing else, to see whether that survives."""
    children = job.resources.executor(job.run_id, portable=True)
    if not (loaded.files and isinstance(children, Processes)):
        return None
    decode = functools.partial(_decode_files, job.recipe.features.max_pixels)
    files = (name_of(job, loaded), loaded.files)
    result = try_alone(children, functools.partial(executor.each, decode), [files])
    return result if isinstance(result, Failure) else None


def reject(job: Job, loaded: LoadedRow, failure: Failure) -> None:
    """Gives the row the problem that its file causes. Raises if the file is not to blame."""
    if not isinstance(failure, processes.Died):
        loaded.problem = Reject("decoder_hung", "The decoder hangs on this file. Replace the file.")
    elif failure.lacked_memory:
        raise out_of_memory(job, loaded)
    elif job.code and not failure_in_decoding(job, loaded):
        raise DataError(
            f"Row {loaded.row.place} ({loaded.row.id}): {job.code.name} crashed its process, "
            "although the file itself decodes. Fix the function, or raise shardwright.Skip for "
            "such rows."
        )
    else:
        detail = f"It crashes the decoder ({failure.cause}). Replace the file."
        loaded.problem = Reject("decoder_crashed", detail)
    loaded.etags.append(loaded.problem.reason)  # No later run takes this result on trust.


def out_of_memory(job: Job, loaded: LoadedRow) -> ShardwrightError:
    return OutOfMemory(
        f"Memory ran out on {name_of(job, loaded)}, which may well be intact. Give the job more "
        "memory, or leave such images out with a smaller --max-pixels."
    )


def _decode_files(max_pixels: int, item: tuple[str, dict[str, bytes]]) -> None:
    name, files = item
    memory.current().start(name)
    for data in files.values():
        with contextlib.suppress(Exception):  # The row's own work will meet the same fault.
            open_picture(data, max_pixels).decode(1)
