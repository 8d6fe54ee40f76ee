"""The findings of an audit."""

from collections.abc import Iterable

import msgspec

from shardwright.auditing.by_model.views import LabelledBox
from shardwright.errors import brief
from shardwright.manifest.split_names import usual_order
from shardwright.notices import Notice

OF_COPIES = ("leak", "label_conflict", "duplicate")
OF_GROUPS = (*OF_COPIES, "similar")
BY_MODEL = ("similar", "wrong_label", "outlier")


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
    box: LabelledBox | None = None
    """The box that a finding is about, if it is not about the whole image."""

    @property
    def image(self) -> tuple[object, ...]:
        """The same for all members that stand for one image."""
        return self.id, self.split, self.row, self.place


class Finding(msgspec.Struct, frozen=True):
    kind: str
    ids: list[str]
    splits: list[str]
    labels: list[str]
    message: str
    members: list[Member] = []
    """The images concerned. The best of a group of copies comes first."""
    score: float | None = None
    """How bad a finding of a model is. It compares only with others of its kind."""
    suggested: str | None = None
    """For a wrong label, the one that fits better."""

    @classmethod
    def about(
        cls, kind: str, members: list[Member], message: str, score: float | None = None
    ) -> "Finding":
        splits = sorted({member.split for member in members} - {""}, key=usual_order)
        labels = sorted({label for member in members for label in member.labels})
        ids, score = [member.id for member in members], score and round(score, 6)
        return cls(kind, ids, splits, labels, message, members, score)


class Audit(msgspec.Struct):
    images: int
    splits: dict[str, int]
    labels: dict[str, dict[str, int]]
    """The number of images that have each label, by split."""
    counts: dict[str, int]
    """The number of findings of each kind."""
    findings: list[Finding]
    warnings: list[str] = []
    typical: dict[str, list[Member]] = {}
    """A few clear images of each label that a model's finding names."""
    embedded: int = 0
    """How many pictures and boxes the model ran on. The cache had the others."""
    warning_codes: list[str] = []
    """The code of each warning."""

    def add_warnings(self, notices: Iterable[Notice]) -> None:
        for notice in notices:
            self.warnings.append(brief(notice.message))
            self.warning_codes.append(notice.code)
