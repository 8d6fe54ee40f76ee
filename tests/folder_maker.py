"""Writes a known truth in each layout, under folder names that a seed chooses."""

import io
import json
import random
from typing import NamedTuple

import numpy as np
from helpers import encoded, put, write_csv
from PIL import Image
from spelling import picture

SIDE = 32
NAMES = ["cat", "dog", "emu"]
IMAGE_FOLDERS = ["images", "img", "JPEGImages", "photos", "Raw", "frames", "Bilder"]
BOX_FOLDERS = ["annotations", "annots", "labels", "Markup", "xml", "ann", "Rahmen"]
MASK_FOLDERS = ["masks", "Ground Truth", "gt", "drawn", "seg_maps", "masks_human"]
STRAYS = {
    "README.md": "# Pets", "LICENSE.txt": "CC0", ".DS_Store": "\0", "notes.txt": "2 cats escaped",
    "stats.json": '{"count": 3}', "Thumbs.db": "\0", "__MACOSX/._a.jpg": "\0",
}  # fmt: skip


class Sample(NamedTuple):
    number: int
    split: str
    label: str
    box: tuple
    """Left, top, right and bottom, in pixels."""

    def mask(self):
        values = np.zeros((SIDE, SIDE), np.uint8)
        values[self.box[1] : self.box[3], self.box[0] : self.box[2]] = 1
        return values


class Folder:
    def __init__(self, top, seed):
        self.chance = chance = random.Random(seed)
        self.root = top / chance.choice(["", "", "download", "archive/pets-main"])
        self.splits = chance.choice(
            [{"train": ""}, {"train": "train", "val": chance.choice(["val", "valid"])}]
        )
        self._arrangement = chance.choice(["{split}/{kind}", "{kind}/{split}", "{split}_{kind}"])
        self._suffix = chance.choice([".jpg", ".JPG", ".jpeg", ".png"])
        self.images = chance.choice(IMAGE_FOLDERS)
        self.truth = []
        for number in range(6 * len(self.splits)):
            x, y = (chance.choice([0, 8]) for _ in "xy")
            box = (x, y, x + chance.choice([8, 16, 24]), y + chance.choice([16, 24]))
            self.truth.append(Sample(number, [*self.splits][number // 6], NAMES[number % 3], box))
        for name in chance.sample(sorted(STRAYS), 3):
            put(self.root / name, STRAYS[name])

    def place(self, kind, split):
        written = self.splits[split]
        return self.root / (self._arrangement.format(split=written, kind=kind) if written else kind)

    def name(self, sample):
        """Every split has the same stems, so that a wrong pair shows."""
        return f"p{sample.number % 6}{self._suffix}"

    def put_image(self, sample, folder):
        kind = "PNG" if self._suffix == ".png" else "JPEG"
        image = np.asarray(Image.open(io.BytesIO(picture(sample.number))))
        noise = np.random.default_rng(sample.number).integers(0, 20, image.shape, np.uint8)
        put(folder / self.name(sample), encoded(Image.fromarray(image + noise), kind))

    def put_images(self):
        for sample in self.truth:
            self.put_image(sample, self.place(self.images, sample.split))

    def for_each_image(self, folders, suffix, content):
        self.put_images()
        kind = self.chance.choice(folders)
        for sample in self.truth:
            put(self.place(kind, sample.split) / f"p{sample.number % 6}{suffix}", content(sample))
        return kind

    def by_split(self):
        """Yields the start of a file's name, and the samples that the file describes."""
        self.put_images()
        folder = self.root / self.chance.choice(["", "annotations", "meta"])
        for split, written in self.splits.items():
            yield folder / (written or "all"), [one for one in self.truth if one.split == split]


def classes(folder):
    inside = folder.chance.random() < 0.3
    for one in folder.truth:
        parts = [folder.splits[one.split], one.label]
        folder.put_image(one, folder.root.joinpath(*(parts[::-1] if inside else parts)))


def table(folder):
    image, label = folder.chance.choice([("file", "label"), ("Image ID", "Class")])
    for path, own in folder.by_split():
        names = [folder.name(one) if image == "file" else f"p{one.number % 6}" for one in own]
        rows = [(name, one.label) for name, one in zip(names, own, strict=True)]
        write_csv(path.with_suffix(".csv"), [(image, label), *rows])


def voc(folder):
    text = "<annotation><object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin>"
    text += "<xmax>{}</xmax><ymax>{}</ymax></bndbox></object></annotation>"
    folder.for_each_image(
        [*BOX_FOLDERS, folder.images], ".xml", lambda s: text.format(s.label, *s.box)
    )


def yolo(folder):
    # Each split may have a list of its own, in another order.
    has_own_lists = folder.chance.random() < 0.5
    orders = {"train": NAMES, "val": NAMES[::-1] if has_own_lists else NAMES}

    def line(sample):
        x0, y0, x1, y1 = (value / SIDE for value in sample.box)
        number = orders[sample.split].index(sample.label)
        return f"{number} {(x0 + x1) / 2} {(y0 + y1) / 2} {x1 - x0} {y1 - y0}\n"

    kind = folder.for_each_image([*BOX_FOLDERS, folder.images], ".txt", line)
    for split in folder.splits:
        home = folder.place(kind, split) if has_own_lists else folder.root
        put(home / "classes.txt", "\n".join(orders[split]))


def labelme(folder):
    def content(one):
        shape = {
            "label": one.label,
            "points": [one.box[:2], one.box[2:]],
            "shape_type": "rectangle",
        }
        return json.dumps({"shapes": [shape], "imagePath": f"..\\old\\{folder.name(one)}"})

    folder.for_each_image([*BOX_FOLDERS, folder.images], ".json", content)


def coco(folder):
    for path, own in folder.by_split():
        order = folder.chance.sample(NAMES, 3)
        boxes = [(x0, y0, x1 - x0, y1 - y0) for x0, y0, x1, y1 in (one.box for one in own)]
        held = {
            "images": [{"id": at, "file_name": folder.name(one)} for at, one in enumerate(own)],
            "annotations": [
                {"image_id": at, "category_id": 1 + order.index(one.label), "bbox": boxes[at]}
                for at, one in enumerate(own)
            ],
            "categories": [{"id": at, "name": name} for at, name in enumerate(order, 1)],
        }
        put(path.with_suffix(".json"), json.dumps(held))


def cvat(folder):
    text = '<image name="{}"><box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/></image>'
    for path, own in folder.by_split():
        images = "".join(text.format(folder.name(one), one.label, *one.box) for one in own)
        put(path.with_suffix(".xml"), f"<annotations>{images}</annotations>")


def createml(folder):
    def entry(one):
        x0, y0, x1, y1 = one.box
        place = {"x": (x0 + x1) / 2, "y": (y0 + y1) / 2, "width": x1 - x0, "height": y1 - y0}
        return {
            "image": folder.name(one),
            "annotations": [{"label": one.label, "coordinates": place}],
        }

    for path, own in folder.by_split():
        put(path.with_suffix(".json"), json.dumps(list(map(entry, own))))


def label_studio(folder):
    def task(one):
        x0, y0, x1, y1 = (100 * value / SIDE for value in one.box)
        value = {
            "x": x0,
            "y": y0,
            "width": x1 - x0,
            "height": y1 - y0,
            "rectanglelabels": [one.label],
        }
        result = {"type": "rectanglelabels", "from_name": "label", "value": value}
        result |= {"original_width": SIDE, "original_height": SIDE}
        address = f"/data/upload/1/0123abcd-{folder.name(one)}"
        return {"annotations": [{"result": [result]}], "data": {"image": address}}

    for path, own in folder.by_split():
        put(path.with_suffix(".json"), json.dumps(list(map(task, own))))


def masks(folder):
    white, kind = folder.chance.choice([(1, "PNG"), (255, "PNG"), (255, "JPEG"), (255, "BMP")])
    suffix = folder.chance.choice(["", "_mask"]) + "." + kind.lower().replace("jpeg", "jpg")
    folder.for_each_image(
        MASK_FOLDERS, suffix, lambda s: encoded(Image.fromarray(s.mask() * white), kind)
    )


LAYOUTS = [classes, table, voc, yolo, labelme, coco, cvat, createml, label_studio, masks]
