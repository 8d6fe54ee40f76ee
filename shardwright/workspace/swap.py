"""Carries out a swap that is recorded in the state.

Any number of jobs may do so at once, and any may stall and wake much later. So a file is moved
from a name that is gone once the swap is over, and removed only at a version that was seen while
the swap was still recorded.
"""

import itertools

import msgspec

from shardwright import storage
from shardwright.dataset import metadata
from shardwright.runtime import parallel
from shardwright.storage.base import ABSENT, Conflict
from shardwright.workspace.folder import Swap, Workspace


def complete_swap(workspace: Workspace, *, just_checked: bool = False) -> Swap | None:
    """Returns the swap, if there was one. It reads no source."""
    version, state = workspace.version(), workspace.state()
    if state is None or state.swap is None:
        return None
    swap, store, marker = state.swap, workspace.store, metadata.FILE_NAME

    def move(name: str) -> None:
        store.move(workspace.staged(name, swap.move[name], state.run), workspace.path(name))

    def is_wrong(name: str) -> bool:
        return storage.checksum(workspace.path(name)) != swap.move[name]

    def remove(names: list[str]) -> None:
        paths = list(map(workspace.path, names))
        seen = dict(zip(paths, parallel.fetch(store.version, paths), strict=True))
        present = [path for path in paths if seen[path] != ABSENT]
        if marker in names and not is_wrong(marker):  # It is the new one already.
            return
        if present and workspace.version() == version:
            list(parallel.fetch(lambda path: store.delete(path, seen[path]), present))

    if marker in swap.move:
        remove([marker])  # So that half of each dataset is never taken for a whole one.
    remove(swap.remove)
    for folder in sorted({name.rpartition("/")[0] for name in swap.remove} - {""}, reverse=True):
        store.prune(workspace.path(folder))
    others = [name for name in swap.move if name != marker]
    list(parallel.fetch(move, others))
    unchecked = [] if just_checked else others
    lost = list(itertools.compress(unchecked, parallel.fetch(is_wrong, unchecked)))
    if marker in swap.move and not lost:
        move(marker)
    try:
        workspace.save_state(msgspec.structs.replace(state, swap=None), version)
    except Conflict:
        return swap  # Another job has completed it.
    if lost:
        return None  # The next conversion writes those files again.
    if swap.summary:
        workspace.tidy(state)
    return swap
