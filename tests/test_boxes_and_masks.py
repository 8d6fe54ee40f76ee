import json

import numpy as np
import pytest
from helpers import encoded, examples, meta, notes, photo, put, rewrite, shards
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from test_recipes import works_everywhere

import shardwright
from shardwright.encoding.samples import to_samples
from shardwright.features.base import LoadedRow
from shardwright.features.boxes import BoxesFeature
from shardwright.features.collection import Features
from shardwright.features.image import ImageFeature
from shardwright.features.mask import MaskFeature
from shardwright.manifest.rows import Annotation, Box, Row
from shardwright.manifest.vocabulary import Vocabulary

MASK = "image/segmentation/class/encoded"
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def boxes_of(one):
    corners = (one[f"image/object/bbox/{name}"] for name in ("xmin", "ymin", "xmax", "ymax"))
    return [tuple(round(value, 4) for value in box) for box in zip(*corners, strict=True)]


def extent(where):
    rows, columns = np.nonzero(where)
    return np.array([rows.min(), columns.min(), rows.max() + 1, columns.max() + 1])


@given(
    st.data(),
    st.integers(1, 8),
    st.sampled_from([None, "short:50", "long:70", "90x40", "crop:60", "pad:100"]),
    st.booleans(),
)
def test_a_drawn_shape_is_found_where_its_box_and_mask_say(
    data, orientation, resize, in_stored_frame
):
    width, height = data.draw(st.sampled_from([(120, 80), (75, 131), (90, 90)]))
    x, y = data.draw(st.integers(0, width - 12)), data.draw(st.integers(0, height - 12))
    shape = np.zeros((height, width), np.uint8)
    shape[y : y + data.draw(st.integers(12, 50)), x : x + data.draw(st.integers(12, 50))] = 1
    upright = Image.fromarray(shape)
    stored = upright.transpose(TURNS[orientation]) if orientation > 1 else upright
    drawn, frame = (stored, "stored") if in_stored_frame else (upright, "upright")
    top, left, bottom, right = extent(np.asarray(drawn)).tolist()
    annotation = Annotation([Box((left, top, right, bottom), "a", "", {})], drawn.size)
    row = Row("1", {"i": "i", "m": "m"}, annotation=annotation)
    picture = encoded(stored.point(lambda v: 255 * v).convert("RGB"), "PNG", orientation)
    loaded = LoadedRow(row, {"i": picture, "m": encoded(drawn, "PNG")}, Vocabulary.of({"a": 1}))
    features = {
        "i": ImageFeature(source="i", resize=resize, encoding="png"),
        "m": MaskFeature(source="m", frame=frame),
        "o": BoxesFeature(frame=frame),
    }
    (sample,) = to_samples(Features(features), loaded)
    values = Features(features).decode(sample)
    bright, masked = values["i"][..., 0] > 127, values["m"][..., 0] == 1
    boxes = values["o/bbox"] * (bright.shape * 2)
    if not bright.any() or not masked.any():  # Cropped away, or down to a sliver.
        assert resize == "crop:60" and (not len(boxes) or min(boxes[0, 2:] - boxes[0, :2]) < 1.5)
        return
    assert (
        np.abs(extent(bright) - boxes[0]).max() <= 1
        and np.abs(extent(masked) - boxes[0]).max() <= 1
    )


def detect(tmp_path, rows, header="path,label,xmin,ymin,xmax,ymax", **options):
    for name in "abcde":
        put(tmp_path / f"{name}.jpg", encoded(photo(0, (100, 100))))
    source = put(tmp_path / "boxes.csv", "\n".join([header, *rows]))
    shardwright.convert(
        source, tmp_path / "out", "detection", max_rejected="100%", no_shuffle=True, **options
    )
    assert shardwright.validate(tmp_path / "out").ok
    return examples(shards(tmp_path / "out"))


def test_faulty_boxes(tmp_path, out):
    rows = [
        "a.jpg,x,10,20,115,40",
        "b.jpg,x,60,0,40,9",
        "a.jpg,y,5,5,5,9",
        "c.jpg,x,200,0,300,9",
        "d.jpg,,,,,",
        "e.jpg,x,1,2,three,4",
    ]
    assert [boxes_of(one) for one in detect(tmp_path, rows)] == [[(0.1, 0.2, 1.0, 0.4)], []]
    assert [(n["row"], n["reason"]) for n in notes(out)] == [
        ("3", "bad_box"),
        ("5", "bad_box"),
        ("7", "bad_box"),
    ]
    assert [(n["reason"], n["detail"][:5]) for n in notes(out, "adjusted")] == [
        ("box_clipped", "row 2"),
        ("box_without_area", "row 4"),
    ]


def test_automl_rows(tmp_path):
    rows = ["b.jpg,Baked Goods,0.1,0.2,0.5,0.2,0.5,0.6,0.1,0.6", "TRAIN,c.jpg,,,,,,,,,"]
    found = detect(
        tmp_path, ["TRAIN," + rows[0], rows[1]], header="TRAIN,a.jpg,Salad,0,0.5,,,1,1,,"
    )
    assert [boxes_of(one) for one in found] == [[(0, 0.5, 1, 1)], [(0.1, 0.2, 0.5, 0.6)], []]


def test_real_automl_file(data, out, cli):
    said = cli(
        "convert",
        data / "manifests/automl/salads_ml_use.csv",
        out,
        "--recipe",
        "detection",
        "--dry-run",
        "--image",
        "{image|name}",
    ).out
    assert "train 175, val 25, test 25" in said and "Baked Goods (1)" in said


def coco(tmp_path, size, **options):
    put(
        tmp_path / "a.jpg",
        encoded(photo(0, (200, 100)), orientation=options.pop("orientation", None)),
    )
    held = {
        "images": [
            {"id": n, "file_name": "a.jpg", "width": w, "height": h}
            for n, (w, h) in ((7, size), (8, (200, 100)))
        ],
        "categories": [
            {"id": 90, "name": 'say "é"'},
            {"id": 3, "name": "car"},
            {"id": 4, "name": "unused"},
        ],
        "annotations": [
            {
                "id": 1,
                "image_id": 7,
                "category_id": 3,
                "bbox": [0, 0, 40, 50],
                "iscrowd": 0,
                "area": 9,
            },
            {
                "id": 2,
                "image_id": 7,
                "category_id": 90,
                "bbox": [100, 50, 25, 25],
                "iscrowd": 1,
                "area": 400,
            },
        ],
    }
    shardwright.convert(
        put(tmp_path / "c.json", json.dumps(held)),
        tmp_path / "out",
        "detection",
        no_shuffle=True,
        max_rejected=1,
        **options,
    )
    return examples(shards(tmp_path / "out"))


def test_a_cropped_box_takes_its_attributes_along(tmp_path, out):
    one, empty = coco(tmp_path, (200, 100), resize="crop:50")
    assert boxes_of(one) == [(0.5, 0.5, 0.75, 0.75)] and boxes_of(empty) == []
    kept = [one[f"image/object/{key}"] for key in ("class/label", "class/text", "is_crowd", "area")]
    assert kept == [[90], ['say "é"'.encode()], [1], [100]]
    assert 'id: 90\n  name: "say \\"é\\""' in (out / "label_map.pbtxt").read_text()
    works_everywhere(out)


def test_sizes_must_match_unless_exif_explains_it(tmp_path, out):
    assert len(coco(tmp_path, (400, 200))) == 1 and notes(out)[0]["reason"] == "size_mismatch"
    turned = coco(tmp_path, (200, 100), orientation=6, overwrite=True, seed=1)[0]
    assert boxes_of(turned)[0] == (0.5, 0, 1, 0.2)


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f["image/object/bbox/xmax"].float_list.value.__setitem__(0, 1.2),
        lambda f: f["image/object/class/text"].bytes_list.value.pop(),
    ],
)
def test_validation_checks_ranges_and_lengths(tmp_path, out, change):
    coco(tmp_path, (200, 100))
    rewrite(shards(out)[0], lambda records: change(records[0].features.feature))
    assert [problem.kind for problem in shardwright.validate(out).problems] == ["bad_boxes"]


def test_real_coco_and_voc(data, tmp_path):
    manifests = data / "manifests"
    shardwright.convert(manifests / "coco/instances.json", tmp_path / "coco", "detection")
    assert shardwright.validate(tmp_path / "coco").splits["train"].boxes == {
        "Laptop": 3,
        "Pizza": 3,
        "Table": 6,
    }
    first = next(
        one for one in examples(shards(tmp_path / "coco")) if one["image/source_id"] == [b"1"]
    )
    assert boxes_of(first)[0] == tuple(
        round(v, 4) for v in (62 / 1280, 494 / 815, 967 / 1280, 745 / 815)
    )
    shardwright.convert(manifests / "bccd", tmp_path / "xml", "detection")
    shardwright.convert(
        manifests / "bccd/boxes_slice.csv",
        tmp_path / "csv",
        "detection",
        image_root=manifests / "bccd/JPEGImages",
    )
    xml, table = (
        {o["image/filename"][0]: boxes_of(o) for o in examples(shards(tmp_path / n))}
        for n in ("xml", "csv")
    )
    assert xml == table and sum(map(len, xml.values())) == 96
    assert meta(tmp_path / "xml")["reasons"] == {"adjusted": {"box_without_area": 2}}
    works_everywhere(tmp_path / "xml")


def segment(tmp_path, mask, tf, **options):
    (
        put(tmp_path / "a.jpg", encoded(photo(0, mask.size))),
        put(tmp_path / "a.png", encoded(mask, "PNG")),
    )
    shardwright.convert(
        put(tmp_path / "m.csv", "image,mask\na.jpg,a.png"),
        tmp_path / "out",
        "segmentation",
        **options,
    )
    return tf.io.decode_png(examples(shards(tmp_path / "out"))[0][MASK][0], 1).numpy()[..., 0]


def test_masks_gain_no_new_classes(tmp_path, tf):
    board = Image.fromarray((np.indices((8, 8)).sum(axis=0) % 2 * 10).astype(np.uint8))
    assert set(segment(tmp_path, board, tf, resize="5x5").flat) == {0, 10}
    assert set(segment(tmp_path, board, tf, resize="pad:8x12", overwrite=True).flat) == {0, 10, 255}


def test_palette_and_colour_masks(tmp_path, out, tf):
    mask = Image.fromarray(np.uint8([[0, 1], [1, 1]]))
    mask.putpalette([0, 0, 0, 128, 0, 0])
    assert segment(tmp_path, mask, tf).tolist() == [[0, 1], [1, 1]]
    assert shardwright.validate(out).splits["train"].pixels == {"0": 1, "1": 3}
    with pytest.raises(shardwright.UsageError, match=r"#800000.*--colour-map"):
        segment(tmp_path, mask.convert("RGB"), tf, overwrite=True)
    colours = put(tmp_path / "c.json", '{"0,0,0": 0, "#800000": 5}')
    assert segment(
        tmp_path, mask.convert("RGB"), tf, colour_map=colours, overwrite=True
    ).tolist() == [[0, 5], [5, 5]]


def test_real_voc_masks(data, out, tf):
    shardwright.convert(data / "manifests/voc_masks", out, "segmentation")
    for one in examples(shards(out)):
        source = (
            data / f"manifests/voc_masks/SegmentationClass/{one['image/filename'][0].decode()}.png"
        )
        np.testing.assert_array_equal(tf.io.decode_png(one[MASK][0], 1)[..., 0], Image.open(source))
        assert one["image/segmentation/class/format"] == [b"png"]
    works_everywhere(out)


def test_a_score_is_not_taken_for_the_label(tmp_path, out):
    put(tmp_path / "a.jpg", encoded(photo(0)))
    source = put(tmp_path / "b.csv", "image,score,x,y,w,h\na.jpg,0.9,1,2,30,20\n")
    summary = shardwright.convert(source, out, "detection", dry_run=True)
    assert summary.label_names == ["object"] and "not used: score" in summary.warnings[0]
    put(source, "image,species,x,y,w,h\na.jpg,emu,1,2,30,20\n")
    assert "'species'" in shardwright.convert(source, out, "detection").warnings[0]
