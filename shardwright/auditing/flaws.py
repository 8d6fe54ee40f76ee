"""What can be wrong with one image. Each check gives how bad it is, above 0, and a few words."""

import collections
from collections.abc import Callable
from typing import NamedTuple

from shardwright.auditing.looks import Looks
from shardwright.imaging.geometry import Size

Verdict = tuple[float, str]
_FLAT, _SOFT, _SMALL, _OBLONG = 2.5, 0.7, 100, 3


class Usual(NamedTuple):
    """Medians, so that a set of small or long images is not all flagged."""

    side: int
    aspect: float

    @classmethod
    def of(cls, sizes: collections.Counter[Size]) -> "Usual":
        def median(measure: Callable[[Size], float]) -> float:
            left = sizes.total() / 2
            for size in sorted(sizes, key=measure):
                if (left := left - sizes[size]) < 0:
                    return measure(size)
            return 1

        return cls(int(median(min)), median(_aspect))


def _aspect(size: Size) -> float:
    return max(size) / min(size)


def is_blank(looks: Looks) -> bool:
    return looks.contrast < _FLAT


def _blank(looks: Looks, usual: Usual) -> Verdict:
    shade = "black" if looks.brightness < 24 else "white" if looks.brightness > 232 else "flat"
    return _FLAT - looks.contrast, shade


def _tiny(looks: Looks, usual: Usual) -> Verdict:
    return min(_SMALL, usual.side / 2) - min(looks.size), "{}x{}".format(*looks.size)


def _odd_aspect(looks: Looks, usual: Usual) -> Verdict:
    return _aspect(looks.size) - max(_OBLONG, 2 * usual.aspect), "{}x{}".format(*looks.size)


def _blurry(looks: Looks, usual: Usual) -> Verdict:
    judged = not is_blank(looks) and _tiny(looks, usual)[0] <= 0
    return (_SOFT - looks.sharpness) * judged, f"sharpness {looks.sharpness:.2f}"


FLAWS: dict[str, Callable[[Looks, Usual], Verdict]] = {
    "blank": _blank,
    "blurry": _blurry,
    "tiny": _tiny,
    "odd_aspect": _odd_aspect,
}


def flaws_of(looks: Looks, usual: Usual) -> dict[str, Verdict]:
    return {kind: found for kind, check in FLAWS.items() if (found := check(looks, usual))[0] > 0}
