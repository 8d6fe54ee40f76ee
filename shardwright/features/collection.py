"""All features of a recipe or a dataset, and a sample's fields as seen through them."""

import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

from shardwright.containers.fields import Field, Fields
from shardwright.errors import BadRecord
from shardwright.features.base import Feature, FieldSpec, Review, Role, Values, plain_value
from shardwright.features.boxes import BoxesFeature
from shardwright.features.caption import CaptionFeature
from shardwright.features.frames import FrameFeature
from shardwright.features.image import ImageFeature
from shardwright.features.label import LabelFeature
from shardwright.features.pair import PairFeature
from shardwright.features.protocols import Labelled
from shardwright.features.splitter import Splitter
from shardwright.features.tiles import TileFeature
from shardwright.manifest.columns import ID, ID_COLUMNS, PATH, columns_in
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.runtime import limits

P = TypeVar("P")

_NO_NAMES = Vocabulary()


class Features(dict[str, Feature]):
    """The features by key. They never change, so what follows from them is worked out once."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Features, (dict(self),)

    @functools.cached_property
    def schemas(self) -> dict[str, dict[str, FieldSpec]]:
        return {key: feature.schema(key) for key, feature in self.items()}

    @functools.cached_property
    def schema(self) -> dict[str, FieldSpec]:
        return {name: spec for own in self.schemas.values() for name, spec in own.items()}

    @functools.cached_property
    def pictures_first(self) -> list[tuple[str, Feature]]:
        return sorted(self.items(), key=lambda item: item[1].role != "picture")

    @functools.cached_property
    def from_cells(self) -> list[tuple[str, Feature]]:
        """The features that are encoded anew in every run."""
        return [(key, f) for key, f in self.pictures_first if f.needs == "cells"]

    @functools.cached_property
    def cacheable(self) -> list[tuple[str, Feature]]:
        """The features that need files or pixels. An update takes their keys from the cache."""
        return [(key, f) for key, f in self.pictures_first if f.needs != "cells"]

    @functools.cached_property
    def path_templates(self) -> list[str]:
        return [template for f in self.values() if f.suffixes for template in f.templates()]

    @functools.cached_property
    def optional_templates(self) -> list[str]:
        return [template for f in self.values() for template in f.optional_templates()]

    @functools.cached_property
    def from_files(self) -> list[str]:
        return [key for key, f in self.items() if f.suffixes and f.templates()]

    @functools.cached_property
    def cacheable_keys(self) -> list[str]:
        return [name for key, _ in self.cacheable for name in self.schemas[key]]

    @functools.cached_property
    def outlined(self) -> list[str]:
        """The keys of the features that are drawn from the outlines of a source's objects."""
        return [key for key, feature in self.items() if feature.uses_outlines()]

    @functools.cached_property
    def are_built_in(self) -> bool:
        """True if no feature comes from outside the package, which another process would lack."""
        return all(type(f).__module__.startswith("shardwright.") for f in self.values())

    @functools.cached_property
    def is_annotated(self) -> bool:
        """True if boxes or masks lie on the picture."""
        return bool(self.in_role("boxes") or self.in_role("mask"))

    @functools.cached_property
    def splitter_key(self) -> str:
        """The key of the feature that splits each row into several samples, or an empty one."""
        return next((key for key, one in self.having(Splitter).items() if not one.as_found), "")

    @functools.cached_property
    def splitter(self) -> Splitter | None:
        return self.having(Splitter).get(self.splitter_key)

    @functools.cached_property
    def class_of_image(self) -> LabelFeature | None:
        """The feature of the image's own class, if no other takes a label from the row."""
        found = list(self.having(LabelFeature).values())
        return found[0] if len(found) == 1 and not self.having(BoxesFeature) else None

    @property
    def was_split(self) -> bool:
        """True if the rows are stored tiles or frames. Those of one file share its id."""
        return any(one.as_found for one in self.having(Splitter).values())

    @property
    def units_name(self) -> str:
        """The word for what the samples stand for: "rows", or else the splitter's units."""
        return self.splitter.units_name if self.splitter else "rows"

    @functools.cached_property
    def tiles(self) -> TileFeature | None:
        """The splitter, if it cuts tiles."""
        return self.splitter if isinstance(self.splitter, TileFeature) else None

    @functools.cached_property
    def reads_videos(self) -> bool:
        takes_first = any(image.frames for image in self.having(ImageFeature).values())
        return takes_first or isinstance(self.splitter, FrameFeature)

    @functools.cached_property
    def pair(self) -> tuple[str, str] | None:
        """The keys of a pair's image and of its target."""
        keys = list(self.having(PairFeature))
        return (keys[0], keys[1]) if len(keys) > 1 else None

    @functools.cached_property
    def bucketed(self) -> str:
        """The key of the first image, if that is stored in aspect buckets, or else an empty one."""
        key, image = next(iter(self.having(ImageFeature).items()), ("", None))
        return key if image and image.is_bucketed else ""

    @functools.cached_property
    def max_pixels(self) -> int:
        return next(
            (image.max_pixels for image in self.having(ImageFeature).values()), limits.PIXELS
        )

    @functools.cached_property
    def columns(self) -> list[str]:
        """The names of all the columns that the features read."""
        templates = (t for f in self.values() for t in (*f.templates(), *f.cells()))
        return [name for template in templates for name in columns_in(template)]

    @functools.cached_property
    def _having(self) -> dict[type, Any]:
        return {}

    def having(self, protocol: type[P]) -> dict[str, P]:
        if protocol not in self._having:  # Checking a protocol is too slow to do for each row.
            self._having[protocol] = {k: f for k, f in self.items() if isinstance(f, protocol)}
        found: dict[str, P] = self._having[protocol]
        return found

    def in_role(self, role: Role) -> list[str]:
        return self._by_role.get(role, [])

    @functools.cached_property
    def _by_role(self) -> dict[Role, list[str]]:
        roles = {feature.role for feature in self.values()}
        return {role: [key for key, f in self.items() if f.role == role] for role in roles}

    def changed(self, protocol: type[P], change: Callable[[str, P], Feature | None]) -> "Features":
        """Returns a copy in which `change` has replaced the features that follow `protocol`.

        A feature for which it gives None is left out.
        """
        changed = {key: change(key, feature) for key, feature in self.having(protocol).items()}
        return Features({key: new for key, f in self.items() if (new := changed.get(key, f))})

    def with_classes(self, classes: int) -> "Features":
        return self.changed(LabelFeature, lambda _, feature: feature.with_classes(classes))

    def present(self, fields: Fields) -> Iterator[tuple[str, Feature]]:
        """Yields the features that a sample holds: all but the label of an unlabelled one."""
        return ((key, f) for key, f in self.items() if f.role != "label" or key in fields)

    def naming_column(self) -> str | None:
        """A key that repeats a cell from which the row's id or its picture's path comes."""
        paths = (t for key in self.in_role("picture") for t in self[key].templates())
        names = {ID, PATH, *ID_COLUMNS, *(name for path in paths for name in columns_in(path))}
        plain = (
            key
            for key in self.in_role("other")
            if self.schema.get(key, FieldSpec("bytes")).count == 1
        )
        return next(
            (key for key in plain for t in self[key].templates() if names & {*columns_in(t)}), None
        )

    def is_blank(self, fields: Fields) -> bool:
        """True also for a sample that has no picture."""
        return all(self[key].is_blank(key, fields) for key in self.in_role("picture"))

    def is_labelled(self, key: str, fields: Fields) -> bool:
        numbered = self.having(Labelled).get(key)
        may_be_empty = getattr(self[key], "may_be_empty", False)
        return key in fields and (
            not numbered or may_be_empty or bool(numbered.label_numbers(key, fields))
        )

    def captions(self, fields: Fields) -> list[str]:
        own = self.having(CaptionFeature).items()
        return [text for key, feature in own for text in feature.texts(key, fields)]

    def label_numbers(self, fields: Fields) -> list[int]:
        numbers: list[int] = []
        for key, feature in self.having(Labelled).items():
            numbers += feature.label_numbers(key, fields)
        return numbers

    def check_schema(self, fields: Fields) -> None:
        for key, _ in self.present(fields):
            for name, spec in self.schemas[key].items():
                held = fields.get(name)
                if held is None and spec.count is not None:
                    raise BadRecord(f"the key {name!r} is missing", "missing_key")
                if held and held.kind != spec.kind:
                    raise BadRecord(f"{name!r} holds {held.kind}, not {spec.kind}", "wrong_type")
                if held and spec.count not in (None, len(held.values)):
                    message = f"{name!r} holds {len(held.values)} values, not {spec.count}"
                    raise BadRecord(message, "wrong_size")

    def check(self, fields: Fields, vocabulary: Vocabulary) -> Review:
        self.check_schema(fields)
        review = Review(vocabulary, _NO_NAMES if self.having(Labelled) else vocabulary)
        for key, feature in self.pictures_first:  # A mask is held against the picture's size.
            try:
                if feature.role != "label" or key in fields:
                    feature.check(key, fields, review)
            except BadRecord as error:
                raise BadRecord(f"{key}: {error}", error.reason) from error
        return review

    def decode(self, fields: Fields, but: Collection[str] = ()) -> Values:
        """The features in `but` stay as they are stored."""
        values: Values = {}
        try:
            for key, spec in self.schema.items():
                if held := fields.get(key):
                    values[key] = plain_value(held, spec)
                if not held or held.kind != spec.kind or spec.count not in (None, len(held.values)):
                    raise LookupError
        except (LookupError, ValueError, TypeError, OverflowError):  # Rare, so it may be slow.
            self.check_schema(fields)
            present = (self.schemas[key].items() for key, _ in self.present(fields))
            values = {k: plain_value(fields.get(k), spec) for own in present for k, spec in own}
        others = fields.keys() - values.keys()
        for key, feature in self._decoders:
            if key not in but and (feature.role != "label" or key in fields):
                values |= feature.decode(key, fields)
        for key in others - values.keys() if others else ():
            values[key] = plain_value(fields[key], FieldSpec(fields[key].kind, None))
        return values

    @functools.cached_property
    def _decoders(self) -> list[tuple[str, Feature]]:
        return [(key, f) for key, f in self.items() if type(f).decode is not Feature.decode]

    def batch(self, samples: list[Fields]) -> Iterator[tuple[str, Field]]:
        """Joins samples key by key. It empties them as it goes, so that memory holds each once."""
        for key, kind in [(key, field.kind) for key, field in samples[0].items()]:
            values = (value for fields in samples for value in fields.pop(key).values)
            yield key, Field(kind, [b"".join(values)] if self.schema[key].joined else list(values))

    def unbatch(self, fields: Fields) -> Iterator[Fields]:
        schema = {key: spec for key, spec in self.schema.items() if key in fields}
        lengths = {key: _length(spec, fields[key]) for key, spec in schema.items()}
        count = max(lengths.values(), default=0)
        if count == 0 or count % 1 or len(set(lengths.values())) > 1:
            message = f"its keys do not hold equally many whole samples: {lengths}"
            raise BadRecord(message, "wrong_size")
        for index in range(int(count)):
            yield {key: _nth(fields[key], spec, index) for key, spec in schema.items()}


def _length(spec: FieldSpec, held: Field) -> float:
    if spec.joined and held.kind == "bytes" and len(held.values) == 1:
        return len(held.values[0]) / spec.joined
    return 0 if spec.joined else len(held.values) / (spec.count or 1)


def _nth(held: Field, spec: FieldSpec, index: int) -> Field:
    if spec.joined:
        return Field(held.kind, [held.values[0][index * spec.joined : (index + 1) * spec.joined]])
    step = spec.count or 1
    return Field(held.kind, held.values[index * step : (index + 1) * step])
