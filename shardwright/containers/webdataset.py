"""WebDataset: a tar in which a sample is its files, its `cls`, and JSON with all other keys.

`_keys` in the JSON says where each key went, so that a shard alone gives its fields back.
"""

import base64
import functools
import gzip
import io
import itertools
import json
import re
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from typing import IO, Any, cast

import google_crc32c

from shardwright import storage
from shardwright.containers.base import Column, Compression, Record, RecordWriter, Write
from shardwright.containers.columns import WithColumns, fields_of, from_npy, to_npy
from shardwright.containers.fields import Field, Fields, blobs, ints, values_of
from shardwright.errors import BadRecord
from shardwright.runtime import limits
from shardwright.storage.base import disk_errors

KEYS, CHECK = "_keys", "_crc32c"
CAPTION = "txt"
_BLOCK, _LONGEST_FIELD = 512, 40
_SUFFIXES = {"jpeg": "jpg", "png": "png", "webp": "webp"}
_IMAGES = ("jpg", "jpeg", "png", "webp", "gif", "bmp")
_KINDS = ("bytes", "int64", "float")


def members_of(described: Sequence[Column]) -> dict[str, str]:
    """Returns the field of each key's file. The first image and label get the usual, bare names."""
    found: dict[str, str] = {}
    for column in described:
        suffix = "npy" if column.encoding in ("raw", "tensor") else _SUFFIXES.get(column.encoding)
        suffix = "cls" if column.holds == "label" and column.kind == "int64" else suffix
        suffix = CAPTION if column.holds == "caption" else suffix
        if suffix and column.is_single:
            own = re.sub(r"[^a-z0-9]+", "_", column.key.lower())[-_LONGEST_FIELD:]
            usual = {"mask": f"mask.{suffix}", "array": None}.get(column.holds, suffix)
            names = itertools.chain(
                [usual, f"{own}.{suffix}"], (f"{own}{n}.{suffix}" for n in itertools.count(2))
            )
            found[column.key] = next(name for name in names if name and name not in found.values())
    return found


def list_of_captions(described: Sequence[Column]) -> str | None:
    """Returns the key of several captions, which lie in the JSON. The first is the `txt` too."""
    first = next((column for column in described if column.holds == "caption"), None)
    is_free = CAPTION not in members_of(described).values()
    return first.key if first and is_free else None


class WebDataset(WithColumns):
    suffix = ".tar"
    file_name = re.compile(r"\.(tar(\.gz)?|tgz)$")

    def recognises(self, path: str) -> bool:
        return storage.at(path).read_range(path, 257, 5) == b"ustar"

    def check(self, columns: Sequence[Column]) -> None:
        super().check(columns)
        if taken := {KEYS, CHECK} & {column.key for column in columns}:
            raise ValueError(f"a key named {min(taken)!r}")

    def writer(self, write: Write, compression: Compression) -> RecordWriter:
        return _Writer(self, write)

    def read(self, file: IO[bytes], skip: int = 0) -> Iterator[Record]:
        number = offset = 0
        try:
            for number, (offset, key, members) in enumerate(_samples(file, skip)):
                if number >= skip:
                    yield Record(number, offset, self._payload(key, members))
        except BadRecord as error:
            raise BadRecord(
                f"at or after record {number} at offset {offset}: {error}", error.reason
            ) from error

    def has_places(self, path: str) -> bool:
        return not storage.at(path).slow and self.recognises(path)

    def places(self, path: str) -> Sequence[int]:
        store = storage.at(path)
        with disk_errors(path), store.open(path) as file:
            return [*(offset for offset, _, _ in _samples(file, 1 << 62)), store.size(path)]

    def read_at(self, path: str, start: int, end: int) -> bytes:
        data = storage.at(path).read_range(path, start, end - start) + bytes(2 * _BLOCK)
        return next(self.read(io.BytesIO(data))).payload

    def _payload(self, key: str, members: dict[str, bytes]) -> bytes:
        try:
            held = json.loads(members.pop("json", b"{}"))
            if not (isinstance(held, dict) and KEYS in held):
                return self.serialize(_anybodys(key, members, held).items())
            fields = (
                (name, _field(form, held.get(name), members))
                for name, form in held[KEYS].items()
                if form
            )
            payload = self.serialize(fields)
        except (
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            OverflowError,
            RecursionError,
        ) as error:
            raise BadRecord(f"the sample {key} cannot be read ({error!r})", "corrupt") from error
        if held.get(CHECK) != google_crc32c.value(payload):
            raise BadRecord(f"the checksum of the sample {key} does not match", "corrupt")
        return payload


class _Writer:
    def __init__(self, container: WebDataset, write: Write) -> None:
        self._container, self._write, self._count = container, write, 0
        self._columns = {column.key: column for column in container.columns}
        self._members = members_of(container.columns)
        self._captions = list_of_captions(container.columns)
        # A key ends at its first dot, and wids reads only 100 bytes of a name.
        plain = re.sub(r"[^A-Za-z0-9_-]", "_", container.shard)
        self._prefix = (
            plain
            if plain == container.shard and len(plain) < 30
            else f"{plain[:20]}-{google_crc32c.value(container.shard.encode()):08x}"
        )

    def add(self, payload: bytes) -> int:
        fields, files = self._container.parse(payload), {}
        # Every sample lists every key, since Hugging Face takes the types from the first few.
        held: dict[str, Any] = {key: None for key in self._columns if key not in self._members}
        forms: dict[str, str | None] = dict.fromkeys(self._columns)
        for key, (kind, values) in fields.items():
            column = self._columns.get(key) or Column(key, kind, False, "other")
            if not (member := self._members.get(key)):
                forms[key], values = _in_json(Field(kind, values), column)
                held[key] = values[0] if column.is_single else values
            elif member.endswith("npy"):
                forms[key], files[member] = f"{member} {column.encoding}", to_npy(values[0], column)
            else:
                forms[key], files[member] = (
                    member,
                    values[0] if kind == "bytes" else b"%d" % values[0],
                )
        if self._captions:
            files[CAPTION] = b"".join(values_of(fields, self._captions)[:1])
        files["json"] = json.dumps(
            held | {KEYS: forms, CHECK: google_crc32c.value(payload)}, separators=(",", ":")
        ).encode()
        key, parts = f"{self._prefix}-{self._count:06d}", list[bytes]()
        for member, data in sorted(files.items()):
            parts += (_header(f"{key}.{member}", len(data)), data, bytes(-len(data) % _BLOCK))
        self._write(sample := b"".join(parts))
        self._count += 1
        return len(sample)

    def close(self) -> None:
        self._write(bytes(2 * _BLOCK))


def _in_json(field: Field, column: Column) -> tuple[str, list[Any]]:
    if field.kind != "bytes":
        return field.kind, field.values
    try:
        if column.holds != "mask":
            return field.kind, [value.decode() for value in field.values]
    except UnicodeDecodeError:
        pass
    return "base64", [base64.b64encode(value).decode() for value in field.values]


def _field(form: str, value: Any, members: dict[str, bytes]) -> Field:
    values = value if isinstance(value, list) else [value]
    if form in _KINDS:
        return (
            blobs(*values)
            if form == "bytes"
            else Field("int64" if form == "int64" else "float", values)
        )
    if form == "base64":
        return blobs(*map(base64.b64decode, values))
    member, _, encoding = form.partition(" ")
    if member.endswith("cls"):
        return ints([int(members[member])])
    return blobs(from_npy(members[member], encoding) if encoding else members[member])


def _anybodys(key: str, members: dict[str, bytes], held: Any) -> Fields:
    fields = {"key": blobs(key)} | dict(fields_of("" if isinstance(held, dict) else "json", held))
    for member, data in members.items():
        name, _, suffix = member.rpartition(".")
        if suffix == "cls" and re.fullmatch(rb"\s*-?\d{1,18}\s*", data):
            fields[name or "label"] = ints([int(data)])
        elif suffix == "npy":
            fields[name or suffix] = blobs(from_npy(data, "tensor"))
        else:
            fields[(name or _free("image", member, members)) if suffix in _IMAGES else member] = (
                blobs(data)
            )
    return fields


def _free(usual: str, member: str, members: dict[str, bytes]) -> str:
    """Returns a name for a member. Readers take the first bare name for the sample's image."""
    return usual if member == next(name for name in _IMAGES if name in members) else member


@functools.cache
def _blank_header() -> bytes:
    """Returns a tar header with no time and no owner."""
    return tarfile.TarInfo().tobuf(tarfile.USTAR_FORMAT)


def _header(name: str, size: int) -> bytes:
    """`tarfile` takes ten times as long for each."""
    header = bytearray(_blank_header())
    header[: len(name)], header[124:135], header[148:156] = name.encode(), b"%011o" % size, b" " * 8
    header[148:155] = b"%06o\0" % sum(header[:265])
    return bytes(header)


def _samples(file: IO[bytes], skip: int) -> Iterator[tuple[int, str, dict[str, bytes]]]:
    """Yields each sample's offset, key and files. The files of the first `skip` are not read."""

    def key_of(member: tarfile.TarInfo) -> str:
        folder, slash, name = member.name.rpartition("/")
        return folder + slash + name.partition(".")[0]

    try:
        with tarfile.open(fileobj=file) as tar:
            for number, (key, own) in enumerate(itertools.groupby(_files(tar), key_of)):
                start, members = None, {}
                for member in own:
                    start, name = (
                        member.offset if start is None else start,
                        member.name[len(key) + 1 :].lower(),
                    )
                    if name in members or member.size > limits.RECORD_BYTES:
                        raise BadRecord(
                            f"{member.name} occurs twice, or is larger than 2 GB", "corrupt"
                        )
                    members[name] = (
                        cast(IO[bytes], tar.extractfile(member)).read() if number >= skip else b""
                    )
                yield start or 0, key, members
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        kind = "truncated" if "end" in str(error) else "corrupt"
        raise BadRecord(
            f"the tar is cut or damaged ({str(error).splitlines()[0]})", kind
        ) from error


def _files(tar: Any) -> Iterator[tarfile.TarInfo]:
    while member := tar.next():
        tar.members.clear()  # It would keep them all.
        name = member.name.rpartition("/")[2]
        if member.isreg() and "." in name and not name.startswith("."):
            yield member
    # `tarfile` takes a cut or a damaged header for the end, which is truly two empty blocks.
    tar.fileobj.seek(tar.offset)
    if (end := tar.fileobj.read(_BLOCK)) != bytes(_BLOCK):
        raise tarfile.ReadError("unexpected end of data" if len(end) < _BLOCK else "bad header")
