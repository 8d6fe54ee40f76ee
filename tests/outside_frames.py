"""A splitter from outside the package: each frame of an animation becomes a sample."""

import contextlib
import io

import numpy as np
from PIL import Image

from shardwright import storage
from shardwright.containers.fields import ints
from shardwright.errors import Reject
from shardwright.features.base import FieldSpec
from shardwright.features.splitter import Splitter, Unit
from shardwright.imaging.picture import Picture
from shardwright.manifest.rows import UnitCount


class FrameFeature(Splitter, tag="frame", frozen=True, kw_only=True):
    units_name = "frames"

    def count(self, features, row, paths):
        (path,) = paths.values()
        with _opened(storage.read(path)) as animation:
            return UnitCount(animation.n_frames, 2)

    def open(self, features, loaded, wanted):
        (data,) = loaded.files.values()
        with _opened(data) as animation:
            for number in range(animation.n_frames)[wanted]:
                animation.seek(number)
                yield Unit(number, frame=Picture.from_pixels(np.asarray(animation.convert("RGB"))))

    def schema(self, key):
        return {key: FieldSpec("int64")}

    def encode(self, key, loaded, geometry):
        return {key: ints([loaded.unit])}

    def unit_of(self, key, fields):
        return Unit(fields[key].values[0])


@contextlib.contextmanager
def _opened(data):
    try:
        yield Image.open(io.BytesIO(data), formats=["GIF"])
    except (OSError, EOFError) as error:
        raise Reject("undecodable", "It is no intact GIF. Replace the file.") from error
