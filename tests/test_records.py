import gzip
import io
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright.containers.fields import blobs, floats, ints
from shardwright.containers.tfrecord import TFRecord, example, framing, tensor
from shardwright.errors import BadRecord

PACKERS = {"none": bytes, "gzip": gzip.compress, "zlib": zlib.compress}


def read(data):
    return [r.payload for r in framing.read_stream(framing.plain_stream(io.BytesIO(data)))]


def test_known_bytes():
    assert framing.frame(b"").hex() == "000000000000000029039807d8ea82a2"
    assert framing.frame(b"foo").hex() == "0300000000000000b099490e666f6f618abefe"


@pytest.mark.parametrize("length", [35_615, 40_056])
def test_a_plain_file_that_starts_like_a_compressed_one(length):
    assert read(framing.frame(bytes(length))) == [bytes(length)]


def test_joined_gzip_members():
    assert read(b"".join(gzip.compress(framing.frame(p)) for p in (b"a", b"b"))) == [b"a", b"b"]


def test_a_claimed_length_allocates_nothing():
    for length, kind in ((1 << 30, "truncated"), (1 << 60, "too_large")):
        header = length.to_bytes(8, "little")
        with pytest.raises(BadRecord) as caught:
            read(header + framing.masked_crc(header))
        assert caught.value.reason == kind


@given(
    st.sampled_from([b"", b"\x1f\x8b\x08", b"\x78\x9c", framing.frame(b"x")]),
    st.binary(max_size=200),
)
def test_any_bytes_give_records_or_one_clear_error(start, rest):
    try:
        payloads = read(start + rest)
    except BadRecord as error:
        assert "offset" in str(error) and len(str(error)) < 200
    else:
        assert not payloads or b"".join(map(framing.frame, payloads)) == start + rest


@given(
    st.lists(st.binary(max_size=40), min_size=1, max_size=5),
    st.sampled_from(list(PACKERS)),
    st.data(),
)
def test_damage_never_gives_other_records(payloads, packing, data):
    whole = PACKERS[packing](b"".join(map(framing.frame, payloads)))
    assert read(whole) == payloads
    at = data.draw(st.integers(1, len(whole) - 1))
    flipped = whole[:at] + bytes([whole[at] ^ 1 << data.draw(st.integers(0, 7))]) + whole[at + 1 :]
    for damaged in (whole[:at], flipped):
        try:
            found = read(damaged)
        except BadRecord:
            continue
        # Only a plain file cut between records, or a bit that a stream ignores, reads cleanly.
        assert found == (
            payloads[: len(found)] if packing == "none" and damaged != flipped else payloads
        )
        assert packing != "none" or damaged != flipped


FIELDS = st.one_of(
    st.lists(st.binary(max_size=9)).map(lambda values: blobs(*values)),
    st.lists(st.integers(-(2**63), 2**63 - 1)).map(ints),
    st.lists(st.floats(width=32, allow_nan=False)).map(floats),
)


@given(st.dictionaries(st.text(max_size=6), FIELDS, min_size=1, max_size=4))
def test_examples_are_tensorflows(tf, fields):
    theirs = tf.train.Example()
    for key, (kind, values) in fields.items():
        getattr(theirs.features.feature[key], f"{kind}_list").value.extend(values)
    data = example.serialize(fields.items())
    assert data == theirs.SerializeToString(deterministic=True)
    assert TFRecord().parse_strictly(data) == fields


@pytest.mark.parametrize("dtype", list(tensor.DTYPE_CODES))
@pytest.mark.parametrize("shape", [(), (0,), (2, 3), (1, 0, 2)])
def test_tensors_are_tensorflows(tf, dtype, shape):
    array = np.asarray(np.random.default_rng(0).integers(0, 100, shape)).astype(dtype)
    assert tensor.serialize(array) == tf.io.serialize_tensor(array).numpy()
    np.testing.assert_array_equal(tensor.parse(tensor.serialize(array)), array, strict=True)
