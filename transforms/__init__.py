"""Beam transforms. They hold as little logic as they can: plain functions do the work.

The names in `__all__` are for your own pipelines. See examples/own_pipeline.py.
"""

from shardwright.transforms.encode import EncodeShards, MapSamples
from shardwright.transforms.plan import PlanShards, prepare
from shardwright.transforms.rows import DecodeAndResize, ReadManifest, SerializeExamples
from shardwright.transforms.write import WriteDataset

__all__ = [
    "DecodeAndResize", "EncodeShards", "MapSamples", "PlanShards", "ReadManifest",
    "SerializeExamples", "WriteDataset", "prepare",
]  # fmt: skip
