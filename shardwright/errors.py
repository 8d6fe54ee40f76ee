"""Failures that stop a job, and faults that concern one row or one record."""

import difflib
import re
from collections.abc import Iterable
from typing import ClassVar, Literal

ListKind = Literal["rejected", "filtered", "adjusted"]

TRY_AGAIN_LATER = 75
"""The exit status that sysexits.h calls EX_TEMPFAIL."""

# People paste passwords that hold a slash without escaping it. A port is no password.
_PASSWORD = re.compile(r"://(?:[^/\s]{1,500}|[^/\s:]{1,500}:(?!\d+/)\S{1,500})@")
_QUERY = re.compile(
    r"((?:https?|ftp)://(?!console\.cloud\.google\.com/)[^?\s]{1,2000})\?[^\s'\"]+", re.I
)
_LONG_PART = re.compile(r"(?<= )'[^']{200,}'|\S{200,}")


class ShardwrightError(Exception):
    """A failure whose message is complete without a traceback."""

    kind: ClassVar[str] = "failed"
    """The sort of failure. It stays the same when the message is reworded."""
    retry: ClassVar[bool] = False
    """True if the same call may succeed later, although nobody mends anything."""

    @property
    def exit_status(self) -> int:
        return TRY_AGAIN_LATER if self.retry else 1


class UsageError(ShardwrightError, ValueError):
    """The call is at fault: an option, a recipe, a column or a path."""

    kind = "usage"
    exit_status = 2

    def __str__(self) -> str:
        return brief(super().__str__())


class DataError(ShardwrightError):
    """The data is at fault."""

    kind = "data"

    def __str__(self) -> str:
        return brief(super().__str__())


class StorageError(ShardwrightError):
    """The disk or the service is at fault. This never rejects a row."""

    kind = "storage"


class Busy(ShardwrightError):
    """Another job is writing to the same output."""

    kind, retry = "busy", True


class Unavailable(StorageError):
    """A service kept failing, or could not be reached."""

    kind, retry = "unavailable", True


class DownloadsFailed(DataError):
    """The job would have finished if some servers had answered."""

    kind, retry = "unavailable", True


class SourceChanged(DataError):
    """Something that the job reads was changed while it ran."""

    kind, retry = "changed", True


class FileChanged(StorageError):
    """A file was changed between two reads, or between a read and a write."""

    kind, retry = "changed", True


class OutOfMemory(ShardwrightError):
    kind = "memory"


class StrictStop(DataError):
    """There are warnings, and --strict was given."""

    kind = "warnings"


class DecoderHung(ShardwrightError):
    """A decoder has passed its deadline on the file that is the one argument.

    A thread cannot be stopped, so its process has to end.
    """


class StillRunning(KeyboardInterrupt):
    """Ctrl-C stopped the launcher, and not the job. The one argument says what to do."""


class Reject(Exception):
    """One row cannot be written. The job lists it and goes on."""

    kind: ClassVar[ListKind] = "rejected"

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail := brief(detail, 500))
        self.reason = reason
        self.detail = detail


class Filtered(Reject):
    """One row is left out on request, which is not a failure."""

    kind = "filtered"


class Skip(Exception):
    """Raise it in a `transform`, with the reason, to leave the row out."""


class BadRecord(DataError):
    """A stored record is not what its features say."""

    def __init__(self, message: str, reason: str = "bad_record") -> None:
        super().__init__(message)
        self.reason = reason


def choices(given: str, allowed: Iterable[str]) -> str:
    """Lists what is allowed, led by the nearest spelling if there is one."""
    names = list(allowed)
    near = difflib.get_close_matches(given[:200], [name[:200] for name in names], n=1)
    hint = f"Did you mean {near[0]!r}? " if near else ""
    return f"{hint}Choose from: {some(names, 40)}."


def some(names: Iterable[str], most: int = 5) -> str:
    listed = list(names)
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(cut(name, 200) for name in listed[:most]) + rest


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}...{text[-(most // 2) :]}"


def brief(message: str, most: int = 800) -> str:
    """A few lines, whatever a cell holds. The end stays, since the remedy stands there.

    An address loses its password and its query.
    """
    if "://" in message:
        message = _QUERY.sub(r"\1?...", _PASSWORD.sub("://", message))
    if len(message) <= most:
        return message
    return cut(_LONG_PART.sub(lambda found: cut(found[0], 120), cut(message, 1 << 13)), most)


def is_text(value: str) -> bool:
    """False where it holds half a character, as a name that is not UTF-8 does."""
    return value.isascii() or value == as_utf8(value)


def as_utf8(value: str) -> str:
    return value.encode(errors="backslashreplace").decode()


def is_file_content(cell: object) -> bool:
    """Some programs store paths and names as bytes too."""
    return isinstance(cell, bytes) and (
        b"\0" in cell or not is_text(cell[:4096].decode(errors="surrogateescape")[:-3])
    )
