"""Writes a whole dataset from a pipeline of your own, with a step of your own in the middle.

Usage: python own_step.py SOURCE OUTPUT
"""

import io
import sys

import apache_beam as beam
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from PIL import Image, ImageStat

from shardwright.transforms.encode import EncodeShards, MapSamples
from shardwright.transforms.plan import PlanShards, prepare
from shardwright.transforms.write import WriteDataset

source, output = sys.argv[1:]
job = prepare(source, output=output, resize="crop:32")


def with_brightness(sample):
    """Adds a key, and leaves out images that are nearly black."""
    image = Image.open(io.BytesIO(sample["image"].values[0]))
    (brightness,) = ImageStat.Stat(image.convert("L")).mean
    return [sample | {"brightness": ("float", [brightness])}] if brightness > 5 else []


with beam.Pipeline(FnApiRunner()) as pipeline:
    parts = pipeline | PlanShards(job) | EncodeShards(job) | MapSamples(job, with_brightness)
    parts | WriteDataset(job) | beam.Map(print)
