"""The summary of what a conversion did, or would do."""

import itertools
from collections.abc import Iterable

import msgspec

from shardwright.dataset import bucket_lists
from shardwright.dataset.metadata import Metadata
from shardwright.errors import brief
from shardwright.notices import Notice

NAMES_SHOWN = 10


class Renumbering(msgspec.Struct, frozen=True):
    label: str
    old: int
    new: int


class Changes(msgspec.Struct, frozen=True):
    """Counts of rows. `moved` is to another split, and `renamed` to another id."""

    added: int
    removed: int
    changed: int
    relabelled: int
    moved: int
    renamed: int
    renumbered: list[Renumbering]
    renamed_labels: dict[str, str]


class Summary(msgspec.Struct, frozen=True):
    """`written` counts rows, and `splits` their samples."""

    output: str
    read: int
    written: int
    rejected: int
    filtered: int
    splits: dict[str, int]
    labels: int
    shards: int
    reused_shards: int
    size: int
    reasons: dict[str, dict[str, int]]
    warnings: list[str]
    layout: str = ""
    label_names: list[str] = []
    """The first few."""
    splits_from: str = ""
    decoded: int = 0
    """Rows that this job wrote from their files, and did not take from an earlier run."""
    changes: Changes | None = None
    """The differences from the base, or else from the dataset that was there."""
    warning_codes: list[str] = []
    """The code of each warning."""
    buckets: dict[str, int] = {}
    """With aspect buckets, the samples of each size, the fullest first."""
    cropped: float = 0
    most_cropped: float = 0
    """The mean and the largest share of an image that was cut off to fit its bucket."""
    licences: list[str] = []
    """The licence and citation files that were copied from the source."""

    @classmethod
    def of_dataset(cls, folder: str, dataset: Metadata) -> "Summary":
        shards = [shard for split in dataset.splits.values() for shard in split.shards]
        return cls(
            output=folder,
            read=dataset.rows.read,
            written=dataset.rows.written,
            rejected=dataset.rows.rejected,
            filtered=dataset.rows.filtered,
            splits={name: split.samples for name, split in dataset.splits.items()},
            labels=len(dataset.labels.names),
            shards=len(shards),
            reused_shards=0,
            size=sum(shard.size for shard in shards),
            reasons=dataset.reasons,
            warnings=[],
            label_names=list(dataset.vocabulary)[:NAMES_SHOWN],
            buckets=bucket_lists.counts(shards),
        )

    def notices(self) -> list[Notice]:
        # A swap that an earlier release left unfinished holds a summary without codes.
        pairs = itertools.zip_longest(self.warning_codes, self.warnings, fillvalue="")
        return [Notice(code, message) for code, message in pairs]

    def with_warnings(self, notices: Iterable[Notice]) -> "Summary":
        """Returns the summary with these warnings in place of its own."""
        listed = list(notices)
        return msgspec.structs.replace(
            self,
            warnings=[brief(notice.message) for notice in listed],
            warning_codes=[notice.code for notice in listed],
        )
