"""Looks at some records, to find what each of their keys holds."""

import contextlib
from collections.abc import Collection
from dataclasses import dataclass, field

from shardwright.containers.base import Container
from shardwright.containers.fields import Field, Fields, Kind
from shardwright.containers.tfrecord import tensor
from shardwright.errors import BadRecord
from shardwright.imaging import decode

_SHAPE_KEYS = ("height", "width", "channels", "depth")


@dataclass
class KeySurvey:
    kinds: set[Kind] = field(default_factory=set)
    records: int = 0
    min_values: int = 1 << 62
    max_values: int = 0
    has_16_bit_greys: bool = False
    contents: set[str] = field(default_factory=set)
    """The kinds of bytes: an image type, `tensor`, `raw`, `base64`, `text`, `empty`, `bytes`."""
    tensors: set[tuple[str, tuple[int, ...]]] = field(default_factory=set)
    upper_case: bool = False

    def add(self, key: str, held: Field, fields: Fields) -> None:
        self.kinds.add(held.kind)
        self.min_values = min(self.min_values, len(held.values))
        self.max_values = max(self.max_values, len(held.values))
        if held.kind == "bytes":
            self.upper_case |= any(value[:8].isupper() for value in held.values)
            self.has_16_bit_greys |= any(map(_is_16_bit_grey_png, held.values))
            self.contents.update(self._content(key, value, fields) for value in held.values)

    def _content(self, key: str, data: bytes, fields: Fields) -> str:
        if found := decode.format_of(data):
            return found
        if data.startswith(b"\x08"):
            with contextlib.suppress(BadRecord):
                array = tensor.parse(data)
                if len(self.tensors) < 8:
                    self.tensors.add((array.dtype.name, array.shape))
                return "tensor"
        if len(data) > 64 and (pixels := _pixel_count(key, fields)):
            if len(data) == pixels:
                return "raw"
            if len(data) == -(-pixels // 3) * 4 and data.isascii():
                return "base64"
        with contextlib.suppress(UnicodeDecodeError):
            return (
                ("text" if data else "empty")
                if data[:4096].decode().replace("\n", "").isprintable()
                else "bytes"
            )
        return "bytes"


@dataclass
class Survey:
    records: int = 0
    payloads: set[str] = field(default_factory=set)
    features: dict[str, KeySurvey] = field(default_factory=dict)
    feature_lists: dict[str, KeySurvey] = field(default_factory=dict)

    def add(self, container: Container, payload: bytes) -> None:
        self.records += 1
        try:
            fields, lists = container.examine(payload)
        except BadRecord:
            self.payloads.add("other")
            return
        self.payloads.add("Example" if lists is None else "SequenceExample")
        steps = ({key: [held] for key, held in fields.items()}, lists or {})
        for surveys, held_by_key in zip((self.features, self.feature_lists), steps, strict=True):
            for key, held in held_by_key.items():
                found = surveys.setdefault(key, KeySurvey())
                found.records += 1
                for step in held:
                    found.add(key, step, fields)

    @property
    def payload(self) -> str:
        return next(
            (p for p in ("other", "SequenceExample", "Example") if p in self.payloads), "none"
        )


def sibling(key: str, fact: str, keys: Collection[str]) -> str | None:
    """The key that holds a fact about the image in `key`, under the usual conventions."""
    prefix = key.rpartition("/")[0]
    names = (f"{prefix}/{fact}", f"{key}/{fact}", f"{key}_{fact}", fact)
    return next((name for name in names if name in keys), None)


def _pixel_count(key: str, fields: Fields) -> int:
    names = (sibling(key, fact, fields) for fact in _SHAPE_KEYS)
    held = (fields[name] if name else None for name in names)
    height, width, channels, depth = (
        f.values[0] if f and f.kind == "int64" and f.values else 0 for f in held
    )
    return int(height * width * (channels or depth or 3))


def _is_16_bit_grey_png(data: bytes) -> bool:
    return data.startswith(b"\x89PNG") and data[24:26] == bytes([16, 0])
