"""Pillow in a Map and the stock writer, on one worker for each core. It needs no TensorFlow.

With the further argument `check`, it decodes each file that it copies, in Pillow's cheapest way.
"""

import io
import sys
from pathlib import Path

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from common import CORES, QUALITY, arguments, serialized, target_size
from PIL import Image, ImageOps


def require_whole(data):
    image = Image.open(io.BytesIO(data))
    image.draft("L", (1, 1))
    image.load()


def convert(row, mode, checks):
    from tfrecord.example_pb2 import Example

    path, label = row
    if mode == "copy":
        data = Path(path).read_bytes()
        if checks:
            require_whole(data)
        return serialized(Example, data, path, label)
    image = Image.open(path)
    ImageOps.exif_transpose(image, in_place=True)
    image = image.resize(target_size(*image.size), Image.Resampling.LANCZOS)
    image.save(data := io.BytesIO(), mode, quality=QUALITY)
    return serialized(Example, data.getvalue(), path, label)


rows, out, mode = arguments()
options = PipelineOptions([], direct_num_workers=CORES, save_main_session=False)
with beam.Pipeline(FnApiRunner(), options) as pipeline:
    records = pipeline | beam.Create(rows) | beam.Map(convert, mode, "check" in sys.argv[4:])
    records | beam.io.WriteToTFRecord(str(out / "train"), file_name_suffix=".tfrecord")
