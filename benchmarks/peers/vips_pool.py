"""libvips's `thumbnail`, which shrinks on load, on a thread for each core."""

import os
from concurrent.futures import ThreadPoolExecutor

os.environ["VIPS_CONCURRENCY"] = "1"

import pyvips
from common import CORES, QUALITY, SIDE, arguments, serialized
from google_crc32c import value as crc32c
from tfrecord.example_pb2 import Example

rows, out, mode = arguments()
pyvips.cache_set_max(0)


def checksum(data):
    crc = crc32c(data)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


def convert(row):
    header = pyvips.Image.new_from_file(row[0])
    longest = round(max(header.width, header.height) * SIDE / min(header.width, header.height))
    image = pyvips.Image.thumbnail(row[0], longest)
    data = (
        image.pngsave_buffer(keep=0) if mode == "png" else image.jpegsave_buffer(Q=QUALITY, keep=0)
    )
    record = serialized(Example, data, *row)
    length = len(record).to_bytes(8, "little")
    return length + checksum(length) + record + checksum(record)


with ThreadPoolExecutor(CORES) as pool, open(out / "train.tfrecord", "wb") as file:
    file.writelines(pool.map(convert, rows))
