"""Results as plain text for a terminal."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from shardwright.checking.report import Problem, Report
from shardwright.errors import cut, some

if TYPE_CHECKING:
    from shardwright.auditing.report import Audit
    from shardwright.checking.comparing import Diff
    from shardwright.checking.moments import Stats
    from shardwright.job.summary import Changes, Summary
    from shardwright.views.extract import Extraction

_KINDS_OF_CHANGE = {
    "added": "added", "removed": "removed", "changed": "changed", "relabelled": "relabelled",
    "moved": "moved to another split", "renamed": "with a new id",
}  # fmt: skip
KINDS_OF_FINDING = {
    "leak": "copies in several splits",
    "label_conflict": "copies with different labels",
    "duplicate": "copies within a split",
    "similar": "shots of one scene in several splits",
    "wrong_label": "labels that a model doubts",
    "outlier": "far from every class",
    "unreadable": "rows that give no image",
    "blank": "black, white or flat",
    "blurry": "no sharp edge",
    "tiny": "far smaller than the rest",
    "odd_aspect": "far more oblong than the rest",
    "empty_caption": "images without a caption",
    "repeated_caption": "one caption on very many images",
    "rare_label": "very few images",
    "imbalance": "the largest and the smallest class",
    "label_shift": "shares that differ between splits",
}
_FINDINGS_SHOWN = 5
_LABELS_SHOWN = 40
_SPLITS_SHOWN = 10
_SHOWN_OF_A_KIND = 10
_LONGEST_LINE = 600


def printable(text: object) -> str:
    """Users' text cannot move the cursor or recolour the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def table(rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Columns with numbers in them are set right, and the others left."""
    listed = list(rows)
    cells = [[f"{c:,}" if isinstance(c, int) else printable(c) for c in row] for row in listed]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    numeric = [
        any(isinstance(c, int | float) for c in column) for column in zip(*listed, strict=True)
    ]
    for row in cells:
        padded = (
            c.rjust(w) if n else c.ljust(w) for c, w, n in zip(row, widths, numeric, strict=True)
        )
        yield "  ".join(padded).rstrip()


def reasons(counts: dict[str, int]) -> str:
    return some((f"{count:,} {reason}" for reason, count in counts.items()), 8)


def conversion(done: "Summary", output: str, seconds: float) -> Iterator[str]:
    samples = sum(done.splits.values())
    several = f" as {counted(samples, 'record')}" if samples != done.written else ""
    yield (
        f"Wrote {done.written:,} of {counted(done.read, 'row')}{several} to {printable(output)}: "
        f"{counted(done.shards, 'shard')}, {size(done.size)}, {seconds:.1f} s"
    )
    splits = some((f"{printable(name)} {count:,}" for name, count in done.splits.items()), 12)
    names = ", ".join(printable(cut(name, 24)) for name in done.label_names[:5])
    labels = f"{counted(done.labels, 'label')}: {names}{', ...' if done.labels > 5 else ''}"
    yield f"  {splits}; {labels if done.labels else 'no class labels'}"
    origin = f"splits from {printable(done.splits_from)}" if done.splits_from else "no splits given"
    yield f"  layout {done.layout}; {origin}"
    if done.buckets:
        fullest = some((f"{name} {count:,}" for name, count in done.buckets.items()), 8)
        yield f"  {counted(len(done.buckets), 'bucket')}: {fullest}"
    if done.most_cropped:
        yield f"  cropped {done.cropped:.1%} on average, and {done.most_cropped:.1%} at most"
    if changes := done.changes:
        counts = {kind: getattr(changes, kind) for kind in _KINDS_OF_CHANGE}
        yield f"  changes: {_changes(counts)}; decoded {done.decoded:,}"
        yield from (f"  {line}" for line in _label_changes(changes))
    if done.licences:
        yield f"  carried along: {some(done.licences)}"
    if done.reused_shards:
        yield f"  kept {counted(done.reused_shards, 'shard')} from an earlier run"
    for kind, counts in done.reasons.items():
        where = "" if counts.keys() == {"limit"} else f" (see {kind}.csv)"
        yield f"  {kind}: {reasons(counts)}{where}"


def _changes(counts: dict[str, int]) -> str:
    return ", ".join(f"{n:,} {_KINDS_OF_CHANGE[kind]}" for kind, n in counts.items() if n) or "none"


def _label_changes(found: "Changes | Diff") -> Iterator[str]:
    if found.renamed_labels:
        names = (f"{old} to {new}" for old, new in found.renamed_labels.items())
        yield printable(f"classes renamed: {some(names)}")
    if found.renumbered:
        numbers = (f"{one.label} {one.old} to {one.new}" for one in found.renumbered)
        yield printable(f"labels renumbered: {some(numbers)}")


def difference(found: "Diff") -> Iterator[str]:
    for title, counts in (("split", found.splits), ("label", found.labels)):
        ranked = sorted(
            counts.items(), key=lambda item: item[1].old == item[1].new and not item[1].added
        )
        rows = [[name, c.old, c.new, c.added, c.removed] for name, c in ranked[:_LABELS_SHOWN]]
        if rows and not found.same:
            yield from table([[title, "old", "new", "added", "removed"], *rows])
            if len(counts) > len(rows):
                yield f"and {len(counts) - len(rows):,} more (see --json)"
            yield ""
    for kind in _KINDS_OF_CHANGE:
        listed = getattr(found, kind)
        for one in listed[:_SHOWN_OF_A_KIND]:
            change = one if isinstance(one, str) else f"{one.id}: {one.old} to {one.new}"
            if kind == "changed" and (what := found.details.get(one)):
                more = f"; and {len(what) - 3:,} more (see --json)" if len(what) > 3 else ""
                change += f": {'; '.join(what[:3])}{more}"
            yield printable(
                cut(
                    f"{kind}: {one.old} to {one.new}" if kind == "renamed" else f"{kind}: {change}",
                    _LONGEST_LINE,
                )
            )
        if len(listed) > _SHOWN_OF_A_KIND:
            yield f"{kind}: and {len(listed) - _SHOWN_OF_A_KIND:,} more (see --json)"
    yield from _label_changes(found)
    for key, setting in found.settings.items():
        yield printable(
            cut(f"setting: {key} was {setting.old!r} and is {setting.new!r}", _LONGEST_LINE)
        )
    changes = _changes({kind: len(getattr(found, kind)) for kind in _KINDS_OF_CHANGE})
    if found.same:
        yield f"The same: {counted(sum(c.new for c in found.splits.values()), 'sample')}."
    else:
        yield f"They differ: {'in their label numbers' if changes == 'none' else changes}."


def validation(report: Report) -> Iterator[str]:
    splits = report.splits
    batched = report.samples > report.records
    if splits:
        has_boxes = any(split.boxes for split in splits.values())
        rows = _label_rows("label", {n: {} if has_boxes else s.labels for n, s in splits.items()})
        rows = rows or [["", *splits]]
        if batched:
            rows.append(["samples", *(s.samples for s in splits.values())])
        yield from table(_narrow([*rows, ["records", *(s.records for s in splits.values())]]))
        for title in ("boxes", "pixels"):
            if rows := _label_rows(title, {n: getattr(s, title) for n, s in splits.items()}):
                yield from ("", *table(_narrow(rows)))
        for key in next(iter(splits.values())).categories:
            if rows := _label_rows(key, {n: s.categories[key] for n, s in splits.items()}):
                yield from ("", *table(_narrow(rows)))
        yield ""
    yield from _findings("warning", report.warnings)
    yield from _findings("problem", report.problems)
    if not report.ok:
        yield f"FAILED: {counted(len(report.problems), 'problem')}."
        return
    verdict = f"OK: {counted(report.records, 'record')} in {counted(len(report.shards), 'shard')}"
    if report.rows:
        parts = (
            f"{report.rows[k]:,} {k}"
            for k in ("written", "rejected", "filtered")
            if k != "filtered" or report.rows[k]
        )
        verdict += f"; {report.rows['read']:,} rows read = {' + '.join(parts)}"
    yield verdict + "."


def audit(found: "Audit") -> Iterator[str]:
    seen: collections.Counter[str] = collections.Counter()
    for finding in found.findings:
        seen[kind := finding.kind] += 1
        if seen[kind] == 1:
            yield f"{kind}: {found.counts[kind]:,} ({KINDS_OF_FINDING.get(kind, kind)})"
        if seen[kind] <= _FINDINGS_SHOWN:
            line = ": ".join(filter(None, (finding.message.rstrip("."), some(finding.ids, 3))))
            yield "  " + printable(cut(line, _LONGEST_LINE))
        elif seen[kind] == _FINDINGS_SHOWN + 1:
            yield (
                f"  and {found.counts[kind] - _FINDINGS_SHOWN:,} more (see --report, "
                "--csv or --json)"
            )
    splits = some((f"{printable(name)} {count:,}" for name, count in found.splits.items()), 12)
    yield (
        f"{counted(len(found.findings), 'finding')} in "
        f"{counted(found.images, 'image')}{f' ({splits})' if splits else ''}."
    )


def extraction(done: "Extraction", folder: str) -> Iterator[str]:
    splits = some((f"{printable(name)} {count:,}" for name, count in done.splits.items()), 12)
    yield f"Extracted {counted(done.samples, 'sample')} to {printable(folder)}"
    yield f"  {splits}; layout {done.layout}"


def statistics(stats: "Stats") -> Iterator[str]:
    for key, found in stats.features.items():
        bands = enumerate(zip(found.mean, found.variance, found.std, strict=True))
        rows = [[str(band), *(float(f"{v:.9g}") for v in values)] for band, values in bands]
        yield from (*table([[key, "mean", "variance", "std"], *rows]), "")
    yield f"Measured {counted(stats.rows, 'row')}; rejected {len(stats.rejected):,}."
    yield from (printable(f"  row {n.row}, {n.path}: {n.detail}") for n in stats.rejected[:10])


def _label_rows(title: str, counts: dict[str, dict[str, int]]) -> list[list[object]]:
    labels = list(dict.fromkeys(label for split in counts.values() for label in split))
    rows: list[list[object]] = [
        [label, *(split.get(label, 0) for split in counts.values())]
        for label in labels[:_LABELS_SHOWN]
    ]
    if rest := labels[_LABELS_SHOWN:]:
        sums = (sum(split.get(label, 0) for label in rest) for split in counts.values())
        rows.append([f"{len(rest):,} more (see --json)", *sums])
    return [[title, *counts], *rows] if rows else []


def _narrow(rows: list[list[Any]]) -> list[list[Any]]:
    """Splits past the first few share one column."""
    end = 1 + _SPLITS_SHOWN
    if len(rows[0]) <= end + 1:
        return rows
    heading = [*rows[0][:end], f"{len(rows[0]) - end:,} more"]
    return [heading, *([*row[:end], sum(row[end:])] for row in rows[1:])]


def first_of_each_kind(problems: list[Problem], most: int) -> Iterator[Problem]:
    """Then a line for each kind that has more."""
    seen: collections.Counter[str] = collections.Counter()
    for problem in problems:
        seen[problem.kind] += 1
        if seen[problem.kind] <= most:
            yield problem
    for kind, count in seen.items():
        if count > most:
            more = f"and {count - most:,} more of the kind {kind} (see --json)"
            yield Problem("", kind, more)


def _findings(word: str, problems: list[Problem]) -> Iterator[str]:
    for problem in first_of_each_kind(problems, _SHOWN_OF_A_KIND):
        line = ": ".join(filter(None, (word, problem.file, problem.message)))
        yield printable(f"{line[:_LONGEST_LINE]}..." if len(line) > _LONGEST_LINE else line)
