"""A Pillow loop that fits each photo into its aspect bucket, with a thread for each core."""

import io
import math

import joblib
import tensorflow as tf
from common import CORES, QUALITY, arguments, serialized
from PIL import Image, ImageOps

rows, out, side = arguments()
side = int(side)
SHAPES = [(side**2 // short // 64 * 64, short) for short in range(side // 2, side + 1, 64)]
SHAPES += [shape[::-1] for shape in SHAPES]


def record(path, label):
    image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    aspect = image.width / image.height
    shape = min(SHAPES, key=lambda shape: abs(math.log(shape[0] / shape[1] / aspect)))
    fitted = ImageOps.fit(image, shape, Image.Resampling.LANCZOS)
    fitted.save(data := io.BytesIO(), "JPEG", quality=QUALITY)
    return serialized(tf.train.Example, data.getvalue(), path, label)


with tf.io.TFRecordWriter(str(out / "train.tfrecord")) as writer:
    threads = joblib.Parallel(CORES, prefer="threads", return_as="generator")
    for one in threads(joblib.delayed(record)(*row) for row in rows):
        writer.write(one)
