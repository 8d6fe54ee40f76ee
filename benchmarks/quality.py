"""PSNR of the fast path against a full decode and Pillow's Lanczos, over many target sizes."""

import numpy as np
from harness import print_table
from PIL import Image, ImageOps

from shardwright.imaging.decoders import open_picture
from shardwright.imaging.geometry import Geometry

_SIDES = sorted({*np.geomspace(16, 1600, 36).astype(int).tolist(), 224, 384, 512})


def psnr(one, other):
    error = np.mean((np.asarray(one, np.float32) - np.asarray(other, np.float32)) ** 2)
    return min(60.0, 10 * np.log10(255**2 / max(error, 1e-9)))


def run(bench):
    web = sorted(bench.web_photos().parent.glob("*.jpg"))
    rows = [
        _row("800x600, all 2,000", web, [384]),
        _row("camera", bench.originals(), [384]),
        _row(f"800x600, 28 at {len(_SIDES)} sizes", web[:28], _SIDES),
        _row(f"originals at {len(_SIDES)} sizes", bench.originals(), _SIDES),
    ]
    print_table(["images", "results", "worst dB", "mean dB (each capped at 60)"], rows)


def _row(name, paths, sides):
    values = []
    for path in paths:
        full = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
        picture = open_picture(path.read_bytes())
        for side in (side for side in sides if side < min(full.size)):
            geometry = Geometry.plan(picture.size, picture.orientation, f"short:{side}", False)
            reference = full.resize(geometry.canvas, Image.Resampling.LANCZOS)
            values.append(psnr(picture.render(geometry)[..., :3], reference))
    return [name, len(values), f"{min(values):.1f}", f"{np.mean(values):.1f}"]
