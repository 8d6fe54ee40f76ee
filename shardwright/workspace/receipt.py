"""The receipt of a shard says what went into it, and is saved before any of its files appears."""

import msgspec

from shardwright.containers.fields import Kind
from shardwright.dataset.metadata import ShardEntry
from shardwright.features.base import Observed
from shardwright.manifest.rows import Row, RowIssue
from shardwright.planning.plan import ShardId
from shardwright.storage.base import Checksum


class ObservedCounts(msgspec.Struct):
    """The sum of what encoding has noticed about some rows."""

    rows_by_code: dict[str, int] = {}
    mask_values: set[int] = set()
    boxes: int = 0
    units_left_out: int = 0
    first_rows: dict[str, str] = {}
    """The least id among the rows that have a code or a mask value, by that code or value."""
    bucketed: int = 0
    cropped: float = 0
    most_cropped: float = 0
    """The samples put into buckets, and the sum and the largest of the shares cut off them."""

    def add(self, observed: Observed, row: Row) -> None:
        """A row whose units are encoded in several ranges counts for a warning only once."""
        for sign in (*observed.warning_codes, *observed.mask_values):
            self._note(str(sign), row.id)
        for code in () if row.first_unit else observed.warning_codes:
            self.rows_by_code[code] = self.rows_by_code.get(code, 0) + 1
        self.mask_values |= observed.mask_values
        self.boxes += observed.boxes
        self.units_left_out += observed.units_left_out
        if observed.cropped:
            self.bucketed += len(observed.cropped)
            self.cropped += sum(observed.cropped)
            self.most_cropped = max(self.most_cropped, *observed.cropped)

    def _note(self, sign: str, name: str) -> None:
        self.first_rows[sign] = min(name, self.first_rows.get(sign, name))

    def merge(self, other: "ObservedCounts") -> None:
        for sign, name in other.first_rows.items():
            self._note(sign, name)
        for code, rows in other.rows_by_code.items():
            self.rows_by_code[code] = self.rows_by_code.get(code, 0) + rows
        self.mask_values |= other.mask_values
        self.boxes += other.boxes
        self.units_left_out += other.units_left_out
        self.bucketed += other.bucketed
        self.cropped += other.cropped
        self.most_cropped = max(self.most_cropped, other.most_cropped)


class Receipt(msgspec.Struct, rename={"shard_id": "slot", "issues": "notes"}):
    shard_id: ShardId
    entry: ShardEntry
    extra_files: list[str]
    inputs: str
    """A digest of the rows, the recipe and the codecs' versions."""
    sources: str
    """A digest of each source file's etag."""
    labels: dict[int, int]
    issues: list[RowIssue]
    ids: list[str]
    rows: int = 0
    """How many rows lie in the shard with all their samples."""
    cached_rows: int = 0
    """How many of those were written without decoding an image."""
    partial_rows: dict[int, bool] = {}
    """The index of each row of which it holds some units, and whether any of those was decoded."""
    added: list[tuple[tuple[str, Kind, int], int]] = []
    """The keys that a user's step added, each with its kind and number of values, and a count."""
    observed: ObservedCounts = msgspec.field(default_factory=ObservedCounts)
    checksums: dict[str, Checksum] = {}
    placed: list[str] = []
    """Release d41480d listed here the files that went straight into the output."""
    ledger: Checksum | None = None
    pixels: str = ""
    """A digest of the settings that made the pixels."""
    index: bytes = b""
    """The shard's section of `records.index`."""

    @property
    def files(self) -> list[str]:
        return [self.entry.name, *self.extra_files]
