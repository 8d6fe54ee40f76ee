"""Writes a dataset as plain files, in a layout that other tools read."""

import collections
import contextlib
import uuid
from collections.abc import Callable, Iterator

import msgspec

from shardwright import storage
from shardwright.dataset import card, licences, selection
from shardwright.dataset.stored import StoredDataset
from shardwright.errors import BadRecord, UsageError, brief, choices, some
from shardwright.manifest import spreadsheet
from shardwright.notices import Notice
from shardwright.runtime import progress
from shardwright.sources.files import UNFINISHED
from shardwright.sources.writers import WRITERS
from shardwright.sources.writing import samples
from shardwright.sources.writing.contents import Contents, Part
from shardwright.sources.writing.folder import Folder
from shardwright.sources.writing.samples import Sample
from shardwright.sources.writing.writer import Writer
from shardwright.storage.base import disk_errors
from shardwright.workspace.settings import digest

LOSSES = "adjusted.csv"


class Extraction(msgspec.Struct, frozen=True):
    output: str
    layout: str
    samples: int
    splits: dict[str, int]
    warnings: list[str]
    warning_codes: list[str]


def extract(
    dataset: StoredDataset,
    path: str,
    layout: str,
    split: selection.Choice,
    *,
    show_progress: bool,
    on_warnings: Callable[[list[str]], None],
) -> Extraction:
    """Tells `on_warnings` what the layout cannot hold, before anything is written."""
    contents, pieces = Contents(dataset), selection.choose(dataset, split)
    _require_suitable(contents, layout)
    marker = _marker(dataset, layout, pieces)
    _require_empty(path, marker)
    terms = _licence_files(dataset.target)
    total = sum(selection.lengths(dataset, pieces)) if dataset.metadata else None

    @contextlib.contextmanager
    def watched(verb: str) -> Iterator[Iterator[Sample]]:
        with progress.watching(run_id := uuid.uuid4().hex, verb, "samples", show=show_progress):
            progress.of(run_id).total = total
            yield _counted(samples.read(contents, split), progress.of(run_id))

    with disk_errors("The temporary folder"), Folder(path) as folder:
        folder.reserve(LOSSES)
        names = dict.fromkeys(samples.split_of(piece.shard) for piece in pieces)
        writer = WRITERS[layout](contents, folder, list(names))
        warnings = [_left_out(contents, layout, part) for part in writer.left_out()]
        if writer.examines:
            with watched("Examining") as stored:
                warnings += _examine(writer, stored)
        warnings += writer.warnings()
        on_warnings(messages := [brief(one.message) for one in warnings])

        storage.write(f"{path}/{UNFINISHED}", marker)
        with watched("Extracting") as stored:
            counts = _write(writer, stored)
        if folder.spool(LOSSES).tell():
            header = spreadsheet.to_csv([("split", "sample", "reason", "detail")])
            folder.write(LOSSES, [header, folder.spool(LOSSES)])
        for name, content in terms.items():
            folder.write(name, [content])
        writer.finish()
    storage.writable(path).delete(f"{path}/{UNFINISHED}")
    codes = [one.code for one in warnings]
    return Extraction(path, layout, counts.total(), dict(counts), messages, codes)


def _require_suitable(contents: Contents, layout: str) -> None:
    if layout not in WRITERS:
        raise UsageError(f"`extract` has no layout {layout!r}. {choices(layout, WRITERS)}")
    if _suits(contents, WRITERS[layout]):
        return
    needs = " or ".join(part.value for part in WRITERS[layout].needs)
    is_of_arrays = contents.files["image"] in contents.parts.get(Part.ARRAYS, ())
    lack = (
        "images, and this dataset holds arrays"
        if is_of_arrays
        else f"{needs}, and this dataset has none"
    )
    others = some(f"--layout {name}" for name, kind in WRITERS.items() if _suits(contents, kind))
    raise UsageError(f"--layout {layout} is for {lack}. These can hold it: {others}.")


def _suits(contents: Contents, kind: type[Writer]) -> bool:
    if contents.files["image"] in contents.parts.get(Part.ARRAYS, ()):
        return Part.ARRAYS in kind.holds
    return not kind.needs or any(part in contents.parts for part in kind.needs)


def _marker(dataset: StoredDataset, layout: str, pieces: list[selection.ShardSlice]) -> bytes:
    """Returns the note that lies in the folder meanwhile. It tells one call from another."""
    shards = [(s.name, s.entry or storage.version(s.path), a, b) for s, a, b in pieces]
    call = digest([layout, shards, dataset.vocabulary.numbers])
    return f"`shardwright extract` has not finished here. Run it again.\n{call}\n".encode()


def _require_empty(path: str, marker: bytes) -> None:
    """The same call may go on where it was cut off, since it writes the same files again."""
    storage.writable(path)
    if storage.exists(note := f"{path}/{UNFINISHED}") and storage.read(note) == marker:
        return
    if storage.exists(path) or storage.at(path).first_children(path):
        raise UsageError(f"{path} is not empty. Extract into a new folder.")


def _licence_files(target: str) -> dict[str, bytes]:
    if not storage.is_folder(target):
        return {}
    stated = card.terms_of(target)
    return licences.read(licences.files_in(target), [stated.as_file()] if stated else [])


def _left_out(contents: Contents, layout: str, part: Part) -> Notice:
    holders = [
        f"--layout {name}"
        for name, kind in WRITERS.items()
        if name != layout and part in kind.holds and _suits(contents, kind)
    ]
    hint = f" {holders[0]} keeps them." if holders else ""
    message = f"--layout {layout} leaves out {contents.describe(part)}.{hint}"
    return Notice(f"{part.name.lower()}_left_out", message)


def _examine(writer: Writer, stored: Iterator[Sample]) -> list[Notice]:
    counts = collections.Counter[tuple[str, str]]()
    for sample in stored:
        with _naming(sample):
            losses = list(writer.examine(sample))
        counts.update((loss.code, loss.what) for loss in losses)
        lines = ((sample.split, sample.id, loss.code, loss.detail) for loss in losses)
        writer.folder.spool(LOSSES).write(spreadsheet.to_csv(lines))
    return [
        Notice(code, f"{n:,} {what}. {LOSSES} lists them.") for (code, what), n in counts.items()
    ]


def _write(writer: Writer, stored: Iterator[Sample]) -> collections.Counter[str]:
    counts = collections.Counter[str]()

    def files() -> Iterator[tuple[str, bytes]]:
        for sample in stored:
            counts[sample.split] += 1
            with _naming(sample):
                own = writer.add(sample)
            yield from ((f"{writer.folder.path}/{name}", data) for name, data in own.items())

    storage.writable(writer.folder.path).write_many(files())
    return counts


def _counted(stored: Iterator[Sample], watcher: progress.Progress) -> Iterator[Sample]:
    for sample in stored:
        yield sample
        watcher.advance()


@contextlib.contextmanager
def _naming(sample: Sample) -> Iterator[None]:
    try:
        yield
    except BadRecord as error:
        message = f"The sample {sample.id} is damaged: {error}. Run `shardwright validate`."
        raise BadRecord(message, error.reason) from error
