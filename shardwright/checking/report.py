"""The report of a validation."""

import msgspec


class Problem(msgspec.Struct, frozen=True, order=True):
    file: str
    kind: str
    message: str
    ids: tuple[str, ...] = ()
    """The id of every sample or row that it concerns, where they are known."""
    samples: tuple[tuple[str, int, str], ...] = ()
    """The file, number and id of the first few samples of a leak."""


class SplitReport(msgspec.Struct, omit_defaults=True):
    records: int
    samples: int
    labels: dict[str, int]
    """Samples that have each label."""
    boxes: dict[str, int] = {}
    pixels: dict[str, int] = {}
    categories: dict[str, dict[str, int]] = {}
    """The counts of the labels that have a vocabulary of their own, by their feature's key."""


class ShardSummary(msgspec.Struct):
    name: str
    split: str
    records: int
    size: int


class Report(msgspec.Struct):
    ok: bool
    records: int
    samples: int
    splits: dict[str, SplitReport]
    problems: list[Problem]
    warnings: list[Problem]
    shards: list[ShardSummary] = []
    image_sizes: dict[str, int] = {}
    rows: dict[str, int] = {}
    reasons: dict[str, dict[str, int]] = {}

    def __bool__(self) -> bool:
        return self.ok

    @classmethod
    def of_failure(cls, problem: Problem) -> "Report":
        return cls(False, 0, 0, {}, [problem], [])
