"""Gives `tf.data` the samples of a plan: of a mix, of balanced classes, or through a cache.

The graph counts the epoch and the place in it, so a checkpoint of its iterator holds both.
"""

import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from shardwright.containers.fields import Fields
from shardwright.containers.tfrecord import example
from shardwright.readers.plan import Plan


def examples(plan: Plan) -> Any:
    """Returns serialized Examples. Each pass over them is the next epoch."""
    cursor = _Cursor(plan)

    def of_epoch(epoch: Any) -> Any:
        def read(place: Any) -> Any:
            record = tf.numpy_function(cursor.example_at, [epoch, place], tf.string, stateful=False)
            return tf.ensure_shape(record, [])

        return tf.data.Dataset.range(len(plan)).map(read)

    def next_epoch(anything: Any) -> Any:
        epoch = tf.numpy_function(cursor.next_epoch, [anything], tf.int64, stateful=False)
        return tf.ensure_shape(epoch, [])

    return tf.data.Dataset.range(1).map(next_epoch).flat_map(of_epoch)


class _Cursor:
    """Streams on from the last sample that was asked for, and starts anew anywhere else."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._lock = plan, threading.Lock()
        self._last_epoch = -1
        self._streams: dict[tuple[int, int], Iterator[Fields]] = {}

    def next_epoch(self, _: object) -> np.int64:
        return np.int64(self._last_epoch + 1)

    def example_at(self, epoch: int, place: int) -> bytes:
        epoch, place = int(epoch), int(place)
        with self._lock:
            stream = self._streams.pop((epoch, place), None)
            stream = stream or self._plan.samples(self._plan.epoch(epoch)[place:])
            fields, self._last_epoch = next(stream), epoch
            # One other iterator may be under way, such as one that was left after its first batch.
            self._streams = dict([*self._streams.items()][-1:])
            if place + 1 < len(self._plan):
                self._streams[epoch, place + 1] = stream
        return example.serialize(fields.items())
