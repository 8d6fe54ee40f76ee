"""Keeps the copies and indexes of archives, so that each is made once for a job."""

import contextlib
import hashlib
import threading
import uuid
from collections.abc import Callable
from typing import IO

import msgspec

from shardwright import storage
from shardwright.errors import DataError, FileChanged
from shardwright.runtime import limits, progress, temporary
from shardwright.storage.archives.members import ArchiveMember, Members, Write
from shardwright.storage.base import Store, disk_errors

folder = ""
"""Inside the output's working folder. Without one, each process has a temporary folder."""
show_progress = False
name_encoding = "utf-8-sig"
"""The encoding of those names in a zip that are not marked as UTF-8."""

_temporary: list[temporary.Folder] = []
_one_at_a_time = threading.RLock()


def finish() -> None:
    global folder
    folder = ""
    while _temporary:
        _temporary.pop().close()


def scanned(
    holder: Store,
    path: str,
    etag: str,
    scan: Callable[[str, IO[bytes], Write], Members],
    copies: bool,
) -> tuple[str, Members]:
    """The file that the members point into, and the members."""
    key = hashlib.sha256(ascii([path, etag, name_encoding]).encode()).hexdigest()[:24]
    with _one_at_a_time, _once_on_this_machine(key, _folder_for(holder)):
        start = f"{_folder_for(holder)}/{key}"
        data, index = f"{start}.data" if copies else path, f"{start}.index"
        with contextlib.suppress(storage.Missing, msgspec.MsgspecError):
            if not copies or storage.exists(data):
                return data, _decoded(storage.read(index))
        with contextlib.ExitStack() as stack:
            draft = stack.enter_context(storage.writable(data).draft(data)) if copies else None
            run_id, verb = uuid.uuid4().hex, "Unpacking" if copies else "Indexing"
            title = f"{verb} {path.rpartition('/')[2]!a}"
            stack.enter_context(progress.watching(run_id, title, "MB", show=show_progress))
            file = stack.enter_context(holder.open(path))
            with disk_errors(start):
                members = scan(
                    path, file, _counted(path, file, run_id, draft.file.write if draft else len)
                )
            if holder.etag(path) != etag:  # The copy would be taken for the earlier version.
                raise FileChanged(f"{path} changed while it was being read. Run the command again.")
            if draft:
                draft.publish(data, None)
        names = {name.encode(errors="surrogateescape"): one for name, one in members.items()}
        storage.write(index, msgspec.msgpack.encode(names))
        return data, members


def _once_on_this_machine(key: str, target: str) -> contextlib.AbstractContextManager[object]:
    """Processes that start together wait for one of them, and then find its copy."""
    import fasteners

    if target != folder:  # Each process has a folder of its own.
        return contextlib.nullcontext()
    locks = temporary.users_folder() if storage.at(target).shared else target
    lock: contextlib.AbstractContextManager[object] = fasteners.InterProcessLock(
        f"{locks}/{key}.lock"
    )
    return lock


def _decoded(index: bytes) -> Members:
    found = msgspec.msgpack.decode(index, type=dict[bytes, ArchiveMember])
    return {name.decode(errors="surrogateescape"): member for name, member in found.items()}


def _counted(path: str, file: IO[bytes], run_id: str, write: Write) -> Write:
    watcher, size, written = progress.of(run_id), file.seek(0, 2), 0
    file.seek(0)
    watcher.total = size // 10**6

    def counting(block: bytes) -> None:
        nonlocal written
        if (written := written + len(block)) > limits.INFLATED_BYTES + limits.INFLATION * size:
            raise DataError(
                f"{path} unpacks to over {limits.INFLATION} times its size, and 4 GiB more. "
                "If that is meant, unpack it yourself."
            )
        watcher.done = file.tell() // 10**6
        write(block)

    return counting


def _folder_for(holder: Store) -> str:
    # A file on this machine's disk is not sent to a bucket, only to be read back.
    if folder and (holder.shared or not storage.at(folder).shared):
        return folder
    if not _temporary:
        _temporary.append(temporary.Folder())
    return storage.absolute(_temporary[0].path)
