"""TensorFlow's message types, declared in a private pool so that they coexist with its own."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format


def _field(name: str, number: int, kind: str, *, repeated: bool = False, more: str = "") -> str:
    typed = f"type: TYPE_{kind}" if kind.isupper() else f'type_name: "{kind}"'
    label = "LABEL_REPEATED" if repeated else "LABEL_OPTIONAL"
    return f'field {{ name: "{name}" number: {number} label: {label} {typed} {more} }}'


def _map(name: str, entry: str, value: str) -> str:
    return f"""{_field(name, 1, entry, repeated=True)}
        nested_type {{ name: "{entry}" options {{ map_entry: true }}
            {_field("key", 1, "STRING")} {_field("value", 2, value)} }}"""


_MESSAGES = {
    "BytesList": [_field("value", 1, "BYTES", repeated=True)],
    "FloatList": [_field("value", 1, "FLOAT", repeated=True)],
    "Int64List": [_field("value", 1, "INT64", repeated=True)],
    "Feature": [
        'oneof_decl { name: "kind" }',
        _field("bytes", 1, "BytesList", more="oneof_index: 0"),
        _field("float", 2, "FloatList", more="oneof_index: 0"),
        _field("int64", 3, "Int64List", more="oneof_index: 0"),
    ],
    "Features": [_map("feature", "FeatureEntry", "Feature")],
    "Example": [_field("features", 1, "Features")],
    "FeatureList": [_field("feature", 1, "Feature", repeated=True)],
    "FeatureLists": [_map("feature_list", "FeatureListEntry", "FeatureList")],
    "SequenceExample": [_field("features", 1, "Features"), _field("lists", 2, "FeatureLists")],
    "LabelMapItem": [_field("name", 1, "STRING"), _field("id", 2, "INT64")],
    "LabelMap": [_field("item", 1, "LabelMapItem", repeated=True)],
    "Dim": [_field("size", 1, "INT64")],
    "Shape": [_field("dim", 2, "Dim", repeated=True)],
    "Tensor": [
        _field("dtype", 1, "INT32"),
        _field("shape", 2, "Shape"),
        _field("content", 4, "BYTES"),
    ],
}

_pool = descriptor_pool.DescriptorPool()
_pool.Add(
    text_format.Parse(
        'name: "shardwright.proto" package: "shardwright" syntax: "proto3"'
        + "".join(f'message_type {{ name: "{n}" {" ".join(f)} }}' for n, f in _MESSAGES.items()),
        descriptor_pb2.FileDescriptorProto(),
    )
)


def _message(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"shardwright.{name}"))


Example = _message("Example")
SequenceExample = _message("SequenceExample")
Tensor = _message("Tensor")
LabelMap = _message("LabelMap")
