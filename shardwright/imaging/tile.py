"""One sample as a small picture, with its mask and boxes drawn on."""

import colorsys
import functools
import zlib
from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from shardwright.imaging.geometry import Corners
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.runtime.dtypes import Array

_GAP = 2
Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


@functools.cache
def font(size: int) -> Font:
    return ImageFont.load_default(size)


def colour(number: int) -> tuple[int, int, int]:
    """Steps of the golden ratio keep neighbouring classes far apart in hue."""
    red, green, blue = colorsys.hsv_to_rgb(number * 0.618034 % 1, 0.85, 1)
    return int(red * 255), int(green * 255), int(blue * 255)


@dataclass
class Tile:
    vocabulary: Vocabulary
    picture: Image.Image | None = None
    masks: list[tuple[Array, int | None]] = field(default_factory=list)
    boxes: list[tuple[Corners, str]] = field(default_factory=list)
    points: list[Array] = field(default_factory=list)
    """Each is y, x and COCO's visibility."""
    target: "Tile | None" = None
    """The second picture of a pair, which is drawn to the right of the first."""

    def for_target(self) -> "Tile":
        self.target = Tile(self.vocabulary)
        return self.target

    def show(self, pixels: Array) -> None:
        if pixels.dtype != np.uint8:
            self.show_bands(pixels)
        else:
            self.picture = self.picture or Image.fromarray(pixels)

    def show_bands(self, values: Array) -> None:
        """False colour: the last, middle and first band, each between its 2nd and 98th centile."""
        values = _plane(values)
        count = values.shape[2]
        bands = values[..., [0, 1, 2] if count == 3 else [count - 1, count // 2, 0]].astype(float)
        finite = np.isfinite(bands)
        low, high = np.percentile(np.where(finite, bands, 0), [2, 98], axis=(0, 1))
        scaled = (np.where(finite, bands, low) - low) / np.where(high > low, high - low, 1)
        self.show((scaled.clip(0, 1) * 255).astype(np.uint8))

    def add_mask(self, classes: Array, ignore: int | None = None) -> None:
        self.masks.append((_plane(classes)[..., 0].astype(np.uint8), ignore))

    def add_box(self, corners: Corners, name: str) -> None:
        self.boxes.append((corners, name))

    def render(self, side: int) -> Image.Image | None:
        if not self.target:
            return self._render(side)
        left, right = (one._render((side - _GAP) // 2) for one in (self, self.target))
        if not (left and right):
            return left
        both = Image.new("RGB", (left.width + _GAP + right.width, left.height), "white")
        both.paste(left)
        both.paste(right, (left.width + _GAP, 0))
        return both

    def _render(self, side: int) -> Image.Image | None:
        if self.picture is None:
            return None
        width, height = self.picture.size
        scale = side / max(width, height)
        size = (max(1, round(width * scale)), max(1, round(height * scale)))
        blocky = scale > 2
        image = self.picture.resize(
            size, Image.Resampling.NEAREST if blocky else Image.Resampling.LANCZOS
        )
        for classes, ignore in self.masks:
            layer = Image.fromarray(classes).resize(size, Image.Resampling.NEAREST)
            opacity = layer.point([0 if n in (0, ignore) else 120 for n in range(256)])
            layer.putpalette([part for number in range(256) for part in colour(number)])
            image.paste(layer.convert("RGB"), mask=opacity)
        tagged: set[str] = set()
        for corners, name in self.boxes:
            self._outline(image, corners, name, tagged)
        for y, x, visibility in self.points:
            ink = "white" if visibility > 1 else "grey"
            ImageDraw.Draw(image).circle((x * image.width, y * image.height), 3, ink, "black")
        return image

    def _outline(self, image: Image.Image, corners: Corners, name: str, tagged: set[str]) -> None:
        """Draws a box. Only one box of each class gets a tag, and the others have its colour."""
        ink = colour(self.vocabulary.numbers.get(name, zlib.crc32(name.encode())))
        x0, x1 = sorted(np.clip(np.nan_to_num(corners[0::2]), 0, 1) * (image.width - 1))
        y0, y1 = sorted(np.clip(np.nan_to_num(corners[1::2]), 0, 1) * (image.height - 1))
        pen = ImageDraw.Draw(image)
        pen.rectangle(
            (x0, y0, x1, y1),
            outline=ink,
            width=2 if len(self.boxes) < 8 and max(image.size) > 160 else 1,
        )
        text = " ".join(name.split())[:24]
        if text and name not in tagged and pen.textlength(text, font(10)) <= x1 - x0:
            tagged.add(name)
            pen.rectangle(pen.textbbox((x0 + 2, y0 + 1), text, font(10)), fill=ink)
            pen.text((x0 + 2, y0 + 1), text, "black", font(10))


def _plane(values: Array) -> Array:
    while values.ndim > 3:
        values = values[0]
    return values if values.ndim == 3 else values[..., None]
