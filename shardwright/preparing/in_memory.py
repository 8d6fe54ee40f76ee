"""Puts rows from memory where workers and reruns find them, named by their content.

They hold whole paths, links and files, so they never lie in the output.
"""

import contextlib
import hashlib
import io
import json
import os
import shutil
import tempfile
import time
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from shardwright import storage
from shardwright.errors import StorageError, as_utf8, is_file_content
from shardwright.sources.table import cell_text
from shardwright.sources.tables import typed_tables
from shardwright.storage.base import disk_errors
from shardwright.workspace import locations
from shardwright.workspace.settings import digest

_ROWS, _OUTPUT = "rows.jsonl", "output.txt"
_DAY = 24 * 3600
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def folder_for(output: str, temp_location: str | None) -> str:
    """Returns the folder for one output's rows. Other machines need the `temp_location`."""
    first, *others = _folders(output, temp_location)
    if others:
        try:
            storage.write(f"{first}/{_OUTPUT}", output.encode())
        except StorageError:  # Many containers have no home to write to.
            return others[0]
    return first


def _folders(output: str, temp_location: str | None) -> list[str]:
    name = digest(output)[:24]
    if temp_location:
        return [f"{temp_location}/shardwright-rows/{name}"]
    temporary = storage.absolute(tempfile.gettempdir())
    return [f"{_own_folder()}/{name}", f"{temporary}/shardwright-rows-{name}"]


def tidy(output: str, temp_location: str | None, source: str) -> None:
    """Removes the rows that the finished dataset no longer needs, and those of deleted outputs."""
    for folder in _folders(output, temp_location):
        with contextlib.suppress(StorageError):
            for name in storage.children(folder):
                if name != _OUTPUT and not f"{source}/".startswith(f"{folder}/{name}/"):
                    storage.writable(folder).delete(f"{folder}/{name}")
    for note in Path(_own_folder()).glob(f"*/{_OUTPUT}"):
        with contextlib.suppress(OSError):
            other, is_old = note.read_bytes().decode(), time.time() - note.stat().st_mtime > _DAY
            if is_old and "://" not in other and not os.path.isdir(other):
                shutil.rmtree(note.parent)


def _own_folder() -> str:
    return f"{locations.state_folder()}/rows"


def save(source: Any, folder: str) -> tuple[str, bool]:
    """The manifest's path, and whether it lies in a zip with the files that its cells held."""
    content, near = hashlib.sha256(), f"{folder}/new"
    if "://" not in folder:
        with disk_errors(folder):
            os.makedirs(folder, exist_ok=True)
            os.chmod(folder, 0o700)
    with storage.writable(near).draft(near) as draft, tempfile.TemporaryFile() as lines:
        with contextlib.ExitStack() as stack:
            archive = None
            for row in typed_tables.rows_in_memory(source):
                cells = {}
                for name, value in row.items():
                    if (data := _file_in(value)) is None:
                        is_link = isinstance(value, Mapping) and value.keys() == {"bytes", "path"}
                        cells[name] = cell_text(value["path"] if is_link else value)
                        continue
                    archive = archive or stack.enter_context(zipfile.ZipFile(draft.file, "w"))
                    cells[name] = f"{hashlib.sha256(data).hexdigest()[:24]}.png"
                    if cells[name] not in archive.NameToInfo:
                        archive.writestr(zipfile.ZipInfo(cells[name]), data)
                text = json.dumps(cells, ensure_ascii=False, separators=(",", ":"))
                content.update(line := as_utf8(text).encode() + b"\n")
                lines.write(line)
            lines.seek(0)
            member = archive and archive.open(zipfile.ZipInfo(_ROWS), "w", force_zip64=True)
            shutil.copyfileobj(lines, stack.enter_context(member) if member else draft.file)
        path = f"{folder}/{content.hexdigest()[:16]}.{'zip' if archive else 'jsonl'}"
        draft.publish(path, None)
    return (f"{path}/{_ROWS}", True) if archive else (path, False)


def _file_in(value: Any) -> bytes | None:
    if isinstance(value, Mapping) and isinstance(value.get("bytes"), bytes):
        return bytes(value["bytes"])
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.shape[2:] == (3,):
        value = Image.fromarray(value)
    if not isinstance(value, Image.Image):
        return value if is_file_content(value) else None
    options = {key: value.info[key] for key in ("exif", "icc_profile") if value.info.get(key)}
    try:
        kind = "PNG" if value.mode in _PNG_MODES else "TIFF"
        value.save(buffer := io.BytesIO(), kind, compress_level=1, **options)
    except (OSError, ValueError):
        return b"\0"  # It was opened from a damaged file. Its row is rejected, and no other.
    return buffer.getvalue()
