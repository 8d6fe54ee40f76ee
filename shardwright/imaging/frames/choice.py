"""Which of a file's frames `--frames` takes."""

import functools
import re
from typing import NamedTuple

import numpy as np

from shardwright.errors import Reject
from shardwright.imaging.picture import Picture
from shardwright.runtime.dtypes import Array

NO_TIME = -1.0
"""The time of a page whose file states none."""


class Frame(NamedTuple):
    number: int
    """Counts all of the file's frames from 0, in the order in which they are shown."""
    time: float
    """The seconds since the first frame."""
    picture: Picture | None
    """None for a frame that cannot be decoded."""


class Choice(NamedTuple):
    every: int = 1
    per_second: float = 0

    def among(self, count: int, times: Array | None) -> Array:
        """Returns the numbers of the chosen frames. `times` has the seconds of all, if known."""
        if not self.per_second or count < 2:
            return np.arange(0, count, min(self.every, count) or 1)
        if times is None:
            raise Reject(
                "no_frame_times",
                f"The file's {count:,} pages have no times, so they cannot be chosen by a frame "
                "rate. Use --frames every:N or --frames all.",
            )
        # A frame is taken if it is the nearest to one of the moments. None is taken twice.
        last = times[-1] + (times[-1] - times[-2]) / 2
        borders = np.concatenate([[0], (times[1:] + times[:-1]) / 2, [last]])
        moments_before = np.ceil(borders * self.per_second - 1e-9)
        is_taken = np.diff(moments_before) > 0
        is_taken[0] = True
        return np.flatnonzero(is_taken)


@functools.cache
def parse(text: str) -> Choice:
    spelled = text.lower().replace(" ", "")
    if spelled == "all":
        return Choice()
    if (found := re.fullmatch(r"every:(\d{1,9})", spelled)) and int(found[1]):
        return Choice(every=int(found[1]))
    if (found := re.fullmatch(r"(\d{1,6}|\d{0,6}\.\d{1,9})fps", spelled)) and float(found[1]):
        return Choice(per_second=float(found[1]))
    raise ValueError(
        f"frames {text!r} is not first, all, or a choice like every:10, 2fps or 0.5fps"
    )
