"""The time and memory of `extract`, for a small and a large set of annotated images."""

import io
import json
import random

from harness import SHARDWRIGHT, measure, print_table
from PIL import Image

_COUNTS = (10_000, 100_000)


def run(bench):
    datasets = [bench.once(f"objects-{n}", lambda f, n=n: _make(f, n)) / "out" for n in _COUNTS]
    rows = []
    for layout in ("coco", "yolo", "voc", "imagefolder", "manifest"):
        small, large = (
            measure(*SHARDWRIGHT, "extract", dataset, bench.fresh("extract"), "--layout", layout)
            for dataset in datasets
        )
        megabytes = (f"{one.megabytes:.0f}" for one in (small, large))
        rows.append([layout, f"{_COUNTS[1] / large.seconds:,.0f}", *megabytes])
    print_table(["layout", "images/s", *(f"peak MB at {count:,}" for count in _COUNTS)], rows)


def _make(folder, count):
    """Every row has three boxes on the same tiny picture, so the cost is that of the files."""
    Image.new("RGB", (64, 64)).save(picture := io.BytesIO(), "JPEG")
    (folder / "a.jpg").write_bytes(picture.getvalue())
    chance = random.Random(0)
    objects = [
        {"image_id": n // 3, "category_id": 1, "bbox": [chance.randint(0, 30), 2.5, 20, 30]}
        for n in range(3 * count)
    ]
    images = [{"id": number, "file_name": "a.jpg"} for number in range(count)]
    coco = {"images": images, "annotations": objects, "categories": [{"id": 1, "name": "thing"}]}
    (folder / "coco.json").write_text(json.dumps(coco))
    measure(*SHARDWRIGHT, "convert", folder / "coco.json", folder / "out", "--duplicates", "keep")
