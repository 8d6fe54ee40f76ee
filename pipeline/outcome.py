"""Prints what a command has to say: as text, or as one JSON object whether it failed or not."""

import dataclasses
import sys
from collections.abc import Iterable

import msgspec

from shardwright.errors import ShardwrightError


@dataclasses.dataclass(frozen=True)
class Outcome:
    """A command's result. It may have a report and an error, as a failed validation has."""

    value: object = dataclasses.field(default_factory=dict)
    """What --json prints, as a struct or a dict."""
    lines: Iterable[str] = ()
    error: ShardwrightError | None = None


def show(outcome: Outcome, *, as_json: bool) -> int:
    """Prints the outcome on standard output, and returns the exit status."""
    error = outcome.error
    if as_json:
        table = {"ok": error is None, **msgspec.to_builtins(outcome.value)}
        if error:
            message = str(error).encode(errors="backslashreplace").decode()
            table["error"] = {"kind": error.kind, "message": message, "retry": error.retry}
        print(msgspec.json.format(msgspec.json.encode(table), indent=1).decode())
    else:
        for line in outcome.lines:
            print(line)
    return error.exit_status if error else 0


def say(message: str) -> None:
    from shardwright.views.text import printable

    print(printable(message), file=sys.stderr)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(f"warning: {warning}")
