"""A small made-up source for each packaged recipe, and for the options that change the bytes."""

import io
import json

import numpy as np
from helpers import encoded, photo, put, write_csv
from PIL import Image

CASES = {
    "default": ("m.csv", None, {}),
    "flowers": ("m.csv", "flowers", {}),
    "dog-breeds": ("dogs.csv", "dog-breeds", {}),
    "cassava": ("cassava.csv", "cassava", {}),
    "landmarks": ("landmarks.csv", "landmarks", {}),
    "contrails": ("contrails", "contrails", {"batch": 2}),
    "imagenet": ("m.csv", "imagenet", {}),
    "detection": ("coco.json", "detection", {"resize": "crop:32"}),
    "segmentation": ("masks.csv", "segmentation", {"resize": "pad:40"}),
    "tfrecorder": ("m.csv", "tfrecorder", {}),
    "tfds": ("m.csv", None, {"name": "tfds", "split": "train=0.5,test=0.5", "stratify": True}),
    "batched": (
        "m.csv",
        None,
        {
            "batch": 2,
            "resize": "8x8",
            "encoding": "raw",
            "label_encoding": "one-hot",
            "index": True,
        },
    ),
}


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def make(folder):
    names = [f"{n}bc{n}" for n in range(6)]
    labels = ["cat", "dog", "emu"] * 2
    for number, name in enumerate(names):
        turn = 6 if number == 2 else None
        picture = encoded(photo(number, (64 + 4 * number, 48)), orientation=turn)
        put(folder / f"{name}.jpg", picture)
        put(folder / f"{name[0]}/b/c/{name}.jpg", picture)
        classes = np.random.default_rng(number).integers(0, 3, (48, 64 + 4 * number), np.uint8)
        put(folder / f"{name}.png", encoded(Image.fromarray(classes), "PNG"))
    paths, splits = [f"{name}.jpg" for name in names], ["train"] * 4 + ["valid"] * 2
    for file, columns in {
        "m.csv": {"path": paths, "label": labels, "split": splits},
        "dogs.csv": {"id": names, "breed": labels},
        "cassava.csv": {"image_id": paths, "label": [0, 1, 4] * 2},
        "landmarks.csv": {"id": names, "landmark_id": [7, 900, 31] * 2},
        "masks.csv": {"image": paths, "mask": [f"{name}.png" for name in names]},
    }.items():
        write_csv(folder / file, [list(columns), *zip(*columns.values(), strict=True)])
    coco = {
        "images": [{"id": n, "file_name": path} for n, path in enumerate(paths)],
        "categories": [{"id": 1, "name": "cat"}, {"id": 5, "name": "dog"}],
        "annotations": [
            {"id": n, "image_id": n % 5, "category_id": (1, 5)[n % 2], "bbox": [4 * n, 9, 9, 45]}
            for n in range(8)
        ],
    }
    put(folder / "coco.json", json.dumps(coco))
    ramp = np.arange(256 * 256 * 5, dtype=np.float32).reshape(256, 256, 5) % 97
    for sample in range(3):
        for band in range(8, 17):
            put(folder / f"contrails/{sample}/band_{band:02d}.npy", npy(ramp + 200 + band + sample))
        mask = (ramp[..., :1] > 40 + sample).astype(np.int32)
        put(folder / f"contrails/{sample}/human_pixel_masks.npy", npy(mask))
    return folder
