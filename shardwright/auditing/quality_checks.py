"""Checks one image's quality. Each check returns how bad it is, above 0, and a few words."""

import collections
from collections.abc import Callable
from typing import NamedTuple

from shardwright.auditing.image_metrics import ImageMetrics
from shardwright.imaging.geometry import Size

CheckResult = tuple[float, str]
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


def is_blank(metrics: ImageMetrics) -> bool:
    return metrics.contrast < _FLAT


def _blank(metrics: ImageMetrics, usual: Usual) -> CheckResult:
    shade = "black" if metrics.brightness < 24 else "white" if metrics.brightness > 232 else "flat"
    return _FLAT - metrics.contrast, shade


def _tiny(metrics: ImageMetrics, usual: Usual) -> CheckResult:
    return min(_SMALL, usual.side / 2) - min(metrics.size), "{}x{}".format(*metrics.size)


def _odd_aspect(metrics: ImageMetrics, usual: Usual) -> CheckResult:
    return _aspect(metrics.size) - max(_OBLONG, 2 * usual.aspect), "{}x{}".format(*metrics.size)


def _blurry(metrics: ImageMetrics, usual: Usual) -> CheckResult:
    judged = not is_blank(metrics) and _tiny(metrics, usual)[0] <= 0
    severity = _SOFT - metrics.sharpness if judged else 0.0
    return severity, f"sharpness {metrics.sharpness:.2f}"


CHECKS: dict[str, Callable[[ImageMetrics, Usual], CheckResult]] = {
    "blank": _blank,
    "blurry": _blurry,
    "tiny": _tiny,
    "odd_aspect": _odd_aspect,
}


def failed_checks(metrics: ImageMetrics, usual: Usual) -> dict[str, CheckResult]:
    return {
        kind: found for kind, check in CHECKS.items() if (found := check(metrics, usual))[0] > 0
    }
