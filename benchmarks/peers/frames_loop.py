"""The usual OpenCV loop for two frames a second, with a thread for each core.

In the mode `read` it reads every frame, as most scripts do. In the mode `grab` it does not
convert the frames that it passes over.
"""

import cv2
import joblib
import tensorflow as tf
from common import CORES, QUALITY, arguments, serialized

rows, out, mode = arguments()


def frames(path, label):
    capture, records, number = cv2.VideoCapture(path), [], 0
    step = round(capture.get(cv2.CAP_PROP_FPS) / 2)
    while capture.grab():
        if mode == "read" or number % step == 0:
            pixels = capture.retrieve()[1]
        if number % step == 0:
            data = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, QUALITY])[1].tobytes()
            records.append(serialized(tf.train.Example, data, path, label))
        number += 1
    return records


with tf.io.TFRecordWriter(str(out / "train.tfrecord")) as writer:
    threads = joblib.Parallel(CORES, prefer="threads", return_as="generator")
    for records in threads(joblib.delayed(frames)(*row) for row in rows):
        for one in records:
            writer.write(one)
