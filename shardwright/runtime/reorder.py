"""Puts results back in order. Those that come early wait on disk."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def restore_order(numbered: Iterable[tuple[int, T]]) -> Iterator[T]:
    """The values of 0, 1, 2 and so on, from pairs that come in any order."""
    due, early = 0, dict[int, int]()
    with tempfile.TemporaryFile() as file:
        for number, value in numbered:
            if number != due:
                early[number] = file.seek(0, 2)
                pickle.dump(value, file)
                continue
            yield value
            while (due := due + 1) in early:
                file.seek(early.pop(due))
                yield pickle.load(file)
            if not early:
                file.truncate(0)
