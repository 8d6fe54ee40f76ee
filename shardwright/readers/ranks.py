"""Finds which share of an epoch this process reads, however its process group was started."""

import traceback
from typing import NamedTuple

import torch.distributed

from shardwright.errors import UsageError

_ACCELERATES_LOADERS = "accelerate.data_loader"


class Share(NamedTuple):
    rank: int = 0
    world_size: int = 1


def given(rank: int | None, world_size: int | None) -> Share | None:
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None or not 0 <= rank < world_size:
        raise UsageError("Give both rank and world_size, with 0 <= rank < world_size.")
    return Share(rank, world_size)


def current() -> Share | None:
    """Returns None where this process has joined no group, as a spawned loader worker has not."""
    if _is_read_by_accelerate():
        return Share()
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return Share(torch.distributed.get_rank(), torch.distributed.get_world_size())
    return None


def _is_read_by_accelerate() -> bool:
    """A loader that Accelerate has prepared deals the samples out itself, so it needs them all."""
    callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return _ACCELERATES_LOADERS in callers
