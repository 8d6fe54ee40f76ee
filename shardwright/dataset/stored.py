"""A stored dataset with its shards, splits and features, whoever wrote it."""

import collections
import contextlib
import dataclasses
import functools
import io
import itertools
from collections.abc import Iterable, Iterator
from typing import IO

from shardwright import storage
from shardwright.containers import CONTAINERS, DEFAULT_FORMAT, any_format_by_name, format_by_name
from shardwright.containers.base import Container, Record
from shardwright.containers.fields import Fields, as_text, values_of
from shardwright.dataset import metadata, record_index
from shardwright.dataset.metadata import Metadata, ShardEntry
from shardwright.errors import BadRecord, DataError, UsageError, choices
from shardwright.features.collection import Features
from shardwright.features.infer import infer
from shardwright.features.protocols import Identifying
from shardwright.features.splitter import Splitter
from shardwright.features.stored import StoredFeature
from shardwright.features.survey import Survey
from shardwright.manifest.split_names import split_name, splits_of_files
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.runtime import parallel
from shardwright.storage.base import Checksum, size_and_crc

_LEAST_SURVEYED = 128 << 10
_FILES_SURVEYED = 8
_RECORDS_SURVEYED = 200


@dataclasses.dataclass(frozen=True)
class StoredShard:
    path: str
    name: str
    split: str
    format: str
    entry: ShardEntry | None = None
    labelled: bool | None = None
    compression: str | None = None
    """The shard's compression. This and `labelled` are known where there is an `entry`."""
    index_section: tuple[int, int] | None = None
    """The offset and length of its part of `records.index`, if the dataset has that file."""

    @property
    def index_path(self) -> str:
        return self.path.removesuffix(self.name) + record_index.FILE_NAME

    def read_index(self) -> bytes:
        """Returns its section of the index, or nothing if there is none."""
        with contextlib.suppress(storage.Missing):
            if self.index_section:
                return storage.at(self.index_path).read_range(self.index_path, *self.index_section)
        return b""

    @property
    def sample_bytes(self) -> float:
        """About how large a sample is. Without an entry it is a guess."""
        return self.entry.size / max(1, self.entry.samples) if self.entry else 50_000

    @property
    def container(self) -> Container:
        return CONTAINERS[self.format]

    def read(self, path: str | None = None, skip: int = 0, verify: bool = True) -> Iterator[Record]:
        """`path` names a copy. `verify` holds the file against `dataset.json` before any record."""
        count = skip
        check = self._verify if verify and path in (None, self.path) else None
        for record in self.container.read_file(path or self.path, skip, check):
            count += 1
            yield record
        if self.entry and count != self.entry.records:
            message = f"{self.path} holds {count:,} records, not {self.entry.records:,}."
            raise BadRecord(f"{message} Run `shardwright validate`.", "record_count")

    def first_records(self) -> Iterator[Record]:
        """Returns the first records. In a bucket, at most a tenth of a large file is fetched."""
        store = storage.at(self.path)
        if (
            store.slow
            and self.container.has_offsets
            and (size := store.size(self.path)) > _LEAST_SURVEYED
        ):
            start = store.read_range(self.path, 0, max(_LEAST_SURVEYED, min(size // 10, 8 << 20)))
            found = list[Record]()
            with contextlib.suppress(BadRecord):  # It ends inside a record.
                found.extend(
                    itertools.islice(self.container.read(io.BytesIO(start)), _RECORDS_SURVEYED)
                )
            if found:
                return iter(found)
        return itertools.islice(self.read(), _RECORDS_SURVEYED)

    def require(self, found: Checksum | None) -> None:
        """Two shards that swapped names are each valid, so only their checksums tell."""
        if self.entry and found != self.entry.checksum:
            raise BadRecord(
                f"{self.path} is not the shard that dataset.json lists: it is damaged, missing or "
                "another one. Run `shardwright validate`.",
                "checksum",
            )

    def _verify(self, file: IO[bytes]) -> None:
        if self.entry:
            self.require(size_and_crc(file))
            file.seek(0)


@dataclasses.dataclass
class StoredDataset:
    target: str
    shards: list[StoredShard]
    metadata: Metadata | None = None
    label_key: str | None = None
    tolerant: bool = False
    """Damage is somebody else's to report, so inference works from what can be read."""
    frugal: bool = False
    """Readers set it, so that no whole file is fetched before their first sample."""
    members: list["StoredDataset"] = dataclasses.field(default_factory=list)
    """The datasets that it is a mix of, if it is one."""

    @classmethod
    def of(
        cls, target: str, label_key: str | None = None, *, tolerant: bool = False
    ) -> "StoredDataset":
        target = target.removesuffix("/" + metadata.FILE_NAME)
        storage.require_known(target)
        is_folder = storage.is_folder(target)
        if is_folder and metadata.is_dataset(target):
            described = cls.described_by(target, metadata.load(target))
            return dataclasses.replace(described, tolerant=tolerant)
        paths = (_record_files(target) if is_folder else []) or storage.matching(target)
        if not paths:
            raise UsageError(
                f"{target} is not a dataset, and it neither holds nor matches any file of records."
            )
        common = len(storage.common_folder(paths))
        shards = [
            StoredShard(p, p[common:], split, _format_of(p))
            for p, split in zip(paths, splits_of_files(paths), strict=True)
        ]
        return cls(target, shards, None, label_key, tolerant)

    @classmethod
    def described_by(cls, folder: str, found: Metadata) -> "StoredDataset":
        settings, shards, offset = found.recipe.shards, [], 0
        with_places = record_index.has_places(settings.format, settings.compression)
        is_indexed = record_index.FILE_NAME in found.files
        for name, split in found.splits.items():
            for entry in split.shards:
                size = record_index.section_size(entry, with_places=with_places)
                shards.append(
                    StoredShard(
                        f"{folder}/{entry.name}",
                        entry.name,
                        name,
                        settings.format,
                        entry,
                        split.labelled,
                        settings.compression,
                        (offset, size) if is_indexed else None,
                    )
                )
                offset += size
        return cls(folder, shards, found)

    @functools.cached_property
    def features(self) -> Features:
        if self.metadata:
            return self.metadata.features
        survey = self._survey()
        if survey.payload in ("SequenceExample", "other") and not self.tolerant:
            what = "SequenceExamples" if survey.payload == "SequenceExample" else "other data"
            raise DataError(f"{self.target} holds {what}, not Examples. See `shardwright inspect`.")
        return infer(survey, self.label_key if survey.features else None)

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        if self.metadata:
            return self.metadata.labels
        shard = self.shards[0]
        keys = self.features.in_role("label") if shard.container.has_columns else []
        names = shard.container.label_names(shard.path, keys[0]) if keys else ()
        return Vocabulary.of(
            {name: at for at, name in enumerate(names)} if len({*names}) == len(names) else {}
        )

    @property
    def batch(self) -> int | None:
        return self.metadata.recipe.shards.batch if self.metadata else None

    @property
    def splits(self) -> list[str]:
        return list(dict.fromkeys(shard.split for shard in self.shards))

    def select(self, split: str | None) -> list[StoredShard]:
        """The shards of a split, under any usual spelling. Without a name, all shards."""
        if split is None:
            return self.shards
        alike = (name for name in self.splits if split_name(name) == split_name(split))
        name = split if split in self.splits else next(alike, None)
        if name is None:
            raise UsageError(f"{self.target} has no split {split!r}. {choices(split, self.splits)}")
        return [shard for shard in self.shards if shard.split == name]

    def require(self, shard: StoredShard, *, by_size: bool) -> None:
        """Raises unless the shard is the one that `dataset.json` lists.

        On a disk a checksum means reading the file, so `by_size` lets a unique size suffice.
        """
        store, entry = storage.at(shard.path), shard.entry
        if not entry:
            return
        is_unique = by_size and not store.slow and self._sizes[entry.size] == 1
        if not (is_unique and store.etag(shard.path) and store.size(shard.path) == entry.size):
            shard.require(store.checksum(shard.path))

    @functools.cached_property
    def _sizes(self) -> collections.Counter[int]:
        return collections.Counter(shard.entry.size for shard in self.shards if shard.entry)

    def unpack(self, fields: Fields) -> Iterator[Fields]:
        return self.features.unbatch(fields) if self.batch else iter([fields])

    def samples(self, shard: StoredShard, start: int = 0, verify: bool = True) -> Iterator[Fields]:
        """The samples of a shard from the `start`th on. Only a shard's last batch is short."""
        skipped, within = divmod(start, self.batch or 1)
        records = shard.read(skip=skipped, verify=verify and not self.tolerant)
        unpacked = (fields for record in records for fields in self._parsed(shard, record))
        return itertools.islice(unpacked, within, None)

    def count(self, shards: list[StoredShard]) -> list[int]:
        """Samples in each shard. Somebody else's files may have to be walked for that, once."""
        unknown = [shard for shard in shards if not shard.entry and shard not in self._counts]
        counted = parallel.fetch(_count, unknown)
        self._counts.update(zip(unknown, counted, strict=True))
        return [shard.entry.samples if shard.entry else self._counts[shard] for shard in shards]

    @functools.cached_property
    def id_keys(self) -> list[tuple[int, str]]:
        """Keys that may hold the id, by rank, the likeliest first."""
        ranks = ((f.id_rank(key), key) for key, f in self.features.having(Identifying).items())
        return sorted(((n, key) for n, key in ranks if n is not None), key=lambda pair: pair[0])

    @functools.cached_property
    def name_key(self) -> str | None:
        """The id, or else a column that tells the samples apart as well."""
        ranked = (key for _, key in self.id_keys)
        return next(ranked, None) or self.features.naming_column()

    def id_of(self, fields: Fields) -> str | None:
        values = values_of(fields, self.id_keys[0][1]) if self.id_keys else []
        return as_text(values[0]) if values else None

    def with_place(self, name: str, fields: Fields) -> str:
        """An image's tiles share its id, and are told apart as `id@x,y`."""
        for key, splitter in self.features.having(Splitter).items() if name else ():
            return f"{name}@{splitter.place(key, fields)}"
        return name

    def label_names(self, fields: Fields) -> list[str]:
        numbers, in_text = self.features.label_numbers(fields), self.features.having(StoredFeature)
        texts = [text for key, f in in_text.items() for text in f.label_texts(key, fields)]
        return list(dict.fromkeys(texts)) or [self.vocabulary.name(number) for number in numbers]

    @functools.cached_property
    def _counts(self) -> dict[StoredShard, int]:
        return {}

    def _parsed(self, shard: StoredShard, record: Record) -> Iterator[Fields]:
        try:
            yield from self.unpack(shard.container.parse(record.payload))
        except BadRecord as error:
            raise BadRecord(f"{shard.path}: {record.where()}: {error}", error.reason) from error

    def _survey(self) -> Survey:
        survey = Survey()
        step = -(-len(self.shards) // _FILES_SURVEYED)
        firsts = (self.select(split)[0] for split in self.splits[:_FILES_SURVEYED])
        for shard in dict.fromkeys([*firsts, *self.shards[::step]]):
            with contextlib.suppress(BadRecord) if self.tolerant else contextlib.nullcontext():
                whole = itertools.islice(shard.read(), _RECORDS_SURVEYED)
                for record in shard.first_records() if self.frugal else whole:
                    survey.add(shard.container, record.payload)
        return survey


def _count(shard: StoredShard) -> int:
    if storage.at(shard.path).slow and (stated := shard.container.stated_count(shard.path)):
        return stated
    if shard.container.has_places(shard.path):
        return len(shard.container.places(shard.path)) - 1
    stated = shard.container.has_columns and shard.container.stated_count(shard.path)
    return stated or sum(1 for _ in shard.read())


def stray_names(names: Iterable[str], dataset: Metadata) -> list[str]:
    """Files that a reader's glob would take for shards, and that are not the dataset's."""
    own, starts = dataset.file_names(), tuple(f"{name}-" for name in dataset.splits)
    others = sorted(name for name in names if name not in own and "/." not in f"/{name}")
    return [
        name
        for name in others
        if ".tfrec" in name
        or any_format_by_name(name) in (DEFAULT_FORMAT, dataset.recipe.shards.format)
        or (name.startswith(starts) and "." not in name)
    ]


def _record_files(folder: str) -> list[str]:
    """img2dataset puts a table beside each tar, which holds no images."""
    names = [name for name in storage.walk(folder) if "/." not in f"/{name}"]
    found = list(filter(format_by_name, names))
    for container in CONTAINERS.values():
        found = found or list(filter(container.file_name.search, names))
    return [f"{folder}/{name}" for name in found]


def _format_of(path: str) -> str:
    by_content = (name for name, one in CONTAINERS.items() if one.recognises(path))
    return any_format_by_name(path) or next(by_content, DEFAULT_FORMAT)
