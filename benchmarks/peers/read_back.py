"""Alternates passes of one of our readers and of a peer, and prints the median seconds of each."""

import io
import itertools
import os
import random
import statistics
import sys
import time
from pathlib import Path

name, peer, cores, folder = sys.argv[1:]
if cores == "one":  # As in a DataLoader's worker.
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
files = sorted(map(str, Path(folder).glob("*.tfrecord")))


def ours():
    import shardwright

    return getattr(shardwright.open(folder), name)("train", resize="crop:224" * ("crop" in peer))


class Shuffled:
    """Each pass opens the dataset anew, and so pays for finding its records."""

    def __iter__(self):
        source = ours()
        return map(source.__getitem__, random.sample(range(len(source)), len(source)))


class InOrder:
    def __iter__(self):
        import shardwright

        return shardwright.open(folder).records()


def hand_written_tf():
    import tensorflow as tf

    keys = {key: tf.io.FixedLenFeature([], tf.int64) for key in ("label", "height", "width")}
    keys |= {key: tf.io.FixedLenFeature([], tf.string) for key in ("image", "id")}

    def parse(record):
        found = tf.io.parse_single_example(record, keys)
        return found | {
            "image": tf.io.decode_jpeg(found["image"], 3, dct_method="INTEGER_ACCURATE")
        }

    records = tf.data.TFRecordDataset(files)
    return records.map(parse, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)


def tfrecord_package():
    import numpy as np
    import simplejpeg
    import torch
    from PIL import Image, ImageOps
    from tfrecord.torch.dataset import TFRecordDataset

    def decode(found):
        data = found["image"]
        if "Pillow" in peer:
            image = Image.open(io.BytesIO(data))
            if "crop" in peer:
                image = ImageOps.fit(image, (224, 224), Image.Resampling.BILINEAR)
            pixels = np.array(image)
        else:
            pixels = simplejpeg.decode_jpeg(data)
        numbers = {key: torch.from_numpy(found[key]) for key in ("label", "height", "width")}
        return found | numbers | {"image": torch.from_numpy(pixels)}

    return torch.utils.data.ChainDataset(
        [TFRecordDataset(f, None, transform=decode) for f in files]
    )


def seconds(data):
    """Up to the last sample. Closing a tf.data iterator can idle for a second more."""
    started = time.perf_counter()
    arrivals = [time.perf_counter() for _ in data]
    assert len(arrivals) == 2000
    return arrivals[-1] - started


def seconds_in_turns(readers):
    """On one core nothing is read ahead, so short turns cancel the machine's changes of speed."""
    passes, taken = [*map(iter, readers)], [0.0] * len(readers)
    for _, at in itertools.product(range(2000 // 100), range(len(readers))):
        started = time.perf_counter()
        assert sum(1 for _ in itertools.islice(passes[at], 100)) == 100
        taken[at] += time.perf_counter() - started
    return taken


if name == "source":
    readers = Shuffled(), InOrder()
else:
    readers = ours(), hand_written_tf() if name == "tf" else tfrecord_package()
rounds = [
    seconds_in_turns(readers) if cores == "one" else [*map(seconds, readers)] for _ in range(9)
]
print(*map(statistics.median, zip(*rounds, strict=True)))
