"""A decoder with faults. As `sitecustomize`, it is in every process of a job."""

import ctypes
import os
import signal
import time

from shardwright.imaging import decoders

SUFFIXES = ()


def open_picture(data, max_pixels):
    if data == b"crash":
        ctypes.string_at(0)
    if data == b"hang":
        time.sleep(600)
    if data == b"freeze":
        ctypes.PyDLL(None).sleep(600)
    if data == b"kill":
        os.kill(os.getpid(), signal.SIGKILL)


decoders.DECODERS.insert(0, __import__(__name__))
