"""The datasets that a reader draws from: one, or those of a mix, each with its cache."""

import dataclasses
import hashlib
import os
import posixpath
import shutil
from pathlib import Path

from shardwright import storage
from shardwright.dataset.stored import StoredDataset, StoredShard
from shardwright.errors import UsageError
from shardwright.runtime import parallel
from shardwright.storage.base import disk_errors
from shardwright.storage.disk_cache import DiskCache, size_in_bytes

_FOLDER = "shardwright-cache"


@dataclasses.dataclass(frozen=True)
class Part:
    dataset: StoredDataset
    weight: float = 1.0
    cache: DiskCache | None = None
    etags: dict[str, str | None] = dataclasses.field(default_factory=dict)
    """The versions of anybody's shards, which have no checksum to be cached under."""

    def key_of(self, shard: StoredShard) -> str:
        """Returns the name under which the cache holds this version of a shard."""
        version = shard.entry.checksum if shard.entry else self.etags.get(shard.path)
        return hashlib.sha256(f"{shard.path} {version}".encode()).hexdigest()[:32]

    def with_cache(
        self, folder: str | os.PathLike[str], size: int | str | None, *, keeps: bool = True
    ) -> "Part":
        """Without a size, the cache may take half of the room that it and the disk have."""
        if "://" in os.fspath(folder):
            raise UsageError(f"cache_dir must be a folder on this machine, not {folder}.")
        own = Path(storage.real(storage.absolute(folder)), _FOLDER)
        with disk_errors(str(own)):
            own.mkdir(parents=True, exist_ok=True)
            if size is None:
                held = sum(path.stat().st_size for path in own.glob("kept/*"))
                size = (held + shutil.disk_usage(own).free) // 2
        foreign = [shard.path for shard in self.dataset.shards if not shard.entry]
        etags = parallel.fetch(lambda path: storage.at(path).etag(path), foreign)
        part = dataclasses.replace(self, etags=dict(zip(foreign, etags, strict=True)))
        keys = frozenset(map(part.key_of, self.dataset.shards))
        cache = DiskCache(own, size_in_bytes(size), keys, keeps)
        cache.tidy()
        return dataclasses.replace(part, cache=cache)


def is_remote(shard: StoredShard) -> bool:
    """Asks about the folder, since a shard that is a tar would be looked up as an archive."""
    return storage.at(posixpath.dirname(shard.path)).slow
