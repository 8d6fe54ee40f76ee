"""A finished dataset that a job follows, or takes encoded images from."""

import functools

import msgspec

from shardwright.dataset.stored import StoredDataset
from shardwright.errors import DataError


class PreviousVersion(msgspec.Struct, frozen=True):
    """A finished dataset, as the launcher found it."""

    folder: str
    fingerprint: tuple[str, str]
    rows: int
    """The number of rows that it holds."""
    run: str | None
    """The run whose ledgers are whole, or None if the dataset has lost them."""
    is_base: bool = False
    is_first_pass: bool = False
    """The job itself has made it, to find the copies among its rows."""
    has_same_pixels: bool = False
    """True if its pixels were made with the settings that this job has."""

    def open(self) -> StoredDataset:
        return _open(self)


@functools.lru_cache(4)
def _open(version: PreviousVersion) -> StoredDataset:
    dataset = StoredDataset.of(version.folder)
    if not dataset.metadata or dataset.metadata.fingerprint() != version.fingerprint:
        raise DataError(f"{version.folder} was replaced while the job ran. Run it again.")
    return dataset
