"""A feature type from outside the package that reads pixels: the image's mean, times a cell."""

from shardwright.containers.fields import floats
from shardwright.features.base import Feature, FieldSpec
from shardwright.manifest.columns import fill


class BrightnessFeature(Feature, tag="brightness", frozen=True, kw_only=True):
    needs = "pixels"

    gain: str
    offset: float = 0.0

    def templates(self):
        return [self.gain]

    def schema(self, key):
        return {key: FieldSpec("float")}

    def encode(self, key, loaded, geometry):
        mean = loaded.pictures["image"].decode(1)[..., :3].mean()
        return {key: floats([mean * float(fill(self.gain, loaded.row)) + self.offset])}
