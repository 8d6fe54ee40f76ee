"""A feature type from outside the package: a point on the image, which moves with it."""

import numpy as np

from shardwright.containers.fields import floats
from shardwright.errors import BadRecord, Reject
from shardwright.features import register
from shardwright.features.base import Feature, FieldSpec
from shardwright.manifest.columns import fill


class PointFeature(Feature, tag="point", frozen=True, kw_only=True):
    needs_geometry = True

    column: str

    def templates(self):
        return [self.column]

    def bind(self, columns):
        return self.replace(column=columns.require(self.column, "`column`"))

    def schema(self, key):
        return {key: FieldSpec("float", 2, meaning="point")}

    def encode(self, key, loaded, geometry):
        try:
            x, y = np.array(fill(self.column, loaded.row).split(), float) / geometry.upright
        except ValueError:
            raise Reject("bad_cell", "A point is two numbers.") from None
        return {key: floats(geometry.move((x, y, x + 1e-3, y + 1e-3))[:2])}

    def check(self, key, fields, review):
        if not all(0 <= value <= 1 for value in fields[key].values):
            raise BadRecord("the point lies outside the image", "bad_point")

    def draw(self, key, values, tile):
        x, y = values[key]
        tile.add_box((x - 0.1, y - 0.1, x + 0.1, y + 0.1), "")


register(PointFeature)
