"""Masks and keypoints from outlines, held against pycocotools, and masks that lie beside images."""

import base64
import io
import json

import numpy as np
import pytest
from helpers import encoded, examples, meta, notes, photo, put, rewrite, shards, write_csv
from PIL import Image
from pycocotools import mask as coco

import shardwright
from shardwright.errors import Reject
from shardwright.imaging import outlines
from shardwright.manifest.rows import Box, Outline

W, H = 40, 20
KEY = "image/object"
MASK = "image/segmentation/class/encoded"
TRIANGLE = [2.3, 1.2, 9.6, 2.0, 3.1, 17.7]
SQUARE = np.zeros((H, W), np.uint8)
SQUARE[4:10, 16:24] = 1


def theirs(polygons, size=(W, H)):
    return coco.decode(coco.merge(coco.frPyObjects(polygons, *size[::-1])))


def ours(held, size):
    outline = Outline("coco", json.dumps(held).encode())
    return outlines.draw(Box((0, 0, 1, 1), "x", "here", {}, (outline,)), size, False)


def packed(mask):
    runs = coco.encode(np.asfortranarray(mask))
    return runs | {"counts": runs["counts"].decode()}


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(png)))


def test_polygons_and_runs_are_those_of_pycocotools():
    chance = np.random.default_rng(0)
    for _ in range(1000):
        size = tuple(chance.integers(1, 70, 2).tolist())
        shapes = (
            chance.uniform(-9, 80, 2 * chance.integers(3, 9)) for _ in range(chance.integers(1, 4))
        )
        polygons = [shape.round(chance.integers(-1, 3)).tolist() for shape in shapes]
        expected = theirs(polygons, size)
        assert (ours(polygons, size) == expected).all(), (polygons, size)
        assert (ours(packed(expected), size) == expected).all()


@pytest.mark.parametrize(
    "held",
    [
        [[1, 2, 3]], [[0, 0, 1e7, 0, 5, 5]], [[0, 0, 1e300, 0, 5, 5]], "text",
        {"size": [H, W], "counts": [5, 5]}, {"size": [W, H], "counts": [800]},
        {"size": [H, W], "counts": [900, -100]}, {"size": [H, W], "counts": "o" * 99},
    ],
)  # fmt: skip
def test_a_faulty_outline_rejects_its_row(held):
    with pytest.raises(Reject):
        ours(held, (W, H))


@pytest.fixture
def objects(tmp_path):
    for name in "ab":
        put(tmp_path / f"in/{name}.jpg", encoded(photo(ord(name), (W, H))))
    held = {
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": W, "height": H} for n in "ab"],
        "annotations": [
            {"image_id": "a", "category_id": 1, "bbox": [2, 1, 8, 17], "segmentation": [TRIANGLE]},
            {"image_id": "a", "category_id": 3, "bbox": [16, 4, 8, 6],
             "segmentation": packed(SQUARE), "keypoints": [20, 5, 2, 38, 10, 1]},
        ],
        "categories": [
            {"id": 1, "name": "cat"}, {"id": 3, "name": "emu", "keypoints": ["beak", "tail"]}
        ],
    }  # fmt: skip
    return put(tmp_path / "in/all.json", json.dumps(held)).parent


def test_instances_as_tensorflow_parses_them(objects, out):
    shardwright.convert(objects, out, "instances", no_shuffle=True)
    full, empty = examples(shards(out))
    assert np.array_equal([*map(pixels, full[f"{KEY}/mask"])], [theirs([TRIANGLE]), SQUARE])
    assert full[f"{KEY}/keypoint/x"] == pytest.approx([0, 0, 0.5, 0.95])
    assert full[f"{KEY}/keypoint/y"] == [0, 0, 0.25, 0.5]
    assert full[f"{KEY}/keypoint/visibility"] == [0, 0, 2, 1] and full[f"{KEY}/keypoint/num"] == [
        0,
        2,
    ]
    assert full[f"{KEY}/keypoint/text"] == [b"beak", b"tail"] * 2 and not empty[f"{KEY}/mask"]
    assert shardwright.validate(out, against_sources=True).ok
    dataset = shardwright.open(out)
    for plain, graph in zip(dataset.records(), dataset.tf().as_numpy_iterator(), strict=True):
        for name in (f"{KEY}/mask", f"{KEY}/keypoints"):
            assert np.array_equal(plain[name], graph[name]) and plain[name].shape[1:] in (
                (H, W),
                (2, 3),
            )
    (batch,) = dataset.tf(resize=(10, 20), batch=2).as_numpy_iterator()
    assert batch[f"{KEY}/mask"].shape == (2, 2, 10, 20)
    assert np.array_equal(batch[f"{KEY}/mask"][0, 1], SQUARE[1::2, 1::2])


@pytest.mark.parametrize("again", [False, True])
def test_they_move_with_the_image_and_go_with_their_box(objects, out, again):
    if again:
        shardwright.convert(objects, whole := out.with_name("whole"), "instances", no_shuffle=True)
        shardwright.convert(whole, out, resize="crop:20", no_shuffle=True)
    else:
        shardwright.convert(objects, out, "instances", resize="crop:20", no_shuffle=True)
    first = next(shardwright.open(out).records())
    assert np.array_equal(first[f"{KEY}/mask"], [SQUARE[:, 10:30]])
    assert first[f"{KEY}/keypoints"].tolist() == [[[0.25, 0.5, 2], [0, 0, 0]]]
    assert first[f"{KEY}/keypoint/num"].tolist() == [1] and shardwright.validate(out).ok


def test_they_turn_with_the_image(objects, out):
    put(objects / "a.jpg", encoded(photo(0, (W, H)), orientation=6))
    shardwright.convert(objects, out, "instances", no_shuffle=True)
    first = next(shardwright.open(out).records())
    assert np.array_equal(first[f"{KEY}/mask"][1], np.rot90(SQUARE, -1))
    assert first[f"{KEY}/keypoints"][1, 0].tolist() == [0.5, 0.75, 2]


@pytest.mark.parametrize(
    ("name", "value", "kind"),
    [
        ("mask", encoded(Image.new("L", (3, 3)), "PNG"), "wrong_size"),
        ("mask", encoded(Image.new("L", (W, H), 255), "PNG"), "bad_mask"),
        ("mask", None, "bad_boxes"),
        ("keypoint/x", 7.0, "bad_keypoints"),
        ("keypoint/num", 1, "bad_keypoints"),
    ],
    ids=range(5),
)
def test_damage_to_them_is_found(objects, out, name, value, kind):
    def change(records):
        held = records[0].features.feature[f"{KEY}/{name}"]
        values = getattr(held, held.WhichOneof("kind")).value
        values.pop()
        values.extend([] if value is None else [value])

    shardwright.convert(objects, out, "instances", no_shuffle=True)
    rewrite(shards(out)[0], change)
    assert kind in {problem.kind for problem in shardwright.validate(out).problems}


def test_class_masks_from_outlines(objects, out):
    shardwright.convert(objects, out, "segmentation", no_shuffle=True)
    assert np.array_equal(
        pixels(examples(shards(out))[0][MASK][0]), theirs([TRIANGLE]) + 3 * SQUARE
    )
    assert meta(out)["vocabulary"] == {"background": 0, "cat": 1, "emu": 3}
    assert shardwright.validate(out, against_sources=True).ok


def _labelme(shape):
    return json.dumps({"shapes": [{"label": "cat", **shape}], "imagePath": "a.jpg"})


def _cvat(shape):
    return (
        f'<annotations><image name="a.jpg" width="{W}" height="{H}">{shape}</image></annotations>'
    )


_PATCH = base64.b64encode(encoded(Image.new("1", (8, 6), 1), "PNG")).decode()


@pytest.mark.parametrize(
    "content",
    [
        {"a.txt": "0 .4 .2 .6 .2 .6 .5 .4 .5", "classes.txt": "cat"},
        {"a.txt": "1 .4 .2 .6 .2 .6 .5 .4 .5", "classes.txt": "background\ncat"},
        {"a.json": _labelme({"points": [[16, 4], [24, 4], [24, 10], [16, 10]]})},
        {"a.json": _labelme({"points": [[24, 4], [16, 10]], "shape_type": "rectangle"})},
        {"a.json": _labelme({"points": [[16, 4], [23, 9]], "shape_type": "mask", "mask": _PATCH})},
        {"x.xml": _cvat('<polygon label="cat" points="16,4;24,4;24,10;16,10"/>')},
        {"x.xml": _cvat('<mask label="cat" rle="8, 48" left="16" top="3" width="8" height="7"/>')},
    ],
)
def test_every_tools_outlines(tmp_path, out, content):
    put(tmp_path / "in/a.jpg", encoded(photo(0, (W, H))))
    for name, text in content.items():
        put(tmp_path / "in" / name, text)
    shardwright.convert(tmp_path / "in", out, "instances")
    assert np.array_equal(next(shardwright.open(out).records())[f"{KEY}/mask"], [SQUARE])
    shardwright.convert(tmp_path / "in", out, "segmentation", overwrite=True)
    assert np.array_equal(pixels(examples(shards(out))[0][MASK][0]), SQUARE)
    assert meta(out)["vocabulary"] == {"background": 0, "cat": 1}


@pytest.mark.parametrize(("fields", "points"), [(3, ".5 .25 2 0 0 0"), (2, ".5 .25 -1 -1")])
def test_poses(tmp_path, out, fields, points):
    put(tmp_path / "in/a.jpg", encoded(photo(0, (W, H))))
    put(tmp_path / "in/a.txt", f"0 .5 .5 .5 .5 {points}")
    put(tmp_path / "in/data.yaml", f"names: [cat]\nkpt_shape: [2, {fields}]")
    assert not shardwright.convert(tmp_path / "in", out, "instances").reasons
    (record,) = shardwright.open(out).records()
    assert record[f"{KEY}/keypoints"].tolist() == [[[0.25, 0.5, 2], [0, 0, 0]]]
    assert f"{KEY}/mask" not in record


def test_boxes_alone_give_no_masks(tmp_path, out):
    put(tmp_path / "in/a.jpg", encoded(photo(0)))
    put(tmp_path / "in/a.txt", "0 .5 .5 .5 .5")
    for recipe in ("instances", "segmentation"):
        with pytest.raises(shardwright.UsageError, match="--recipe detection"):
            shardwright.convert(tmp_path / "in", out, recipe)


@pytest.mark.parametrize("order", ["columns", "rows"])
def test_kaggles_run_lengths(tmp_path, out, order):
    def runs(mask):
        flat = (mask.T if order == "columns" else mask).ravel()
        edges = np.flatnonzero(np.diff(flat, prepend=0, append=0)).reshape(-1, 2)
        return " ".join(f"{start + 1} {end - start}" for start, end in edges)

    for name in "abcd":
        put(tmp_path / f"in/train_images/{name}.jpg", encoded(photo(0, (W, H))))
    write_csv(tmp_path / "in/train.csv", [
        ("ImageId", "ClassId", "EncodedPixels"), ("a.jpg", 4, runs(SQUARE)), ("b.jpg", "", ""),
        ("a.jpg", 2, runs(theirs([TRIANGLE]))), ("c.jpg", 2, "50 5 10 5"), ("d.jpg", 2, "799 3"),
    ])  # fmt: skip
    shardwright.convert(tmp_path / "in", out, rle=order, no_shuffle=True, max_rejected=2)
    full, empty = (pixels(one[MASK][0]) for one in examples(shards(out)))
    assert np.array_equal(full, 4 * SQUARE + 2 * theirs([TRIANGLE])) and not empty.any()
    assert [line["reason"] for line in notes(out)] == ["bad_outline"] * 2
    assert shardwright.validate(out, against_sources=True).ok


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{split}/images/{n}.jpg", "{split}/masks/{n}.png"),
        ("set/Images/{split}/{n}.jpg", "set/Annotations/{split}/{n}_mask.png"),
        ("{split}/{n}.jpg", "{split}_labels/{n}_L.png"),
        ("{split}/{n}_sat.jpg", "{split}/{n}_mask.png"),
        ("{split}_images/image_{n}.jpg", "{split}_masks/mask_{n}.png"),
        ("leftImg8bit/{split}/x/{n}_leftImg8bit.jpg", "gtFine/{split}/x/{n}_gtFine_labelIds.png"),
    ],
)
def test_images_beside_masks(tmp_path, out, image, mask):
    expected = {}
    for value, (split, n) in enumerate([("train", 1), ("train", 11), ("val", 1)], 1):
        put(tmp_path / "in" / image.format(split=split, n=n), data := encoded(photo(value, (W, H))))
        put(
            tmp_path / "in" / mask.format(split=split, n=n),
            encoded(Image.fromarray(SQUARE * value), "PNG"),
        )
        expected[data] = value
    assert shardwright.convert(tmp_path / "in", out).splits == {"train": 2, "val": 1}
    found = {one["image/encoded"][0]: pixels(one[MASK][0]).max() for one in examples(shards(out))}
    assert found == expected and shardwright.validate(out, against_sources=True).ok


@pytest.mark.parametrize(
    ("name", "text", "colour", "mode"),
    [
        (
            "labelmap.txt",
            "# label:color_rgb:parts:actions\nsky:0,0,0::\nfox:9,8,7::",
            (9, 8, 7),
            "RGB",
        ),
        ("label_colors.txt", "0 0 0\tsky\r\n9 8 7\t\tfox\r\n", (9, 8, 7), "P"),
        ("class_dict.csv", "\ufeffname;r;g;b\nsky;0;0;0\nfox;255;255;255", (255, 255, 255), "L"),
        ("class_dict.csv", "id,name,color\n0,sky,#000000\n1,fox,#ffffff", (255, 255, 255), "1"),
        ("class_dict.csv", "name,r,g,b\nsky,5,5,9\nfox,9,8,7", (1, 1, 1), "L"),
        ("_classes.csv", "Pixel Value, Class\n0, sky\n1, fox", (1, 1, 1), "L"),
    ],
)
def test_label_and_colour_files(tmp_path, out, name, text, colour, mode):
    mask = Image.fromarray(SQUARE[..., None] * np.uint8(colour))
    mask = mask.quantize(2) if mode == "P" else mask.convert(mode)
    put(tmp_path / "in/images/a.jpg", encoded(photo(0, (W, H))))
    put(tmp_path / "in/masks/a.png", encoded(mask, "PNG"))
    put(tmp_path / "in" / name, text)
    assert shardwright.convert(tmp_path / "in", out).label_names == ["sky", "fox"]
    assert np.array_equal(pixels(examples(shards(out))[0][MASK][0]), SQUARE)
    shardwright.convert(out, again := out.with_name("again"), resize="crop:20")
    assert np.array_equal(pixels(examples(shards(again))[0][MASK][0]), SQUARE[:, 10:30])
