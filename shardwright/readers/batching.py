"""Turns samples into batches for PyTorch. torch is imported only to collate."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardwright.errors import UsageError
from shardwright.readers.augmentation import MIXED_SIZES


def require_one_size(samples: Sequence[Any], picture: str, boxes: Sequence[str]) -> None:
    """Refuses samples that cannot be stacked, since `torch.stack`'s complaint names no remedy."""
    images = (one[0] if isinstance(one, tuple) else one.get(picture) for one in samples)
    if len({getattr(image, "shape", None) for image in images}) > 1:
        raise UsageError(MIXED_SIZES)
    for key in boxes:
        lists = (
            one[1].get("boxes", ())
            if isinstance(one, tuple) and isinstance(one[1], dict)
            else ()
            if isinstance(one, tuple)
            else one[f"{key}/bbox"]
            for one in samples
        )
        if len(set(map(len, lists))) > 1:
            raise UsageError(
                "These images differ in their boxes. Pass collate_fn=shardwright.collate."
            )


def collate(samples: Sequence[Any]) -> Any:
    import torch
    from torch.utils.data import default_collate

    first = samples[0]
    if isinstance(first, tuple):
        return tuple(map(collate, zip(*samples, strict=True)))
    if isinstance(first, Mapping) and "boxes" in first:
        return [{key: to_tensor(value) for key, value in one.items()} for one in samples]
    if isinstance(first, Mapping):
        lists = tuple(key.removesuffix("bbox") for key in first if key.endswith("/bbox"))
        columns = {key: [one[key] for one in samples] for key in first}
        return {
            k: [*map(to_tensor, v)] if k.startswith(lists) else collate(v)
            for k, v in columns.items()
        }
    values = [to_tensor(value) for value in samples]
    if not isinstance(values[0], torch.Tensor):
        return values
    if values[0].ndim == 1:
        padding = 0 if values[0].is_floating_point() else -1
        return torch.nn.utils.rnn.pad_sequence(values, batch_first=True, padding_value=padding)
    if len({value.shape for value in values}) > 1:
        raise UsageError(MIXED_SIZES)
    return default_collate(values)


def to_tensor(value: Any) -> Any:
    import torch

    if not isinstance(value, np.ndarray | np.generic):
        return value
    return value.tolist() if value.dtype == object else torch.from_numpy(np.asarray(value))
