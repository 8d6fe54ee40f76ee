"""Merges the rows whose pixels an earlier shard holds with those that must be decoded."""

import functools
from collections.abc import Iterator, Sequence

from shardwright import storage
from shardwright.containers.fields import Fields
from shardwright.dataset.traces import digest_of
from shardwright.manifest.rows import ListedRow, Row
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.planning.earlier import Entry, KnownRow
from shardwright.planning.job import Job
from shardwright.runtime import parallel
from shardwright.web import fetch
from shardwright.writing import old_samples
from shardwright.writing.ledger import Scribe
from shardwright.writing.pool import for_each_row
from shardwright.writing.samples import EncodedRow, lend, without_files
from shardwright.writing.workspace import Workspace

DAMAGED = "damaged_copy"


def encode_rows(
    job: Job, rows: Sequence[Row], vocabulary: Vocabulary, locate: old_samples.Locate
) -> Iterator[EncodedRow]:
    """In order, and each with its ledger entry."""
    scribe, workspace = Scribe(job), Workspace.of(job)
    entries = [row.copy if isinstance(row, KnownRow) else None for row in rows]
    # Where downloads failed before, so many may fail now without the network being at fault.
    again = any(entry and entry.verdict for entry in entries)
    entries = [
        None if e and e.verdict and e.verdict[2] in fetch.ASKED_AGAIN else e for e in entries
    ]

    work = scribe.encode
    decode = functools.partial(for_each_row, job, vocabulary=vocabulary, work=work, again=again)
    anew = decode([row for row, entry in zip(rows, entries, strict=True) if not entry])
    if not any(entries):
        return anew
    held = [
        (row, entry) for row, entry in zip(rows, entries, strict=True) if entry and entry.samples
    ]
    slow = any(
        storage.at(path).slow for path in (workspace.folder, *(one.folder for one in job.earlier))
    )
    samples = old_samples.read(
        (entry for _, entry in held), locate, workspace.work("scratch"), slow=slow
    )

    def copy(item: tuple[tuple[Row, Entry], list[Fields]]) -> EncodedRow | None:
        return _copied(job, scribe, vocabulary, *item[0], item[1])

    items = zip(held, samples, strict=True)
    # Only drawing masks is worth a thread. The rest is Python, and would wait for the GIL.
    copies = (
        parallel.compute(copy, items, job.workers, job.sample_bytes)
        if job.recipe.features.outlined
        else map(copy, items)
    )

    def merged() -> Iterator[EncodedRow]:
        for row, entry in zip(rows, entries, strict=True):
            if not entry:
                yield next(anew)
            elif entry.verdict:
                assert isinstance(row, KnownRow)
                yield EncodedRow(
                    row, [], [ListedRow.on(row, *entry.verdict[1:])], row.stamps, entry=entry
                )
            elif copied := next(copies):
                yield copied
            else:
                (encoded,) = decode([row])
                encoded.remarks = [*encoded.remarks, DAMAGED]
                yield encoded
        yield from anew  # Nothing, but it lets go of what it holds.

    return merged()


def _copied(
    job: Job, scribe: Scribe, vocabulary: Vocabulary, row: Row, entry: Entry, samples: list[Fields]
) -> EncodedRow | None:
    features = job.recipe.features
    if len(samples) != entry.samples or digest_of(samples, features.file_keys) != entry.check:
        return None
    assert isinstance(row, KnownRow)
    loaded = without_files(job, row, vocabulary)
    loaded.stamps, loaded.paths = row.stamps, job.paths(row)
    lend(job, loaded, samples, entry.remarks, entry.shapes)
    return scribe.encode(job, loaded)
