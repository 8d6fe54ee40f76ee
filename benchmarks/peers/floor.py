"""Shardwright's own work on one image, in a bare process pool: no Beam, no plan, no accounts."""

import multiprocessing
import os
from pathlib import Path

from common import CORES, QUALITY, SIDE, arguments

from shardwright.containers.fields import blobs, ints
from shardwright.containers.tfrecord import example, framing
from shardwright.encoding.samples import to_samples
from shardwright.features.base import LoadedRow
from shardwright.features.collection import Features
from shardwright.features.image import ImageFeature
from shardwright.manifest.rows import Row

rows, out, mode = arguments()
image = ImageFeature(source="path", resize=f"short:{SIDE}", quality=QUALITY, encoding=mode)
features = Features(image=image)


def convert(row):
    path, label = row
    (fields,) = to_samples(
        features, LoadedRow(Row("", {"path": path}), {path: Path(path).read_bytes()})
    )
    fields |= {"id": blobs(os.path.basename(path)), "label": ints([label])}
    return framing.frame(example.serialize(fields.items()))


if __name__ == "__main__":
    with multiprocessing.Pool(CORES) as pool, open(out / "train.tfrecord", "wb") as file:
        file.writelines(pool.imap(convert, rows, chunksize=max(1, len(rows) // 250)))
