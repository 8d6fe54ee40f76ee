"""Arrays as bytes: raw, or as `tf.io.serialize_tensor` writes them."""

from collections.abc import Sequence

import numpy as np
from google.protobuf.message import DecodeError

from shardwright.containers.tfrecord import protos
from shardwright.errors import BadRecord
from shardwright.runtime.dtypes import Array

DTYPE_CODES = {
    "float32": 1, "float64": 2, "int32": 3, "uint8": 4, "int16": 5, "int8": 6, "int64": 9,
    "bool": 10, "uint16": 17, "float16": 19, "uint32": 22, "uint64": 23,
}  # fmt: skip
_DTYPES = {code: name for name, code in DTYPE_CODES.items()}


def to_raw(array: Array) -> bytes:
    return array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()


def from_raw(data: bytes, dtype: str, shape: Sequence[int]) -> Array:
    try:
        if any(side < 0 for side in shape):
            raise ValueError(shape)
        return np.frombuffer(data, np.dtype(dtype).newbyteorder("<")).reshape(shape).copy()
    except ValueError:
        message = f"{len(data):,} bytes are not a {dtype} array of shape {list(shape)}"
        raise BadRecord(message, "wrong_size") from None


def serialize(array: Array) -> bytes:
    shape = {"dim": [{"size": side} for side in array.shape]}
    tensor = protos.Tensor(dtype=DTYPE_CODES[array.dtype.name], shape=shape, content=to_raw(array))
    data: bytes = tensor.SerializeToString()
    return data


def parse(data: bytes) -> Array:
    try:
        tensor = protos.Tensor.FromString(data)
    except DecodeError:
        tensor = protos.Tensor()
    if tensor.dtype not in _DTYPES or not tensor.HasField("shape"):
        raise BadRecord("the bytes are not a serialized tensor", "wrong_type")
    return from_raw(tensor.content, _DTYPES[tensor.dtype], [dim.size for dim in tensor.shape.dim])
