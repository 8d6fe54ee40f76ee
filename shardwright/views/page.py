"""The validation report as one HTML page that needs no other file and runs no script."""

import base64
import collections
import contextlib
import io
import itertools
from pathlib import Path

import jinja2

from shardwright.checking.report import Report
from shardwright.dataset.stored import StoredDataset
from shardwright.errors import ShardwrightError
from shardwright.views import preview, text

SIGNATURE = b": validation report</title>"
_BARS = 30
_GALLERY_LABELS, _PICTURES_PER_LABEL, _UNLABELLED_PICTURES = 24, 4, 12
_SAMPLES_SEARCHED = 3000
_THUMBNAIL = 128

Bars = list[tuple[str, int]]


def render(target: str, report: Report, dataset: StoredDataset | None) -> bytes:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"size": text.size, "number": "{:,}".format}
    environment.filters["first_of_each_kind"] = text.first_of_each_kind
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    totals: collections.Counter[str] = collections.Counter()
    for split in report.splits.values():
        totals.update(split.labels)
    charts = {
        table: {
            name: _largest(getattr(split, table))
            for name, split in report.splits.items()
            if getattr(split, table)
        }
        for table in ("labels", "boxes", "pixels")
    }
    page = template.render(
        name=target.rstrip("/").rpartition("/")[2],
        report=report,
        label_count=len(totals),
        charts=charts,
        label_sizes=_by_magnitude(list(totals.values())) if len(totals) > _BARS else [],
        image_sizes=_largest(report.image_sizes, 10),
        shard_sizes=[(s.name, s.size) for s in sorted(report.shards, key=lambda s: -s.size)],
        gallery=_gallery(dataset, [label for label, _ in totals.most_common(_GALLERY_LABELS)])
        if dataset
        else {},
    )
    return page.encode(errors="backslashreplace")


def _largest(counts: dict[str, int], most: int = _BARS) -> tuple[Bars, int, int]:
    """The bars, and how many entries and how much of the total they leave out."""
    bars = list(counts.items())
    if len(bars) > most:
        bars.sort(key=lambda bar: -bar[1])
    return bars[:most], len(bars[most:]), sum(count for _, count in bars[most:])


def _by_magnitude(counts: list[int]) -> Bars:
    bins = collections.Counter(count.bit_length() for count in counts)
    return [
        (f"{1 << b - 1:,} to {(1 << b) - 1:,}" if b > 1 else "1", bins[b]) for b in sorted(bins)
    ]


def _gallery(dataset: StoredDataset, labels: list[str]) -> dict[str, list[tuple[str, str]]]:
    """Pictures as data, by label, from the first samples of each split."""
    found: dict[str, list[tuple[str, str]]] = {label: [] for label in labels or [""]}
    wanted = _PICTURES_PER_LABEL if labels else _UNLABELLED_PICTURES
    for split in dataset.splits[:3]:
        stored = itertools.chain.from_iterable(map(dataset.samples, dataset.select(split)))
        with contextlib.suppress(ShardwrightError):  # The report itself lists the damage.
            for fields in itertools.islice(stored, _SAMPLES_SEARCHED):
                dataset.features.check_schema(fields)
                names = dataset.label_names(fields) or [""]
                # The rarest first, or a label that never comes alone would get no picture.
                lacking = (n for n in reversed(found) if n in names and len(found[n]) < wanted)
                label = min(lacking, key=lambda name: len(found[name]), default=None)
                if label is not None and (
                    image := preview.picture(dataset, fields, _THUMBNAIL * (1 if labels else 2))
                ):
                    image.save(buffer := io.BytesIO(), "JPEG", quality=75)
                    found[label].append(
                        (base64.b64encode(buffer.getvalue()).decode(), dataset.id_of(fields) or "")
                    )
                if all(len(pictures) >= wanted for pictures in found.values()):
                    break
    return {label: pictures for label, pictures in sorted(found.items()) if pictures}
