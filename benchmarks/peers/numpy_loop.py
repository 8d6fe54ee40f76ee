"""Casts and normalises all eight frames of each band, and then keeps one."""

import sys
import tomllib
from pathlib import Path

import numpy as np

from shardwright.containers.fields import blobs, ints
from shardwright.containers.tfrecord import example, framing
from shardwright.recipe import loading

source, out = map(Path, sys.argv[1:])
bands = tomllib.loads(Path(loading.locate("contrails")).read_text())["features"]["image_data"]
samples = sorted(source.glob("[0-9]*"), key=lambda folder: int(folder.name))


def frame(folder):
    planes = []
    for band, mean, variance in zip(range(8, 17), bands["mean"], bands["variance"], strict=True):
        frames = np.load(folder / f"band_{band:02d}.npy").astype(np.float16)
        planes.append(((frames - mean) / variance**0.5)[..., 4])
    return np.stack(planes, axis=-1)


for start in range(0, len(samples), 256):
    batch = samples[start : start + 256]
    masks = [np.load(folder / "human_pixel_masks.npy").astype(bool) for folder in batch]
    fields = {
        "image_data": blobs(np.stack([frame(folder) for folder in batch]).tobytes()),
        "mask": blobs(np.stack(masks).tobytes()),
        "record_id": ints(int(folder.name) for folder in batch),
    }
    record = framing.frame(example.serialize(fields.items()))
    (out / f"batch_{start // 256}.tfrecord").write_bytes(record)
