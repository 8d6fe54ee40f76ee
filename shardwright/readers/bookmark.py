"""Which epoch a PyTorch dataset is in, and how far it has come, across a DataLoader's workers.

Workers are copies of the dataset. They are made anew for each pass unless they persist, and what
they change is seen by no other process unless it lies in shared memory.
"""

import dataclasses
import os
from typing import Any, NamedTuple

import torch
from torch.utils.data import get_worker_info

from shardwright.errors import UsageError
from shardwright.readers.batch_plan import Dealing

_EPOCH, _LOADS, _RESUMED_BY, _HAS_WORKERS = range(4)


@dataclasses.dataclass
class Stretch:
    """A part of an epoch that was read without a break. It is the same on all ranks."""

    dealing: Dealing
    worker: int = 0
    workers: int = 1
    steps_done: int = 0


class Progress(NamedTuple):
    epoch: int
    stretches: list[Stretch]

    def as_state(self) -> dict[str, Any]:
        return {"epoch": self.epoch, "stretches": [*map(dataclasses.asdict, self.stretches)]}

    @classmethod
    def of_state(cls, state: dict[str, Any]) -> "Progress":
        own = (one | {"dealing": Dealing(**one["dealing"])} for one in state["stretches"])
        return cls(state["epoch"], [Stretch(**one) for one in own])


class Bookmark:
    def __init__(self) -> None:
        self._shared = torch.zeros(4, dtype=torch.int64).share_memory_()  # type: ignore[no-untyped-call]
        self._epoch = self._loads = 0
        self._loaded: Progress | None = None
        """The state that the next pass goes on from."""
        self._loaded_in = self._read_in = 0
        """The processes that have loaded a state, and that have begun the last pass."""
        self._start: Progress | None = None
        self.current: Stretch | None = None
        """With `_start`, the progress of the last pass, if that was made in this process."""

    @property
    def epoch(self) -> int:
        """A new worker takes its parent's epoch, so all agree even if it is set meanwhile."""
        is_persistent = self._read_in == os.getpid() and get_worker_info()
        return int(self._shared[_EPOCH]) if is_persistent else self._epoch

    @property
    def is_behind_workers(self) -> bool:
        return bool(self._shared[_HAS_WORKERS]) and not get_worker_info()

    def set_epoch(self, epoch: int) -> None:
        self._shared[_EPOCH] = self._epoch = int(epoch)
        if self._loaded and self._loaded.epoch != epoch:
            self._loaded = None
        if self._start and self._start.epoch != epoch:
            self._start = self.current = None

    def load(self, progress: Progress) -> None:
        self._loaded, self._loaded_in = progress, os.getpid()
        self._start = self.current = None
        if not get_worker_info():
            self._shared[_RESUMED_BY] = 0
            self._shared[_LOADS] = self._loads = self._loads + 1

    def require_every_state(self) -> None:
        """A persistent worker does not see a state that its parent loads later."""
        if self._loaded_in != os.getpid() and int(self._shared[_LOADS]) != self._loads:
            raise UsageError("A state was loaded after the workers had started. Make a new loader.")

    def start(self) -> Progress:
        """Returns where the last pass has begun or, before any, where the next one will."""
        if self.is_behind_workers or not self._start:
            return self._loaded or Progress(self.epoch, [])
        return self._start

    def begin_pass(self) -> Progress:
        """Returns where it begins. A loaded state serves one pass, unless its epoch is over."""
        info, epoch, loaded = get_worker_info(), self.epoch, self._loaded
        # All the workers of a pass, and no others, have one base seed.
        this_pass = (info.seed - info.id) % 2**62 + 1 if info else -1
        if loaded and not (info and self._loaded_in == os.getpid()):
            if int(self._shared[_RESUMED_BY]) in (0, this_pass):
                self._shared[_RESUMED_BY] = this_pass
            else:
                loaded = None
        self._shared[_HAS_WORKERS] = bool(info)
        self._loaded, self._read_in = None, os.getpid()
        self._start = loaded if loaded and loaded.epoch >= epoch else Progress(epoch, [])
        return self._start
