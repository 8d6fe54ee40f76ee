import numpy as np

from shardwright.imaging.picture import Picture

SUFFIXES = (".flat",)


def open_picture(data, max_pixels):
    if not data.startswith(b"FLAT"):
        return None
    return Picture((6, 4), 1, lambda _: np.full((4, 6, 3), data[4], np.uint8))
