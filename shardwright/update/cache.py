"""The one way not to decode: takes a row's encoded image from a shard that holds it already.

That shard may be a previous version's, the first pass's, or one that an interrupted run left.
"""

from collections.abc import Iterator, Mapping, Sequence

import msgspec

from shardwright import storage
from shardwright.containers.fields import Fields
from shardwright.dataset.digests import SampleDigest, digest_of
from shardwright.encoding.load import without_files
from shardwright.encoding.rows import Item
from shardwright.errors import Filtered, Reject, SourceChanged
from shardwright.features.base import CachedImage, LoadedRow, Observed
from shardwright.job.model import Job
from shardwright.manifest.rows import Row
from shardwright.update import stored_samples
from shardwright.web import fetch
from shardwright.workspace.folder import Workspace
from shardwright.workspace.ledger import LedgerEntry, SourceDigest


class Match(msgspec.Struct, array_like=True, gc=False):
    """A row's counterpart in the previous version, and the stored images that it may reuse."""

    previous: SampleDigest | None = None
    """The same row in the version that this one follows."""
    has_same_picture: bool = False
    """True unless `previous` is known to have another picture."""
    stored: bytes = b""
    """The digest of its picture as some version has stored it."""
    as_previous: bytes = b""
    """The digest that the previous version would have stored, if that has lost its ledger."""
    is_blank: bool = False
    source: SourceDigest | None = None
    etags: list[str | None] = []
    entries: list[LedgerEntry] = []
    """Made from the same files, each for a range of units, so that nothing need be decoded."""

    def pack(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @staticmethod
    def unpack(packed: bytes) -> "Match":
        return _DECODER.decode(packed)


_DECODER = msgspec.msgpack.Decoder(Match)


def can_cache(job: Job) -> bool:
    features, splitter = job.recipe.features, job.recipe.features.splitter
    has_files = bool(features.from_files) and not job.transcodes
    return has_files and (not splitter or splitter.can_be_cached(features))


def is_retried(entry: LedgerEntry | None) -> bool:
    """True for a download that failed in a way that another try may mend."""
    return bool(entry and entry.failure and entry.failure.reason in fetch.RETRIED)


class ImageCache:
    """Serves the rows of one shard. `matches` are by their indices."""

    def __init__(
        self, job: Job, matches: Mapping[int, Match], locate: stored_samples.Locate
    ) -> None:
        self._job, self._matches, self._locate = job, matches, locate
        self.damaged = 0
        """How many rows must be decoded after all, since their stored samples are not intact."""

    def entry_for(self, row: Row) -> LedgerEntry | None:
        match, units = self._matches.get(row.index), (row.first_unit, row.end_unit)
        for entry in match.entries if match else ():
            if entry.units == units or (entry.failure and not is_retried(entry)):
                return entry
        return None

    @property
    def has_failures(self) -> bool:
        """If downloads failed before, many may fail now without the network being at fault."""
        return any(entry.failure for match in self._matches.values() for entry in match.entries)

    def fill(self, rows: Sequence[Row]) -> Iterator[Item]:
        """Yields each row with its cached image or failure, or as it is if it must be loaded."""
        entries = [None if row.carried else self.entry_for(row) for row in rows]
        wanted = (
            self._matches[row.index].entries if row.carried else [entry]
            for row, entry in zip(rows, entries, strict=True)
        )
        workspace = Workspace.of(self._job)
        folders = (workspace.folder, *(version.folder for version in self._job.previous))
        stored = stored_samples.read(
            (entry for own in wanted for entry in own if entry and entry.samples),
            self._locate,
            workspace.work("scratch"),
            slow=any(storage.at(folder).slow for folder in folders),
        )
        for row, entry in zip(rows, entries, strict=True):
            if row.carried:
                yield self._carried(row, stored)
            elif not entry:
                yield row
            elif entry.failure:
                problem = Filtered if entry.failure.kind == "filtered" else Reject
                yield self._loaded(row, problem(entry.failure.reason, entry.failure.detail), None)
            elif image := self._cached_image(entry, next(stored)):
                yield self._loaded(row, None, image)
            else:
                self.damaged += 1
                yield row

    def _carried(self, row: Row, stored: Iterator[list[Fields]]) -> LoadedRow:
        entries = self._matches[row.index].entries
        samples = [sample for _ in entries for sample in next(stored)]
        if len(samples) != sum(entry.samples for entry in entries):
            raise SourceChanged(f"The record of {row.id} changed while the job ran. Run it again.")
        loaded = without_files(self._job, row)
        loaded.cached = CachedImage(samples[row.first_unit : row.end_unit], [], Observed())
        return loaded

    def _loaded(self, row: Row, problem: Reject | None, image: CachedImage | None) -> LoadedRow:
        loaded = without_files(self._job, row)
        loaded.etags, loaded.paths = list(self._matches[row.index].etags), self._job.paths(row)
        loaded.problem, loaded.cached = problem, image
        return loaded

    def _cached_image(self, entry: LedgerEntry, samples: list[Fields]) -> CachedImage | None:
        """Returns the encoded image, or None if the samples are not those that the entry means."""
        keys = self._job.recipe.features.cacheable_keys
        if len(samples) != entry.samples or digest_of(samples, keys) != entry.cached_keys:
            return None
        assert entry.source
        return CachedImage(
            samples=[{key: fields[key] for key in keys if key in fields} for fields in samples],
            shapes=entry.shapes,
            observed=Observed(
                frozenset(entry.warning_codes),
                frozenset(entry.mask_values),
                entry.boxes,
                entry.units_left_out,
                entry.losses,
            ),
            content=(entry.source.pictures, entry.source.others, entry.source.original),
        )
