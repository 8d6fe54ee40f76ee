"""Pictures that spell their own number, so that a dataset can be judged without our code."""

import collections
import io

import numpy as np
from helpers import encoded, meta, put
from PIL import Image
from test_matrix import read_shard

SHARES = "train=0.6,val=0.4"


def picture(number, side=32, kind="JPEG", **options):
    """Returns a file of 16 squares, one for each bit."""
    bits = np.unpackbits(np.array([number + 1], ">u2").view(np.uint8)).reshape(4, 4)
    pixels = np.kron(bits * 200 + 25, np.ones((side // 4,) * 2)).astype(np.uint8)
    return encoded(Image.fromarray(pixels).convert("RGB"), kind, **options)


def spelled(data):
    pixels = np.asarray(Image.open(io.BytesIO(data)).convert("L"))
    step = len(pixels) // 4
    return int(np.packbits(pixels[step // 2 :: step, step // 2 :: step] > 127).view(">u2")[0]) - 1


def fill(folder, numbers, name="{}.jpg"):
    for number in numbers:
        put(folder / name.format(number), picture(number))
    return folder


def records(folder):
    """Yields each record's picture, split, id and label number, as its format's reader sees it."""
    dataset = meta(folder)
    format = dataset["recipe"]["shards"].get("format", "tfrecord")
    for split, held in dataset["splits"].items():
        for shard in held["shards"]:
            for name, label, image in read_shard(folder / shard["name"], format):
                yield spelled(image), split, name, label


def all_splits(folder):
    found = collections.defaultdict(set)
    for number, split, _, _ in records(folder):
        found[number].add(split)
    return dict(found)


def splits(folder):
    """Returns the one split of each picture."""
    found = all_splits(folder)
    assert not {number: held for number, held in found.items() if len(held) > 1}
    return {number: min(held) for number, held in found.items()}
