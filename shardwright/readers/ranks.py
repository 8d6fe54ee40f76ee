"""Finds which share of an epoch this process reads, however its process group was started."""

import traceback
from typing import NamedTuple

import torch.distributed

_ACCELERATES_LOADERS = "accelerate.data_loader"


class Share(NamedTuple):
    rank: int = 0
    world_size: int = 1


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
