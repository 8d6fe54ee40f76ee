"""Stops a conversion that has warnings, if --strict was given."""

from collections.abc import Iterable

from shardwright.errors import StrictStop
from shardwright.job.model import Output
from shardwright.notices import Notice


def objection(output: Output, warnings: Iterable[Notice]) -> str:
    """Says why the dataset may not be finished, or returns an empty text if it may."""
    found = [one for one in warnings if output.strict and one.code not in output.allowed_warnings]
    if not found:
        return ""
    texts = " ".join(f"[{one.code}] {one.message}" for one in found)
    options = " ".join(dict.fromkeys(f"--allow-warning {one.code}" for one in found))
    return (
        f"--strict stopped the job at {len(found):,} warning(s): {texts} To accept that, pass "
        f"{options}."
    )


def require_none(output: Output, warnings: Iterable[Notice]) -> None:
    if why := objection(output, warnings):
        raise StrictStop(f"{why} Nothing was written.")
