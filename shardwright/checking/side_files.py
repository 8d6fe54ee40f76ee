"""Checks what lies beside the shards: `dataset.json` itself, the exports and the lists of rows."""

import contextlib
import csv
import io
from collections.abc import Iterator

from shardwright import storage
from shardwright.checking.report import Problem
from shardwright.dataset import metadata
from shardwright.dataset.exports import exports_for
from shardwright.dataset.exports.hugging_face import CARD
from shardwright.dataset.metadata import Metadata
from shardwright.dataset.stored import stray_names
from shardwright.job.model import Output
from shardwright.manifest import spreadsheet
from shardwright.planning.plan import ShardId
from shardwright.planning.status import Status
from shardwright.runtime import limits
from shardwright.workspace.folder import Workspace

csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.MANIFEST_ROW_CHARACTERS))


def check(folder: str, dataset: Metadata) -> Iterator[Problem]:
    present = set(storage.walk(folder))
    for name in stray_names(present, dataset):
        message = "it looks like a shard, but dataset.json does not list it"
        yield Problem(name, "stray_shard", message)
    for name in sorted(set(dataset.files) - present):
        yield Problem(name, "missing_file", "the file is missing")
    for kind in ("rejected", "filtered"):
        name, expected = f"{kind}.csv", getattr(dataset.rows, kind)
        unlisted = dataset.reasons.get(kind, {}).get(Status.LIMIT.reason, 0)
        count = sum(1 for _ in listed_rows(folder, name)) if name in present else expected
        if count not in (expected, expected - unlisted):
            yield Problem(name, "row_count", f"it lists {count:,} rows, not {expected:,}")
    for export in exports_for(dataset.recipe):
        # A dataset's card is for its owner to add to.
        yield from unlike(
            folder, {n: data for n, data in export.files(dataset).items() if n != CARD}
        )


def edits(folder: str, dataset: Metadata) -> Iterator[Problem]:
    """Names that were swapped in `dataset.json`, where every count may still add up."""

    def edited(message: str) -> Problem:
        return Problem(metadata.FILE_NAME, "edited_metadata", f"{message}. Convert again")

    for name, split in dataset.splits.items():
        for at, entry in enumerate(split.shards):
            own = ShardId(name, at, len(split.shards)).file_name(dataset.recipe, entry.records)
            if entry.name != own:
                yield edited(f"it lists {entry.name} under {name}, where {own} belongs")
                break
    # They are written in the order of their numbers.
    tables = [dataset.vocabulary, *(split.labels for split in dataset.splits.values())]
    orders = ([dataset.vocabulary.get(label, 0) for label in table] for table in tables)
    state = Workspace(Output(folder)).state()
    (which, meaning), recorded = dataset.fingerprint(), state and state.fingerprint
    if recorded and recorded[0] == which:
        if recorded[1] != meaning:
            yield edited("its labels or splits are not those that these shards were written with")
    elif any(numbers != sorted(numbers) for numbers in orders):
        yield edited("its labels are not in the order of their numbers, so it was edited")


def unlike(folder: str, expected: dict[str, bytes]) -> Iterator[Problem]:
    """A file that is missing is reported elsewhere."""
    for name, data in expected.items():
        with contextlib.suppress(storage.Missing):
            if storage.read(f"{folder}/{name}") != data:
                message = "it does not agree with the shards and dataset.json. Convert again"
                yield Problem(name, "wrong_file", message)


def listed_rows(folder: str, name: str) -> Iterator[dict[str, str]]:
    """The lines of rejected.csv or filtered.csv, as far as they can be read."""
    path = f"{folder}/{name}"
    with contextlib.suppress(storage.Missing, csv.Error), storage.at(path).open(path) as file:
        text = io.TextIOWrapper(file, "utf-8-sig", errors="replace", newline="")
        for line in csv.DictReader(text, restval=""):
            yield {key: spreadsheet.unguarded(cell) for key, cell in line.items() if key}
