"""`tf.train.Example` to and from plain lists."""

from collections.abc import Iterable
from typing import Any

from google.protobuf.message import DecodeError

from shardwright.containers.base import FeatureLists
from shardwright.containers.fields import Field, Fields
from shardwright.containers.tfrecord import protos
from shardwright.errors import BadRecord


def serialize(fields: Iterable[tuple[str, Field]]) -> bytes:
    """Equal fields give equal bytes."""
    example = protos.Example()
    features = example.features.feature
    for key, (kind, values) in fields:
        getattr(features[key], kind).value.extend(values)
        del values  # A batch of arrays is large, and the message has its own copy now.
    data: bytes = example.SerializeToString(deterministic=True)
    return data


def parse(payload: bytes) -> Fields:
    try:
        return _fields(protos.Example.FromString(payload))
    except DecodeError:
        raise BadRecord("it is not a tf.train.Example", "not_example") from None


def parse_any(payload: bytes) -> tuple[Fields, FeatureLists | None]:
    """The features, and the feature lists if this is a SequenceExample."""
    try:
        message = protos.SequenceExample.FromString(payload)
    except DecodeError:
        raise BadRecord("it is not a tf.train.Example", "not_example") from None
    size = message.ByteSize()
    message.DiscardUnknownFields()
    fields = _fields(message)
    # In a list of Examples, each is read as a key that starts with a tag, and has no value.
    nested = (key.startswith("\n") for key in message.features.feature if key not in fields)
    if message.ByteSize() != size or any(nested):
        raise BadRecord("it is some other protocol buffer, not an Example", "not_example")
    if not message.HasField("lists"):
        return fields, None
    lists = message.lists.feature_list.items()
    steps = {key: [f for step in held.feature if (f := _field(step))] for key, held in lists}
    return fields, steps


def _fields(message: Any) -> Fields:
    held = message.features.feature
    return {key: field for key in held if (field := _field(held[key]))}


def _field(feature: Any) -> Field | None:
    kind = feature.WhichOneof("kind")
    return Field(kind, getattr(feature, kind).value[:]) if kind else None
