"""Finds which keypoints change places in a mirror."""

import re

from shardwright.errors import UsageError
from shardwright.features.instances import InstancesFeature

# left_eye, LeftEye and eye-L, but not the "right" of "upright".
_SIDE = re.compile(
    r"(?<![a-zA-Z])(?i:left|right)|(?<=[a-z])(?:Left|Right|[LR](?![a-z]))"
    r"|(?<![a-zA-Z])[lrLR](?![a-z])(?![A-Z]{2})"
)
_OTHER = {"left": "right", "right": "left", "l": "r", "r": "l"}


def mirror_order(key: str, feature: InstancesFeature) -> list[int]:
    """Returns, for each keypoint, the number of the one that it becomes."""
    if feature.flip_idx:
        return feature.flip_idx
    names = feature.keypoints or []
    numbers = {name.lower(): at for at, name in enumerate(names)}
    twins = [_SIDE.sub(lambda side: _OTHER[side[0].lower()], name).lower() for name in names]
    order = [numbers.get(twin, -1) for twin in twins]
    unchanged = list(range(len(names)))
    if sorted(order) != unchanged or (order == unchanged and len(names) > 1):
        raise UsageError(
            f"flip=True cannot tell from their names which keypoints of {key} change places in a "
            "mirror. Convert with `flip_idx` in YOLO's data.yaml or in the recipe's instances "
            f"feature: {unchanged[:40]} says that none do. Or leave flip out."
        )
    return order
