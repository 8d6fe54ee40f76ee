"""Turns the files that users bring into text, in the one encoding that `--text-encoding` names."""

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

UTF8 = "utf-8-sig"
_MARK = "\ufeff"


def text_lines(path: str, encoding: str) -> Iterator[str]:
    """Yields lines with their ends. Bytes that do not decode are an error that names their row."""
    with unpacked(path) as file:
        text = io.TextIOWrapper(file, encoding, errors="surrogateescape", newline="")
        for number in itertools.count(1):
            try:
                line = text.readline(limits.MANIFEST_ROW_CHARACTERS + 1)
                line.encode()
                if "\0" in line:
                    raise UnicodeError
            except UnicodeError:
                raise UsageError(f"{path}, row {number}: {not_text(encoding)}") from None
            if not line:
                return
            if len(line) > limits.MANIFEST_ROW_CHARACTERS:
                raise DataError(
                    f"{path}, row {number}: the row is past the limit of "
                    f"{limits.MANIFEST_ROW_CHARACTERS:,} characters. Is this a manifest?"
                )
            yield line.removeprefix(_MARK)


def read_text(path: str, encoding: str) -> str:
    return "".join(text_lines(path, encoding))


def read_as_utf8(path: str, encoding: str) -> bytes:
    """Returns a whole file for a parser that takes UTF-8, without ever holding it as a `str`."""
    with measured(path) as file:
        text, result = io.TextIOWrapper(file, encoding, newline=""), io.BytesIO()
        try:
            while part := text.read(1 << 20):
                result.write((part if result.tell() else part.removeprefix(_MARK)).encode())
        except UnicodeError:
            raise UsageError(f"{path}: {not_text(encoding)}") from None
    return result.getvalue()


def to_utf8(data: bytes, encoding: str, errors: str = "strict") -> bytes:
    return data.decode(encoding, errors).removeprefix(_MARK).encode()


def not_text(encoding: str) -> str:
    return (
        f"this is not {'UTF-8' if encoding == UTF8 else encoding} text. Name its encoding, as in "
        "--text-encoding cp1252 or --text-encoding utf-16."
    )


@contextlib.contextmanager
def measured(path: str) -> Iterator[IO[bytes]]:
    """Opens a file that will be read whole. One that is past the limit is never held."""
    with unpacked(path) as file:
        size = 0
        while size <= limits.INFLATED_BYTES and (block := file.read(1 << 20)):
            size += len(block)
        if size > limits.INFLATED_BYTES:
            raise DataError(f"{path} is past the limit of 4 GiB for a file that is read whole.")
        file.seek(0)
        yield file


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
