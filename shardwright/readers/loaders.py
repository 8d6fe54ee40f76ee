"""Finds how the DataLoader that is reading a dataset makes batches. PyTorch does not tell it.

The loader is known among PyTorch's calls by its type, and only its public attributes are read.
"""

import inspect
import itertools
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple


class Loader(NamedTuple):
    batch_size: int = 1
    stacks: bool = False
    """True if the loader batches with PyTorch's own `collate_fn`."""


def reading(dataset: object) -> Loader | None:
    """Call it while the loader starts its pass. A forked worker still has those calls above it."""
    from torch.utils.data import DataLoader

    loader = next((one for one in _values_in_torch() if isinstance(one, DataLoader)), None)
    if loader is None:
        return None
    if loader.dataset is not dataset or not loader.batch_size:
        return Loader()
    return Loader(loader.batch_size, _stacks(loader))


def is_about_to_stack() -> bool:
    """True if the samples that are being fetched will go to PyTorch's own `collate_fn`."""
    return any(map(_stacks, _values_in_torch(frames=4)))


def _stacks(holder: object) -> bool:
    collate = getattr(holder, "collate_fn", None)
    return getattr(collate, "__name__", "") == "default_collate"


def _values_in_torch(frames: int | None = None) -> Iterator[Any]:
    for frame, _ in itertools.islice(traceback.walk_stack(inspect.currentframe()), frames):
        if frame.f_globals.get("__name__", "").startswith(("torch.utils.data", "torchdata")):
            yield from list(frame.f_locals.values())
