"""Limits that a user sets in the environment."""

import contextlib
import os

from shardwright.errors import UsageError


def number(name: str, default: float) -> float:
    text = os.environ.get(name) or str(default)
    with contextlib.suppress(ValueError):
        if 0 < float(text) < 1e9:
            return float(text)
    raise UsageError(f"{name} is {text!r}. Set it to a plain number above 0.")
