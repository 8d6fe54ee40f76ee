"""Adds up the shards' results, and holds them against `dataset.json` and the listed rows."""

import collections
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from shardwright.checking import side_files
from shardwright.checking.report import Problem, Report, ShardSummary, SplitReport
from shardwright.checking.shards import ShardResult
from shardwright.dataset import metadata
from shardwright.dataset.metadata import Metadata
from shardwright.dataset.stored import StoredDataset
from shardwright.errors import some
from shardwright.features.category import CategoryFeature
from shardwright.manifest.vocabulary import is_integer

_WARNINGS = ("duplicate", "leak", "repeated_id", "absent_label", "not_compared")
_SIZES_KEPT = 2000


@dataclass
class Totals:
    """The results of some shards and some groups of samples. Any two merge, in any order."""

    results: dict[str, ShardResult] = field(default_factory=dict)
    tallies: dict[str, collections.Counter[tuple[str, str]]] = field(default_factory=dict)
    findings: list[Problem] = field(default_factory=list)

    @classmethod
    def of(cls, result: ShardResult) -> "Totals":
        bare = dataclasses.replace(result, tallies=collections.Counter())
        return cls({result.shard.name: bare}, {result.shard.split: result.tallies})

    def merge(self, other: "Totals") -> "Totals":
        self.results |= other.results
        for split, tally in other.tallies.items():
            self.tallies.setdefault(split, collections.Counter()).update(tally)
        self.findings += other.findings
        return self


def reconcile(dataset: StoredDataset, totals: Totals, *, strict: bool) -> Report:
    findings, tallies = totals.findings, {name: totals.tallies[name] for name in dataset.splits}
    shards = [totals.results[shard.name] for shard in dataset.shards]
    splits = {name: _split(dataset, name, shards, tally) for name, tally in tallies.items()}
    problems = [_named_if_swapped(p, result, dataset) for result in shards for p in result.problems]
    if dataset.metadata:
        damaged = {result.shard.split for result in shards if result.problems}
        miscounts = list(_against_metadata(dataset.metadata, splits, damaged))
        problems += miscounts or side_files.edits(dataset.target, dataset.metadata)
        problems += side_files.check(dataset.target, dataset.metadata)
    listed = [*sorted(findings, key=lambda one: (one.kind, one)), *_absent_labels(splits)]
    if dataset.metadata and dataset.metadata.appended:
        listed = _without_earlier_sources(listed)
    problems += [problem for problem in listed if problem.kind not in _WARNINGS]
    warnings = [problem for problem in listed if problem.kind in _WARNINGS]
    if strict:
        problems += (one for one in warnings if one.kind != "not_compared")
        warnings = [one for one in warnings if one.kind == "not_compared"]
    sizes = collections.Counter(_table(sum(tallies.values(), collections.Counter()), "sizes"))
    return Report(
        ok=not problems,
        records=sum(split.records for split in splits.values()),
        samples=sum(split.samples for split in splits.values()),
        splits=splits,
        problems=problems,
        warnings=warnings,
        shards=[ShardSummary(r.shard.name, r.shard.split, r.records, r.size) for r in shards],
        image_sizes=dict(sorted(sizes.items(), key=lambda item: (-item[1], item[0]))[:_SIZES_KEPT]),
        rows=msgspec.to_builtins(dataset.metadata.rows) if dataset.metadata else {},
        reasons=dataset.metadata.reasons if dataset.metadata else {},
    )


def _without_earlier_sources(findings: list[Problem]) -> list[Problem]:
    """Only the source that was appended last is known, and the other records have no row in it."""
    if not (count := sum(one.kind == "extra_record" for one in findings)):
        return findings
    message = f"{count:,} record(s) are not of the source that was appended, and were not compared"
    others = (one for one in findings if one.kind != "extra_record")
    return [*others, Problem("", "not_compared", message)]


def _table(tally: collections.Counter[tuple[str, str]], table: str) -> dict[str, int]:
    return {entry: count for (name, entry), count in tally.items() if name == table}


def _split(
    dataset: StoredDataset,
    name: str,
    shards: list[ShardResult],
    tally: collections.Counter[tuple[str, str]],
) -> SplitReport:
    def position(item: tuple[str, int]) -> tuple[int, str]:
        label = item[0]
        return dataset.vocabulary.numbers.get(label, int(label) if is_integer(label) else 0), label

    own = [result for result in shards if result.shard.split == name]
    labels, boxes, pixels = (
        dict(sorted(_table(tally, table).items(), key=position))
        for table in ("labels", "boxes", "pixels")
    )
    categories = {
        key: {label: tally[f"category {key}", label] for label in feature.vocabulary.numbers}
        for key, feature in dataset.features.having(CategoryFeature).items()
    }
    records, samples = sum(r.records for r in own), sum(r.samples for r in own)
    return SplitReport(records, samples, labels, boxes, pixels, categories)


def _named_if_swapped(problem: Problem, result: ShardResult, dataset: StoredDataset) -> Problem:
    if problem.kind in ("checksum", "record_count"):
        for other in dataset.shards:
            if (
                other != result.shard
                and other.entry
                and (other.entry.size, other.entry.crc32c) == (result.size, result.crc32c)
            ):
                return Problem(problem.file, "swapped_shard", f"it holds the bytes of {other.name}")
    return problem


def _against_metadata(
    dataset: Metadata, found: dict[str, SplitReport], damaged: set[str]
) -> Iterator[Problem]:
    for name, promised in dataset.splits.items():
        actual = found.get(name, SplitReport(0, 0, {}))
        if name in damaged:
            continue
        if (actual.records, actual.samples) != (promised.records, promised.samples):
            message = f"{name} has {actual.records:,} records, not {promised.records:,}"
            yield Problem(metadata.FILE_NAME, "record_count", message)
        elif differing := sorted(
            {label for label, _ in actual.labels.items() ^ promised.labels.items()}
        ):
            message = f"in {name}, the records' counts differ from it for {some(differing)}"
            yield Problem(metadata.FILE_NAME, "label_count", message)
    rows = dataset.rows
    stored = sum(split.samples for split in dataset.splits.values())
    promised_samples = rows.written if rows.samples is None else rows.samples
    if promised_samples != stored or rows.written + rows.rejected + rows.filtered != rows.read:
        yield Problem(
            metadata.FILE_NAME,
            "row_count",
            f"{stored:,} stored, {rows.rejected:,} rejected and {rows.filtered:,} filtered rows "
            f"are not the {rows.read:,} that were read, with {rows.written:,} written",
        )


def _absent_labels(splits: dict[str, SplitReport]) -> Iterator[Problem]:
    used = dict.fromkeys(label for split in splits.values() for label in split.labels)
    for name, split in splits.items():
        if split.labels and (absent := [label for label in used if label not in split.labels]):
            yield Problem(
                "", "absent_label", f"{name} lacks {len(absent):,} label(s): {some(absent)}"
            )
