"""Folders as annotation tools export them, converted without a flag."""

import json
import re

import numpy as np
import pytest
from helpers import encoded, examples, files, meta, notes, photo, put, shards, write_csv
from PIL import Image

import shardwright

SIZE = 80, 40
NAMES = ["cat", "dog"]
# One file name in every split, so that a box beside the wrong image shows.
TRUTH = {
    ("train", "a"): [("cat", 8, 4, 40, 20), ("dog", 0, 10, 80, 40)],
    ("train", "b"): [],
    ("valid", "a"): [("dog", 16, 8, 24, 36)],
}
SPLITS = ("train", "valid")


def picture(key):
    return encoded(photo(list(TRUTH).index(key), SIZE))


def images(folder, template):
    for split, name in TRUTH:
        put(folder / template.format(split=split, name=name), picture((split, name)))


def of_split(split):
    return {name: boxes for (own, name), boxes in TRUTH.items() if own == split}


def coco_file(split, first=1, more=()):
    listed = list(enumerate(of_split(split).items()))
    return json.dumps({
        "images": [{"id": n, "file_name": f"{name}.jpg"} for n, (name, _) in listed],
        "annotations": [
            {"image_id": n, "category_id": NAMES.index(c) + first, "bbox": [x, y, r - x, b - y]}
            for n, (_, boxes) in listed for c, x, y, r, b in boxes
        ],
        "categories": [*more, *({"id": n, "name": c} for n, c in enumerate(NAMES, first))],
    })  # fmt: skip


def coco(folder, first=1):
    images(folder, "{split}2017/{name}.jpg")
    for split in SPLITS:
        put(folder / f"annotations/instances_{split}2017.json", coco_file(split, first))


def coco_from_zero(folder):
    coco(folder, 0)


def coco_of_roboflow(folder):
    images(folder, "{split}/{name}.jpg")
    for split in SPLITS:
        put(
            folder / split / "_annotations.coco.json", coco_file(split, 1, [{"id": 0, "name": "p"}])
        )


def yolo_labels(folder, template, polygons=False):
    for (split, name), boxes in TRUTH.items():
        lines = []
        for label, *corners in boxes:
            x, y, r, b = np.array(corners) / (SIZE * 2)
            values = [x, y, r, y, r, b] if polygons else [(x + r) / 2, (y + b) / 2, r - x, b - y]
            lines.append(" ".join([str(NAMES.index(label)), *(f"{v:.6f}" for v in values)]))
        if lines:
            put(folder / template.format(split=split, name=name), "\r\n".join(lines) + "\r\n\r\n")


def yolo(folder):
    images(folder, "{split}/images/{name}.jpg")
    yolo_labels(folder, "{split}/labels/{name}.txt")
    settings = "train: ../train/images\nval: ../valid/images\nnc: 2\nnames: [cat, dog]\n"
    put(folder / "data.yaml", settings + f"download: touch {folder}/ran")


def yolo_of_polygons(folder):
    images(folder, "images/{split}/{name}.jpg")
    yolo_labels(folder, "labels/{split}/{name}.txt", polygons=True)
    settings = "path: /content/pets\ntrain: [images/train]\nval: images/valid\ntest:\n"
    put(folder / "pets.yml", "\ufeff" + settings + "names:\n  1: dog\n  0: cat")


def yolo_of_darknet(folder):
    images(folder, "obj_{split}_data/{name}.jpg")
    yolo_labels(folder, "obj_{split}_data/{name}.txt")
    put(folder / "obj.data", "train = data/one.txt\nvalid = data/two.txt\nnames = data/obj.names")
    put(folder / "obj.names", "cat\ndog\n")
    for split, file in zip(SPLITS, ("one.txt", "two.txt"), strict=True):
        put(folder / file, "".join(f"data/obj_{split}_data/{n}.jpg\n" for n in of_split(split)))


def voc(folder):
    images(folder, "{split}/images/{name}.jpg")
    box = "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax>"
    box += "<ymax>{}</ymax></bndbox></object>"
    for (split, name), boxes in TRUTH.items():
        held = "<filename>old.jpg</filename>" + "".join(box.format(*one) for one in boxes)
        put(folder / f"{split}/annotations/{name}.xml", f"<annotation>{held}</annotation>")


def cvat(folder):
    images(folder, "images/{split}/{name}.jpg")
    box, held = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>', ""
    for (split, name), boxes in TRUTH.items():
        held += f'<image name="{name}.jpg" subset="{split}" width="80" height="40">'
        held += "".join(box.format(*one) for one in boxes) + "</image>"
    put(folder / "annotations.xml", f"<annotations>{held}</annotations>")


def labelme(folder):
    images(folder, "{split}/{name}.jpg")
    for (split, name), boxes in TRUTH.items():
        shapes = [
            {"label": c, "points": [[r, y], [x, b]], "shape_type": "rectangle"}
            for c, x, y, r, b in boxes
        ]
        file = {"shapes": shapes, "imagePath": f"..\\old\\{name}.jpg", "imageData": None}
        put(folder / f"{split}/{name}.json", json.dumps(file))


def createml(folder):
    def entry(name, boxes):
        centred = ((c, ((x + r) / 2, (y + b) / 2, r - x, b - y)) for c, x, y, r, b in boxes)
        keys = ("x", "y", "width", "height")
        held = [{"label": c, "coordinates": dict(zip(keys, v, strict=True))} for c, v in centred]
        return {"image": f"{name}.jpg", "annotations": held}

    images(folder, "{split}/{name}.jpg")
    for split in SPLITS:
        entries = [entry(*item) for item in of_split(split).items()]
        put(folder / split / "_annotations.createml.json", json.dumps(entries))


def manifest(folder):
    images(folder, "{split}/{name}.jpg")
    for split in SPLITS:
        rows = [
            (f"{n}.jpg", *b) for n, boxes in of_split(split).items() for b in boxes or [[""] * 5]
        ]
        header = ("filename", "class", "xmin", "ymin", "xmax", "ymax")
        write_csv(folder / split / "_annotations.csv", [header, *rows])


def yolo_in_wrappers(folder):
    yolo(folder / "download/pets")


def open_images(folder):
    put(folder / "class-descriptions-boxable.csv", "/m/cat,cat\n/m/dog,dog\n/m/emu,emu")
    images(folder, "{split}/{split}{name}.jpg")
    for split in SPLITS:
        rows = [
            ("ImageID", "LabelName", "XMin", "XMax", "YMin", "YMax"),
            ("far", "/m/emu", 0, 1, 0, 1),
        ]
        for name, boxes in of_split(split).items():
            rows += [
                (split + name, f"/m/{c}", x / 80, r / 80, y / 40, b / 40) for c, x, y, r, b in boxes
            ]
        write_csv(folder / f"{split}-annotations-bbox.csv", rows)


def stored(out):
    """As TensorFlow reads it, with each image known by its bytes."""
    found, keys = {}, {picture(key): key for key in TRUTH}
    for shard in shards(out):
        for one in examples([shard]):
            key = keys[one["image/encoded"][0]]
            assert shard.name.startswith(key[0][:3])
            sides = [one[f"image/object/bbox/{side}"] for side in ("xmin", "ymin", "xmax", "ymax")]
            corners = (np.array(sides).T.reshape(-1, 4) * (SIZE * 2)).round(3).tolist()
            labels = (NAMES[number - 1] for number in one["image/object/class/label"])
            found[key] = [(label, *box) for label, box in zip(labels, corners, strict=True)]
    return found


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "in"


@pytest.mark.parametrize(
    "make",
    [
        coco, coco_from_zero, coco_of_roboflow, yolo, yolo_of_polygons, yolo_of_darknet, voc, cvat,
        labelme, createml, manifest, yolo_in_wrappers, open_images,
    ],
)  # fmt: skip
def test_every_layout_gives_the_same_boxes(folder, out, make):
    make(folder)
    summary = shardwright.convert(folder, out)
    assert (
        summary.layout == make.__name__.partition("_")[0].replace("open", "open-images")
        and not summary.reasons
    )
    assert stored(out) == TRUTH and meta(out)["vocabulary"] == {"cat": 1, "dog": 2}
    assert shardwright.validate(out, against_sources=True).ok and not (folder / "ran").exists()


@pytest.mark.parametrize("make", [coco, yolo])
def test_a_bucket_gives_the_same_bytes(folder, out, bucket, make):
    make(folder)
    shardwright.convert(folder, out)
    shardwright.convert(bucket.upload(folder, "in"), out.with_name("again"))
    assert files(out.with_name("again")) == files(out)


def test_each_coco_file_of_a_glob_has_its_own_images(folder, out):
    coco(folder)
    shardwright.convert(f"{folder}/annotations/instances_*.json", out, "detection")
    assert stored(out) == TRUTH


@pytest.mark.parametrize(
    ("make", "name", "content", "reason"),
    [
        (yolo, "valid/labels/a.txt", "2 .5 .5 .1 .1", "unknown_label"),
        (yolo, "valid/labels/a.txt", "1 40 20 8 8", "bad_box"),
        (yolo, "valid/labels/a.txt", "1 .5 .5 .1 .1 .9", "bad_box"),
        (yolo, "valid/labels/a.txt", "1 nan .5 .1 .1", "bad_box"),
        (yolo, "valid/labels/a.txt", b"\xff\xfe1", "not_text"),
        (yolo, "valid/images/a.png", "other", "ambiguous_image"),
        (voc, "valid/images/a.png", "other", "ambiguous_image"),
        (voc, "valid/annotations/a.xml", "<annotation>", "bad_annotation"),
        (labelme, "valid/a.json", '{"sha', "bad_annotation"),
        (labelme, "valid/a.json", '{"shapes": [{"label": "x", "points": []}]}', "bad_annotation"),
        (yolo_of_darknet, "two.txt", "data/obj_valid_data/gone.jpg", "missing_file"),
    ],
)
def test_a_faulty_annotation_costs_its_row(folder, out, make, name, content, reason):
    make(folder)
    put(folder / name, content)
    assert shardwright.convert(folder, out, max_rejected=2).written == 2
    assert {line["reason"] for line in notes(out)} == {reason}


def test_what_was_not_used_is_said(folder, out):
    yolo(folder)
    put(folder / "data.yaml", (folder / "data.yaml").read_text() + "\nkpt_shape: [1, 3]")
    put(folder / "valid/labels/a.txt", "1 .25 .55 .1 .7 .2 .2 2")
    put(folder / "train/labels/orphan.txt", "0 .5 .5 .1 .1")
    put(folder / "spare/x.jpg", picture(("train", "a")))
    said = " ".join(shardwright.convert(folder, out).warnings)
    for word in ("keypoints", "orphan.txt", "spare/x.jpg", "1 image(s) have no label file"):
        assert word in said
    assert stored(out) == TRUTH


def _two_exports(folder):
    yolo(folder), voc(folder)


def _boxes_in_class_folders(folder):
    for name in NAMES:
        put(folder / name / "a.jpg", picture(("train", "a")))
        put(folder / name / "a.txt", "0 .5 .5 .2 .2")


def _mask(value=1):
    return encoded(Image.new("L", SIZE, value), "PNG")


def _masks_in_class_folders(folder):
    for name in NAMES:
        put(folder / name / "a.jpg", picture(("train", "a")))
        put(folder / name / "a_mask.png", _mask())


def _two_kinds_of_mask(folder):
    put(folder / "leftImg8bit/val/x/a_leftImg8bit.png", _mask())
    for kind in ("labelIds", "labelTrainIds", "color"):
        put(folder / f"gtFine/val/x/a_gtFine_{kind}.png", _mask())


def _classes_or_splits(folder):
    for name in ("bus", "car", "train", "test"):
        put(folder / name / "a.jpg", picture(("train", "a")))


def _masks_by_other_names(folder):
    put(folder / "portrait/a.jpg", picture(("train", "a")))
    put(folder / "silhouette/a.png", _mask())


def _table(header, cells):
    def make(folder):
        put(folder / "img/a.jpg", picture(("train", "a")))
        put(folder / "train.csv", f"image_id,{header}\na,{cells}")

    return make


def _images_twice(folder):
    for name in ("small", "large"):
        put(folder / f"images/{name}/a.jpg", picture(("train", "a")))
    put(folder / "labels.csv", "file,label\na.jpg,cat")


@pytest.mark.parametrize(
    "make",
    [
        _two_exports, _boxes_in_class_folders, _masks_in_class_folders, _two_kinds_of_mask,
        _classes_or_splits, _images_twice, _masks_by_other_names,
        _table("bbox", "8 4 30 20"),
        _table("x,y,width,height", "20,20,8,8"), _table("EncodedPixels", "1 3 10 5"),
    ],
)  # fmt: skip
def test_two_readings_stop_the_job_and_each_suggestion_works(folder, tmp_path, cli, make):
    make(folder)
    result = cli("convert", folder, tmp_path / "out")
    suggestions = re.findall(
        r"--(?:layout|recipe|mask|rle|box-format|split-column|image-root) [\w/-]+", result.err
    )
    assert result.status == 2 and len(suggestions) > 1
    for at, suggestion in enumerate(suggestions):
        assert cli("convert", folder, tmp_path / str(at), *suggestion.split()).status == 0
        assert shardwright.validate(tmp_path / str(at), against_sources=True).ok


def test_a_recipe_without_boxes_does_not_drop_them(folder, out, cli):
    coco(folder)
    assert "--recipe detection keeps them" in cli("convert", folder, out, "--recipe", "default").err
    assert "Did you mean 'yolo'" in cli("convert", folder, out, "--layout", "yolo8").err


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("cat/a.txt", "2 cats"),
        ("cat/a.json", "{}"),
        ("list.csv", "file\ncat/a.jpg"),
        ("x.xml", "<x/>"),
    ],
)
def test_class_folders_stay_so_beside_other_files(folder, out, name, content):
    for label in (*NAMES, "masks", "bullet train", "test tube"):
        put(folder / label / "a.jpg", picture(("train", "a")))
    put(folder / name, content)
    summary = shardwright.convert(folder, out, dry_run=True)
    assert (summary.layout, summary.labels) == ("folders", 5) and name in summary.warnings[0]


def test_an_output_inside_its_source_is_no_manifest(folder):
    put(folder / "a.jpg", picture(("train", "a")))
    put(folder / "b.jpg", "broken")
    for _ in range(2):
        assert shardwright.convert(folder, folder / "out", max_rejected=1).layout == "folders"


def test_a_hugging_face_folder(folder, out):
    images(folder, "{split}/{name}.jpg")
    for split in SPLITS:
        lines = (json.dumps({"file_name": f"{n}.jpg", "label": n + split}) for n in of_split(split))
        put(folder / split / "metadata.jsonl", "\n".join(lines))
    shardwright.convert(folder, out)
    labels = {name: list(split["labels"]) for name, split in meta(out)["splits"].items()}
    assert labels == {"train": ["atrain", "btrain"], "val": ["avalid"]}


@pytest.mark.parametrize(
    ("name", "layout", "splits"),
    [
        ("exports/coco-flat", "coco", {"train": 1, "val": 1}),
        ("exports/cvat-project", "cvat", {"train": 2, "val": 2, "test": 2}),
        ("exports/roboflow-createml", "createml", {"train": 2, "val": 1}),
        ("exports/roboflow-voc", "voc", {"train": 2, "val": 1}),
        ("exports/roboflow-yolo", "yolo", {"train": 2, "val": 1}),
        ("exports/yolo-darknet", "yolo", {"train": 1}),
        ("exports/yolo-splits", "yolo", {"train": 1, "val": 1}),
        ("exports/camvid", "masks", {"train": 1, "val": 1, "test": 2}),
        ("exports/cityscapes", "masks", {"train": 1, "val": 1, "test": 2}),
        ("exports/cvat-task", "cvat", {"train": 2}),
        ("exports/kaggle-masks", "masks", {"train": 3}),
        ("exports/open-images", "open-images", {"train": 2, "val": 1, "test": 1}),
        ("exports/roboflow-multiclass", "manifest", {"train": 2, "val": 1}),
        ("cases/nested-folders/data", "folders", {"train": 2, "test": 2, "pred": 1}),
        ("cases/records-in-split-folders/data", "records", {"train": 2, "val": 2}),
        ("cases/vott-voc/data", "voc", {"train": 2, "val": 2}),
    ],
)
def test_real_exports(data, out, name, layout, splits):
    summary = shardwright.convert(data / name, out)
    assert (summary.layout, summary.splits) == (layout, splits)


@pytest.mark.parametrize("name", ["celeba", "coco-panoptic", "roboflow-obb"])
def test_other_annotations_are_not_taken_for_classes(data, out, name):
    with pytest.raises(shardwright.UsageError, match="not supported"):
        shardwright.convert(data / "exports" / name, out)


@pytest.mark.parametrize("kind", ["yolo", "coco", "pascal_voc"])
def test_what_supervision_writes(folder, out, kind):
    import supervision as sv

    images(folder, "images/{split}_{name}.jpg")
    found = {}
    for (split, name), boxes in TRUTH.items():
        corners = np.array([box[1:] for box in boxes], float).reshape(-1, 4)
        classes = np.array([NAMES.index(box[0]) for box in boxes], int)
        found[f"{folder}/images/{split}_{name}.jpg"] = sv.Detections(corners, class_id=classes)
    where = {
        "yolo": {
            "annotations_directory_path": f"{folder}/labels",
            "data_yaml_path": f"{folder}/data.yaml",
        },
        "coco": {"annotations_path": f"{folder}/all.json"},
        "pascal_voc": {"annotations_directory_path": f"{folder}/Annotations"},
    }
    getattr(sv.DetectionDataset(NAMES, list(found), found), f"as_{kind}")(**where[kind])
    shardwright.convert(folder, out)
    keys = {picture(key): key for key in TRUTH}
    for one in examples(shards(out)):
        boxes = TRUTH[keys.pop(one["image/encoded"][0])]
        sides = [one[f"image/object/bbox/{side}"] for side in ("xmin", "ymin", "xmax", "ymax")]
        assert [text.decode() for text in one["image/object/class/text"]] == [b[0] for b in boxes]
        assert np.allclose(  # supervision counts VOC's pixels from 1.
            np.array(sides).T.reshape(-1, 4) * (SIZE * 2),
            np.reshape([box[1:] for box in boxes], (-1, 4)),
            atol=1.001 if kind == "pascal_voc" else 0.01,
        )
    assert not keys


@pytest.mark.parametrize(
    ("header", "cells", "box_format"),
    [
        ("x1,y1,w,h", "8,4,32,16", None),
        ("X Center,Y Center,Width,Height", "24,12,32,16", None),
        ("x,y,width,height,image_width,image_height", "8,4,32,16,80,40", None),
        ("x,y,w,h", "24,12,32,16", "cxcywh"),
        ("bbox", '"[8.0, 4.0, 32, 16]"', "xywh"),
        ("bbox", "[8 4 40 20]", "XYXY"),
        ("boxes", '"[[0.3, 0.3, 0.4, 0.4]]"', "cxcywh"),
        ("objects", '"{""bbox"": [[8, 4, 32, 16]], ""categories"": [""cat""]}"', "xywh"),
        (";xmin;ymin;xmax;ymax", ";8,000;4,0;40,000;20", None),
    ],
)
def test_spellings_of_a_box(folder, out, header, cells, box_format):
    put(folder / "a.jpg", picture(("train", "a")))
    start = "file;label{}\na.jpg;cat{}" if ";" in header else "file,label,{}\na.jpg,cat,{}"
    put(folder / "t.csv", start.format(header, cells))
    shardwright.convert(folder, out, box_format=box_format)
    assert stored(out) == {("train", "a"): [("cat", 8, 4, 40, 20)]}


def test_one_class(folder, out):
    coco(folder)
    shardwright.convert(folder, out, no_label=True)
    assert shardwright.validate(out, against_sources=True).splits["train"].boxes == {"object": 2}


def test_boxes_of_one_image_stay_together_and_in_one_unit(folder, out):
    put(folder / "a.jpg", picture(("train", "a")))
    put(folder / "b.jpg", picture(("train", "b")))
    rows = "a.jpg,cat,8,4,40,20\n./a.jpg,dog,0,10,80,40\nb.jpg,cat,.1,.1,.5,.5"
    put(folder / "t.csv", "file,label,xmin,ymin,xmax,ymax\n" + rows)
    shardwright.convert(folder, out, max_rejected=1)
    assert (
        stored(out) == {("train", "a"): TRUTH["train", "a"]}
        and "fractions" in notes(out)[0]["detail"]
    )


def test_a_listing_that_is_cut_short_hides_no_annotations(folder, out, monkeypatch):
    from shardwright.sources import sniff
    from shardwright.storage.local import LocalStore

    monkeypatch.setattr(sniff, "FIRST_CHILDREN", 2)
    monkeypatch.setattr(LocalStore, "first_children", lambda s, path: s.children(path)[:2])
    images(folder, "{name}.jpg")
    put(folder / "z.json", coco_file("train"))
    with pytest.raises(shardwright.UsageError, match="--layout coco"):
        shardwright.convert(folder, out)
    (folder / "z.json").rename(folder / "annotations.json")
    assert shardwright.convert(folder, out, layout="coco").labels == 2
