"""The validation report as one HTML page that needs no other file and runs no script."""

import collections
import contextlib
import itertools
from pathlib import Path

import jinja2

from shardwright.checking.report import Report
from shardwright.dataset.stored import StoredDataset
from shardwright.errors import ShardwrightError, cut
from shardwright.views import preview, text, thumbnails

SIGNATURE = b": validation report</title>"
_BARS = 30
_GALLERY_LABELS, _PICTURES_PER_LABEL, _UNLABELLED_PICTURES = 24, 4, 12
_SAMPLES_SEARCHED = 3000
_THUMBNAIL = 128
_LEAKS = 30

Bars = list[tuple[str, int]]


def fill(template: str, target: str, **values: object) -> bytes:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, loader=loader
    )
    environment.filters |= {
        "size": text.size,
        "number": "{:,}".format,
        "counted": text.counted,
        "cut": cut,
    }
    environment.filters["first_of_each_kind"] = text.first_of_each_kind
    name = target.rstrip("/").rpartition("/")[2]
    return (
        environment.get_template(template)
        .render(name=name, **values)
        .encode(errors="backslashreplace")
    )


def render(target: str, report: Report, dataset: StoredDataset | None) -> bytes:
    totals: collections.Counter[str] = collections.Counter()
    for split in report.splits.values():
        totals.update(split.labels)
    charts = {
        table: {
            name: largest(getattr(split, table))
            for name, split in report.splits.items()
            if getattr(split, table)
        }
        for table in ("labels", "boxes", "pixels")
    }
    return fill(
        "page.html",
        target,
        leaks=_leaks(dataset, report) if dataset else [],
        report=report,
        label_count=len(totals),
        charts=charts,
        label_sizes=_by_magnitude(list(totals.values())) if len(totals) > _BARS else [],
        image_sizes=largest(report.image_sizes, 10),
        shard_sizes=[(s.name, s.size) for s in sorted(report.shards, key=lambda s: -s.size)],
        gallery=_gallery(dataset, [label for label, _ in totals.most_common(_GALLERY_LABELS)])
        if dataset
        else {},
    )


def _leaks(dataset: StoredDataset, report: Report) -> list[list[tuple[str | None, str, str]]]:
    """Returns, for each leak, the picture, id and split of some of its samples."""
    found = [p for p in (*report.problems, *report.warnings) if p.kind == "leak"][:_LEAKS]
    number = {shard.name: at for at, shard in enumerate(dataset.shards)}
    groups = [[((number[file], at), name) for file, at, name in leak.samples] for leak in found]
    places = (place for group in groups for place, _ in group)
    pictures = thumbnails.of_samples(dataset, places, lambda _, one: thumbnails.drawn(one))
    return [
        [(pictures.get(p), name, dataset.shards[p[0]].split) for p, name in group]
        for group in groups
    ]


def largest(counts: dict[str, int], most: int = _BARS) -> tuple[Bars, int, int]:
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


def _gallery(dataset: StoredDataset, labels: list[str]) -> dict[str, list[tuple[str, str, str]]]:
    """By label, the picture as data, the id and the caption of some of each split's first."""
    found: dict[str, list[tuple[str, str, str]]] = {label: [] for label in labels or [""]}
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
                    caption = preview.caption_of(dataset.features, fields)
                    found[label].append(
                        (thumbnails.as_data(image), dataset.id_of(fields) or "", caption)
                    )
                if all(len(pictures) >= wanted for pictures in found.values()):
                    break
    return {label: pictures for label, pictures in sorted(found.items()) if pictures}
