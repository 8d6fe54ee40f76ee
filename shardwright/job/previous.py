"""A dataset that a job follows, or takes encoded images from."""

import dataclasses
import functools

import msgspec

from shardwright import storage
from shardwright.dataset.metadata import Metadata
from shardwright.dataset.stored import StoredDataset
from shardwright.errors import SourceChanged


class Uncommitted(msgspec.Struct):
    """The dataset that a run would have committed, had it not found copies in several splits."""

    metadata: Metadata
    places: dict[str, str]
    """Where in the output each shard lies that does not have its own name yet."""


class PreviousVersion(msgspec.Struct, frozen=True):
    """A dataset, as the launcher found it."""

    folder: str
    fingerprint: tuple[str, str]
    rows: int
    """The number of rows that it holds."""
    run: str | None
    """The run whose ledgers are whole, or None if the dataset has lost them."""
    history: str = ""
    """The path of its history. Without one, its ledgers or records tell what they can."""
    has_same_pixels: bool = False
    """True if its pixels were made with the settings that this job has."""
    is_first_pass: bool = False
    """The job itself has made it, and found the copies among its rows."""
    uncommitted: str = ""
    """The path of the file that describes it, if it never got a `dataset.json`."""

    is_base: bool = False
    is_appended_to: bool = False
    is_replaced: bool = False
    """The user has asked for a dataset of another source in its place."""
    is_fresh: bool = False
    """The user has asked that nothing of it be kept."""
    why_afresh: str = ""
    """A sentence that says why its splits are not kept, if they are not."""

    def open(self) -> StoredDataset:
        return _open(self)

    @property
    def metadata(self) -> Metadata:
        found = self.open().metadata
        assert found
        return found


@functools.lru_cache(4)
def _open(version: PreviousVersion) -> StoredDataset:
    if version.uncommitted:
        dataset = open_uncommitted(version.folder, version.uncommitted)
    else:
        dataset = StoredDataset.of(version.folder)
    if not dataset.metadata or dataset.metadata.fingerprint() != version.fingerprint:
        raise SourceChanged(f"{version.folder} was replaced while the job ran. Run it again.")
    return dataset


def open_uncommitted(folder: str, path: str) -> StoredDataset:
    try:
        found = msgspec.json.decode(storage.read(path), type=Uncommitted)
    except storage.Missing:
        raise SourceChanged(f"{folder} was replaced while the job ran. Run it again.") from None
    dataset = StoredDataset.described_by(folder, found.metadata)
    dataset.shards = [
        dataclasses.replace(shard, path=f"{folder}/{found.places.get(shard.name, shard.name)}")
        for shard in dataset.shards
    ]
    return dataset
