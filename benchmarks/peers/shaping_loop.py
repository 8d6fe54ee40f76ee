"""The usual loop for tiles or DICOM: Pillow or pydicom, OpenCV, and a thread for each core."""

import cv2
import joblib
import numpy as np
import tensorflow as tf
from common import CORES, QUALITY, arguments, serialized, target_size

rows, out, mode = arguments()


def record(pixels, path, label):
    data = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, QUALITY])[1].tobytes()
    return serialized(tf.train.Example, data, path, label)


def tiles(path, label):
    from PIL import Image

    pixels = np.asarray(Image.open(path).convert("RGB"))
    down, across = ([*range(0, side - 512, 512), side - 512] for side in pixels.shape[:2])
    parts = (pixels[y : y + 512, x : x + 512] for y in down for x in across)
    return [record(cv2.cvtColor(part, cv2.COLOR_RGB2BGR), path, label) for part in parts]


def dicom(path, label):
    import pydicom
    from pydicom.pixels import apply_modality_lut, apply_voi_lut

    header = pydicom.dcmread(path)
    values = apply_voi_lut(apply_modality_lut(header.pixel_array, header), header)
    grey = ((values - values.min()) / np.ptp(values) * 255).astype(np.uint8)
    size = target_size(*grey.shape[::-1])
    return [record(cv2.resize(grey, size, interpolation=cv2.INTER_AREA), path, label)]


with tf.io.TFRecordWriter(str(out / "train.tfrecord")) as writer:
    threads = joblib.Parallel(CORES, prefer="threads", return_as="generator")
    for records in threads(joblib.delayed(globals()[mode])(*row) for row in rows):
        for one in records:
            writer.write(one)
