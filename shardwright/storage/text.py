"""Opens the text files that users bring, also compressed ones."""

import bz2
import contextlib
import gzip
import io
import itertools
import lzma
import zlib
from collections.abc import Iterator
from typing import IO, Any, cast

from shardwright import storage
from shardwright.errors import DataError, UsageError
from shardwright.runtime import limits
from shardwright.storage.base import disk_errors

_UTF8 = "utf-8-sig"


def text_lines(path: str, encoding: str | None = None) -> Iterator[str]:
    """Yields lines with their ends. Bytes that do not decode are an error that names their row.

    `encoding` is that of `--text-encoding`. Files that the option is not for are UTF-8.
    """
    with unpacked(path) as file:
        text = io.TextIOWrapper(file, encoding or _UTF8, errors="surrogateescape", newline="")
        for number in itertools.count(1):
            try:
                line = text.readline(limits.MANIFEST_ROW_CHARACTERS + 1)
                line.encode()
                if "\0" in line:
                    raise UnicodeError
            except UnicodeError:
                raise UsageError(f"{path}, row {number}: {_not_text(encoding)}") from None
            if not line:
                return
            if len(line) > limits.MANIFEST_ROW_CHARACTERS:
                raise DataError(
                    f"{path}, row {number}: the row is past the limit of "
                    f"{limits.MANIFEST_ROW_CHARACTERS:,} characters. Is this a manifest?"
                )
            yield line.removeprefix("\ufeff")


def read_text(path: str, encoding: str | None = None) -> str:
    return "".join(text_lines(path, encoding))


def _not_text(encoding: str | None) -> str:
    if encoding is None:
        return "this is not UTF-8 text. Save the file as UTF-8."
    return (
        f"this is not {'UTF-8' if encoding == _UTF8 else encoding} text. Save the file as UTF-8, "
        "or name its encoding, as in --text-encoding cp1252 or --text-encoding utf-16."
    )


@contextlib.contextmanager
def unpacked(path: str) -> Iterator[IO[bytes]]:
    openers: dict[str, Any] = {"gz": gzip.open, "xz": lzma.open, "bz2": bz2.open}
    if not (opener := openers.get(path.lower().rpartition(".")[2])):
        with storage.at(path).open(path) as plain, disk_errors(path):
            yield plain
        return
    try:
        with storage.at(path).open(path) as packed, opener(packed) as file:
            yield cast(IO[bytes], file)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise DataError(f"{path} cannot be unpacked ({error}). Save it again.") from error
