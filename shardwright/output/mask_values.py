"""Tells if a job's masks hold values that cannot be the classes that were meant."""

from collections.abc import Collection

from shardwright.errors import some
from shardwright.features.mask import NOT_BINARY, MaskFeature
from shardwright.features.protocols import Labelled
from shardwright.job.model import Job
from shardwright.workspace.receipt import ObservedCounts

_CUT = "--mask-threshold 128 makes two classes of dark and bright"
_AS_THEY_ARE = "--mask-threshold off keeps the values, with 255 for pixels to ignore"


def fault(job: Job, named: Collection[int], observed: ObservedCounts) -> str | None:
    """Says what is wrong, if anything is. `named` has the numbers of the labels."""
    features, values = job.recipe.features, observed.mask_values
    masks = [mask for mask in features.having(MaskFeature).values() if mask.templates()]
    if job.transcodes or not masks:
        return None

    def example(sign: object) -> str:
        return observed.first_rows.get(str(sign), "one row")

    if rows := observed.rows_by_code.get(NOT_BINARY):
        return (
            f"The first masks are black and white, but {rows:,} others are not, such as that of "
            f"{example(NOT_BINARY)}. --mask-threshold 1 turns every value except 0 into class 1, "
            f"{_CUT}, and {_AS_THEY_ARE}."
        )
    ignored = {mask.ignore for mask in masks}
    named = () if features.having(Labelled) else named
    if named and (stray := sorted(values - ignored - {*named})):
        return (
            f"The masks hold the value(s) {some(map(str, stray), 10)}, for which there is no "
            f"label. One such mask is that of {example(stray[0])}. Pass --labels with a list that "
            "names every class from 0, or --colour-map with the class of each grey level. Or "
            f"{_CUT}."
        )
    if values == {0} and any(isinstance(mask.threshold, int) for mask in masks):
        return (
            "No pixel of any mask reaches the threshold. With --mask-threshold 1, every value "
            "but 0 becomes class 1."
        )
    is_open = not any(mask.threshold or mask.colours for mask in masks) and ignored == {255}
    if is_open and 255 not in named and values | {0} == {0, 255}:
        return (
            "The masks hold only 0 and 255, which stands for pixels to ignore, so no pixel has a "
            f"class. {_CUT}, and {_AS_THEY_ARE}."
        )
    return None
