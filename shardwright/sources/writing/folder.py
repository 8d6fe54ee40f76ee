"""The folder that a writer fills: free and safe names, and lists that grow with each sample."""

import contextlib
import shutil
import sqlite3
import tempfile
import unicodedata
from collections.abc import Iterable
from typing import IO, Self

from shardwright import storage
from shardwright.recipe import naming


class Folder:
    """All that grows with the number of samples lies in temporary files."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._closing = contextlib.ExitStack()
        # A database without a name is a temporary file.
        self._taken = self._closing.enter_context(contextlib.closing(sqlite3.connect("")))
        self._taken.execute("CREATE TABLE names (name TEXT PRIMARY KEY, uses) WITHOUT ROWID")
        self._subfolders: dict[tuple[str, str], str] = {}
        self._spools: dict[str, IO[bytes]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.close()

    def new_name(self, text: str, within: str = "") -> str:
        """Returns a safe name that this method has not yet given for the folder `within`.

        Names are compared without their case and the form of their accents, as some disks do.
        """
        name = naming.safe(text)
        key = unicodedata.normalize("NFC", f"{within}/{name}").casefold()
        (uses,) = self._taken.execute(
            "SELECT uses FROM names WHERE name = ?", [key]
        ).fetchone() or [0]
        self._taken.execute("REPLACE INTO names VALUES (?, ?)", [key, uses + 1])
        # `safe` never leaves a tilde and a short number at the end, so this name is free.
        return f"{name}~{uses + 1}" if uses else name

    def reserve(self, name: str, within: str = "") -> bool:
        """Keeps a safe name from being given to anything else. Returns False if it was taken."""
        return self.new_name(name, within) == name

    def subfolder(self, text: str, within: str = "") -> str:
        """Returns the name of the folder for a split or a class, which is the same each time."""
        if (within, text) not in self._subfolders:
            self._subfolders[within, text] = self.new_name(text, within)
        return self._subfolders[within, text]

    def spool(self, key: str) -> IO[bytes]:
        """Returns the temporary file that has this key, and begins it if there is none."""
        if key not in self._spools:
            self._spools[key] = self._closing.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        return self._spools[key]

    def write(self, name: str, parts: Iterable[bytes | IO[bytes]]) -> None:
        """Writes one file from bytes and from all that some spools hold."""
        with storage.writable(self.path).draft(path := f"{self.path}/{name}") as draft:
            for part in parts:
                if isinstance(part, bytes):
                    draft.file.write(part)
                else:
                    part.seek(0)
                    shutil.copyfileobj(part, draft.file)
            draft.publish(path, None)
