"""A view replaces only a file that the same view wrote."""

import os

from shardwright import storage
from shardwright.dataset import metadata
from shardwright.errors import UsageError
from shardwright.output.claim import LIST_FILES


def own_file(given: str | os.PathLike[str], signature: bytes, what: str) -> str:
    """The absolute path. `signature` stands near the start of every such file."""
    path = storage.absolute(given)
    taken = storage.is_folder(path) or path.endswith(("/" + metadata.FILE_NAME, *LIST_FILES))
    if not taken and storage.exists(path):
        start = storage.at(path).read_range(path, 0, 4096)
        taken = bool(start) and signature not in start
    if taken:
        raise UsageError(
            f"{path} is not an earlier {what}, so it is left alone. Choose another name."
        )
    return path
