"""The steps of an audit between its shuffles, and the findings at the end.

An image is known by a number: that of its chunk, and its place there. Its id and labels wait by
the chunk's key, and go on only if it turns out to be in a finding.
"""

import collections
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from shardwright.auditing import balance, captions, quality_checks, search
from shardwright.auditing.by_model.gathering import Chunk
from shardwright.auditing.by_model.judging import Evidence, Judge
from shardwright.auditing.captions import Repeated
from shardwright.auditing.image_metrics import ImageMetrics
from shardwright.auditing.measuring import Measured, Seen
from shardwright.auditing.quality_checks import CHECKS, CheckResult, Usual
from shardwright.auditing.report import BY_MODEL, OF_COPIES, Audit, Finding, Member
from shardwright.errors import some
from shardwright.imaging.geometry import Size
from shardwright.manifest.split_names import usual_order
from shardwright.runtime import parallel, progress
from shardwright.runtime.dtypes import Array
from shardwright.runtime.linking import groups_of

Keyed = tuple[int, Any]
_TOTALS = -1
_CAPTIONS = 1 << 20  # The first key of the parts of the captions. The search has fewer parts.
_CHUNK_BITS, _PIECE_BITS = 13, 32
_ORDER = {
    kind: at
    for at, kind in enumerate((*OF_COPIES, *BY_MODEL, "unreadable", *CHECKS, "empty_caption"))
}


@dataclass
class ImageCounts:
    images: collections.Counter[str] = field(default_factory=collections.Counter)
    labels: collections.Counter[tuple[str, str]] = field(default_factory=collections.Counter)
    sizes: collections.Counter[Size] = field(default_factory=collections.Counter)
    chunks: list[int] = field(default_factory=list)


def _key_of(chunk: int) -> int:
    """Parts of the search have the keys from 0 up."""
    return _TOTALS - 1 - chunk


def file_away(
    piece: int, measured: Iterable[Measured], images: int, run_id: str
) -> Iterator[Keyed]:
    """`piece` numbers a shard, and `images` is about how many there are in all."""
    tally, watcher = ImageCounts(), progress.of(run_id)
    watcher.total = images or watcher.total

    def counted(one: Measured) -> Measured:
        watcher.advance()
        return one

    chunks = parallel.chunked(map(counted, measured), 1 << _CHUNK_BITS)
    for chunk, held in enumerate(chunks, piece << _PIECE_BITS - _CHUNK_BITS):
        readable = [
            (at, seen, seen.metrics)
            for at, (seen, _) in enumerate(held)
            if isinstance(seen.metrics, ImageMetrics)
        ]
        tally.chunks.append(chunk)
        tally.images.update(seen.split for _, seen, _ in readable)
        tally.labels.update((seen.split, label) for _, seen, _ in readable for label in seen.labels)
        tally.sizes.update(metrics.size for _, _, metrics in readable)
        yield _key_of(chunk), [seen for seen, _ in held]
        for part, owners in captions.file_away((seen for seen, _ in held), images):
            yield _CAPTIONS + part, owners
        if places := [at for at, _, metrics in readable if not quality_checks.is_blank(metrics)]:
            hashes = np.frombuffer(b"".join(held[at][1] for at in places), np.int8)
            numbers = np.array(places, np.int64) + (chunk << _CHUNK_BITS)
            yield from search.file_away(numbers, hashes, search.cells_for(images))
    yield _TOTALS, tally


def link(key: int, values: Iterable[Any]) -> Iterator[Keyed]:
    """Searches one part, and tells each chunk which of its images are wanted."""
    if key == _TOTALS:
        whole = ImageCounts()
        for tally in values:
            for name, counts in vars(tally).items():
                vars(whole)[name] += counts
        usual = Usual.of(whole.sizes)
        yield from ((_key_of(chunk), usual) for chunk in whole.chunks)
        yield _TOTALS, whole
    elif key < _TOTALS:
        yield from ((key, value) for value in values)
    elif key >= _CAPTIONS:
        yield from ((_TOTALS, one) for one in captions.repeated(values))
    else:
        links = search.find_links(values)
        yield _TOTALS, (links.pairs, links.scores)
        numbers = np.unique(links.pairs)
        for chunk, rows in search.by_key(numbers >> _CHUNK_BITS):
            yield _key_of(chunk), set(numbers[rows].tolist())
        for chunk, rows in search.by_key(links.crowded >> _CHUNK_BITS):
            yield _key_of(chunk), (links.crowded[rows], links.crowds[rows])


class Pick(NamedTuple):
    seen: Seen
    failed_checks: dict[str, CheckResult]
    needed: float
    """The similarity that a copy of it must reach."""


Picked = dict[int, Pick]


def pick(key: int, values: Iterable[Any], evidence: Evidence | None = None) -> Iterator[Keyed]:
    """Yields the images of one chunk that may be copies or are flawed, and for a judge them all."""
    if key == _TOTALS:
        yield from ((0, value) for value in values)
        return
    listed, picked, first = list(values), Picked(), _key_of(key) << _CHUNK_BITS
    wanted = set[int]().union(*(value for value in listed if isinstance(value, set)))
    usual = next(value for value in listed if isinstance(value, Usual))
    chunk = next(value for value in listed if isinstance(value, list))
    crowd = np.zeros(len(chunk), np.float32)
    for numbers, crowds in (value for value in listed if type(value) is tuple):
        np.maximum.at(crowd, numbers - first, crowds)
    for number, (seen, needed) in enumerate(
        zip(chunk, search.needed(crowd).tolist(), strict=True), first
    ):
        found = (
            {"unreadable": (1.0, seen.metrics)}
            if isinstance(seen.metrics, str)
            else quality_checks.failed_checks(seen.metrics, usual)
        )
        if seen.captions == ():
            found["empty_caption"] = (1.0, "no caption")
        if found or number in wanted:
            picked[number] = Pick(seen._replace(views=()), found, needed)
    yield 0, picked
    if evidence:
        yield 0, Chunk.of(first, chunk)


def conclude(
    values: Iterable[ImageCounts | Picked | Repeated | Chunk | tuple[Array, Array]],
    evidence: Evidence | None = None,
) -> Audit:
    tally, picked, pairs, repeated, chunks = ImageCounts(), Picked(), [], [], []
    for value in values:
        if isinstance(value, ImageCounts):
            tally = value
        elif isinstance(value, dict):
            picked |= value
        elif isinstance(value, Repeated):
            repeated.append(value)
        elif isinstance(value, Chunk):
            chunks.append(value)
        else:
            pairs.append(value)
    scored = (
        one for held, scores in pairs for one in zip(held.tolist(), scores.tolist(), strict=True)
    )
    judge = Judge(evidence, chunks) if evidence else None
    copies = (
        pair
        for pair, score in scored
        if all(score >= picked[n].needed for n in pair)
        and not (judge and judge.withdraws(pair, score))
    )
    groups = [
        sorted(group, key=lambda number: _rank(*picked[number][:2])) for group in groups_of(copies)
    ]
    groups.sort(key=lambda group: (-len(group), picked[group[0]][0].id))
    best = {group[0] for group in groups}
    members = {number: one.seen.as_member(keep=number in best) for number, one in picked.items()}
    findings = [one for group in groups for one in _of_copies([members[n] for n in group])]
    flawed = (
        (-bad, seen.id, n, kind, message)
        for n, (seen, found, _) in picked.items()
        for kind, (bad, message) in found.items()
    )
    findings += (
        Finding.about(kind, [members[n]], message) for _, _, n, kind, message in sorted(flawed)
    )
    images = {split: tally.images[split] for split in sorted(tally.images, key=usual_order)}
    labels: balance.Counts = {split: {} for split in images}
    for (split, label), count in sorted(tally.labels.items()):
        labels[split][label] = count
    findings += captions.findings(repeated, tally.images.total())
    findings += balance.findings({split: own for split, own in labels.items() if own}, images)
    audit = Audit(tally.images.total(), images, labels, {}, findings)
    if judge:
        judge.add_to(audit, groups)
    audit.findings.sort(key=lambda finding: _ORDER.get(finding.kind, len(_ORDER)))
    audit.counts = dict(collections.Counter(finding.kind for finding in audit.findings))
    return audit


def _rank(seen: Seen, found: dict[str, CheckResult]) -> tuple[object, ...]:
    """The best copy is labelled, unflawed, largest, in colour and sharpest, in that order."""
    assert isinstance(seen.metrics, ImageMetrics)
    (width, height), metrics = seen.metrics.size, seen.metrics
    quality = (
        not seen.labels,
        len(found),
        -width * height,
        metrics.is_grey,
        -round(metrics.sharpness, 1),
    )
    return *quality, usual_order(seen.split), seen.id, seen.row or 0


def _of_copies(members: list[Member]) -> Iterator[Finding]:
    count, splits = len(members), sorted({member.split for member in members}, key=usual_order)
    kind = "leak" if len(splits) > 1 else "duplicate"
    yield Finding.about(kind, members, f"{count:,} copies in {some(splits)}")
    labels = sorted({" + ".join(sorted(member.labels)) for member in members if member.labels})
    if len(labels) > 1:
        yield Finding.about("label_conflict", members, f"{count:,} copies labelled {some(labels)}")
