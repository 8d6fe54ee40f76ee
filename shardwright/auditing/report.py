"""The findings of an audit."""

import msgspec

from shardwright.manifest.split_names import usual_order

OF_COPIES = ("leak", "label_conflict", "duplicate")


class Member(msgspec.Struct, frozen=True):
    id: str
    split: str
    labels: tuple[str, ...]
    keep: bool
    size: tuple[int, int] | None
    row: int | None
    """Counts the source's rows from 0, where that is known."""
    place: tuple[int, int] | None
    """The number of its shard, and its own among that shard's samples."""


class Finding(msgspec.Struct, frozen=True):
    kind: str
    ids: list[str]
    splits: list[str]
    labels: list[str]
    message: str
    members: list[Member] = []
    """The images concerned. The best of a group of copies comes first."""

    @classmethod
    def about(cls, kind: str, members: list[Member], message: str) -> "Finding":
        splits = sorted({member.split for member in members} - {""}, key=usual_order)
        labels = sorted({label for member in members for label in member.labels})
        return cls(kind, [member.id for member in members], splits, labels, message, members)


class Audit(msgspec.Struct):
    images: int
    splits: dict[str, int]
    labels: dict[str, dict[str, int]]
    """The number of images that have each label, by split."""
    counts: dict[str, int]
    """The number of findings of each kind."""
    findings: list[Finding]
    warnings: list[str] = []
