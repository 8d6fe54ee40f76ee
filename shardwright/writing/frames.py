"""Puts rows from memory where workers and reruns find them, named by their content."""

import contextlib
import hashlib
import io
import json
import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from shardwright.errors import as_utf8, is_file_content
from shardwright.sources import typed_tables
from shardwright.sources.table import cell_text
from shardwright.writing.workspace import Workspace

_ROWS = "rows.jsonl"
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def save(source: Any, workspace: Workspace) -> tuple[str, bool]:
    """The manifest's path, and whether it lies in a zip with the files that its cells held."""
    content, near = hashlib.sha256(), workspace.work("frames/new")
    with workspace.store.draft(near) as draft, tempfile.TemporaryFile() as lines:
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
        path = workspace.work(f"frames/{content.hexdigest()[:16]}.{'zip' if archive else 'jsonl'}")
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
