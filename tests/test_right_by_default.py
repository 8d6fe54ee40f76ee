"""Ordinary folders give the right dataset, or a stop whose advice gives it."""

import io
import json
import re
import shlex
import zipfile

import numpy as np
import pytest
import tifffile
from helpers import encoded, examples, meta, notes, photo, put, shards, write_csv
from PIL import Image, ImageDraw, ImageFilter
from spelling import fill, records, splits

import shardwright

MASK = "image/segmentation/class/encoded"
BOX = "<annotation><object><name>{}</name><bndbox><xmin>8</xmin><ymin>8</ymin><xmax>16</xmax>"
BOX += "<ymax>24</ymax></bndbox></object></annotation>"


@pytest.fixture
def src(tmp_path):
    return tmp_path / "in"


@pytest.fixture
def follow(cli, out):
    """Converts, and follows the message's first advice that starts so. A dry run must agree."""

    def convert(source, start, *flags):
        result = cli("convert", source, out, *flags)
        assert result.status and not (out / "dataset.json").exists(), result.out
        assert cli("convert", source, out, *flags, "--dry-run").status == result.status
        advice = re.search(
            rf"(?={re.escape(start)})--[\w-]+( '.*?'| [^\s-]\S*[^\s,.])?", result.err
        )
        assert advice, result.err
        words = shlex.split(start if start in ("--no-label", "--clip-boxes") else advice[0])
        done = cli("convert", source, out, *flags, *words)
        assert done.status == 0, done.err
        assert shardwright.validate(out, against_sources=True).ok
        return result.err

    return convert


def stored_masks(out):
    found = (Image.open(io.BytesIO(one[MASK][0])) for one in examples(shards(out)))
    return [np.asarray(mask) for mask in found]


def values_in(out):
    return {value for mask in stored_masks(out) for value in np.unique(mask).tolist()}


def stored_boxes(out, size=(32, 32)):
    found = []
    for one in examples(shards(out)):
        sides = [one[f"image/object/bbox/{side}"] for side in ("xmin", "ymin", "xmax", "ymax")]
        corners = (np.array(sides).T.reshape(-1, 4) * (size * 2)).round(2).tolist()
        names = (name.decode() for name in one["image/object/class/text"])
        found += [(name, *box) for name, box in zip(names, corners, strict=True)]
    return sorted(found)


def disc(value=255, size=(64, 48)):
    mask = Image.new("L", size)
    ImageDraw.Draw(mask).ellipse((10, 8, 44, 40), value)
    return mask


def with_masks(src, *masks, kind="PNG", **options):
    for number, mask in enumerate(masks):
        put(src / f"images/{number:03d}.jpg", encoded(photo(number, mask.size)))
        put(src / f"masks/{number:03d}.{kind.lower()}", encoded(mask, kind, **options))
    return src


def resaved(mask):
    return Image.open(io.BytesIO(encoded(mask, quality=70)))


@pytest.mark.parametrize(
    ("mask", "kind"),
    [
        (disc(), "PNG"), (disc().convert("RGB"), "PNG"), (disc(), "JPEG"), (resaved(disc()), "PNG"),
        (disc().convert("RGB"), "JPEG"), (disc().filter(ImageFilter.GaussianBlur(1.5)), "PNG"),
        (Image.fromarray(np.asarray(disc()).astype("u2") * 257), "PNG"),
    ],
)  # fmt: skip
def test_black_and_white_masks_have_two_classes(src, out, mask, kind):
    shardwright.convert(with_masks(src, *[disc(0)] * 20, mask, kind=kind), out, no_shuffle=True)
    assert (stored_masks(out)[-1] != np.asarray(disc(1))).mean() < 0.005
    assert values_in(out) == {0, 1} and meta(out)["vocabulary"] == {
        "background": 0,
        "foreground": 1,
    }
    assert shardwright.validate(out, against_sources=True, strict=True).ok
    shardwright.convert(out, smaller := out.with_name("smaller"), resize="32x24")
    assert values_in(smaller) == {0, 1}


@pytest.mark.parametrize("classes", [(0, 1, 255), (0, 1, 2, 250), (0, 128, 255), (3, 200, 255)])
def test_masks_of_classes_keep_their_values(src, out, classes):
    stripes = np.repeat(np.array(classes, np.uint8), 8)[None].repeat(16, axis=0)
    shardwright.convert(with_masks(src, Image.fromarray(stripes)), out)
    assert values_in(out) == {*classes}


def test_the_threshold_chooses_the_cut(src, out):
    soft = disc().filter(ImageFilter.GaussianBlur(2))
    shardwright.convert(with_masks(src, soft), out, mask_threshold=200)
    assert (stored_masks(out)[0] == (np.asarray(soft) >= 200)).all()


@pytest.mark.parametrize(("advice", "values"), [("1 ", {0, 1}), ("off", {0, 3, 255})])
def test_a_late_mask_of_classes_is_not_cut_in_silence(src, out, cli, advice, values):
    result = cli("convert", with_masks(src, *[disc()] * 200, disc(3)), out)
    assert result.status == 1 and "that of 200" in result.err
    assert f"--mask-threshold {advice}" in result.err and not (out / "dataset.json").exists()
    shardwright.convert(src, out, mask_threshold=advice.strip())
    assert values_in(out) == values and all(mask.any() for mask in stored_masks(out))


def test_a_value_that_no_label_names_stops_the_job(src, out, follow, tmp_path):
    names = put(tmp_path / "names.txt", "none\ncat")
    said = follow(with_masks(src, disc(1), disc(200)), "--mask-threshold", "--labels", names)
    assert "value(s) 200" in said and "001" in said and values_in(out) == {0, 1}


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("bands", [1, 3])
def test_low_bits_are_never_stored_black(src, out, follow, suffix, bands):
    import imagecodecs

    values = np.linspace(0, 4095, 64 * 64 * bands).astype("u2").reshape(64, 64, bands).squeeze()
    write = imagecodecs.png_encode if suffix == "png" else imagecodecs.tiff_encode
    put(src / f"a.{suffix}", write(values))
    follow(src, "--window 0", "--encoding", "png")
    (record,) = shardwright.open(out).records()
    assert np.abs(np.atleast_3d(values) / 4095 * 255 - record["image"]).max() <= 1


@pytest.mark.parametrize("options", [{}, {"tile": 1050}, {"window": "0,65535"}], ids=str)
def test_infrared_is_no_opacity(src, out, options):
    side, scale = 2100 if "tile" in options else 16, 257 if "window" in options else 1
    values = np.full((side, side, 4), (40, 80, 60, 120), "u2" if scale > 1 else "u1") * scale
    values[0, 0, 3] = 255 * scale  # One pixel is saturated.
    tifffile.imwrite(put(src / "a.tif", ""), values, photometric="rgb", extrasamples=["unassalpha"])
    shardwright.convert(src, out, encoding="png", **options)
    assert all((one["image"] == (40, 80, 60)).all() for one in shardwright.open(out).records())


@pytest.mark.parametrize(("advice", "shape"), [("--frames", (8, 8, 3)), ("--recipe", (5, 8, 8))])
def test_no_page_is_dropped_unasked(src, out, follow, advice, shape):
    tifffile.imwrite(put(src / "a.tif", ""), np.zeros((5, 8, 8), "u1"), photometric="minisblack")
    follow(src, advice)
    (record,) = shardwright.open(out).records()
    assert record["image" if advice == "--frames" else "array"].shape == shape


@pytest.mark.parametrize(
    ("header", "cells", "flags", "advice"),
    [
        ("xmin,ymin,xmax,ymax", "20,20,8,8", [], "--box-format xywh"),
        ("x,y,w,h", "20,20,28,28", [], "--box-format xyxy"),
        ("bbox", "20 20 28 28", ["--box-format", "xywh"], "--box-format xyxy"),
    ],
)
def test_boxes_in_the_wrong_form_stop_the_job(src, out, follow, header, cells, flags, advice):
    put(fill(src, range(2)) / "t.csv", f"file,label,{header}\n0.jpg,a,{cells}\n1.jpg,a,{cells}")
    follow(src, advice, *flags)
    assert stored_boxes(out) == [("a", 20, 20, 28, 28)] * 2


@pytest.mark.parametrize(("advice", "end"), [("--box-format xyxy", 28), ("--clip-boxes", 32)])
def test_corners_in_a_coco_file(src, out, follow, advice, end):
    held = {
        "images": [{"id": n, "file_name": f"{n}.jpg"} for n in range(2)],
        "annotations": [
            {"image_id": n, "category_id": 1, "bbox": [20, 20, 28, 28]} for n in (0, 1)
        ],
        "categories": [{"id": 1, "name": "a"}],
    }
    follow(put(fill(src, range(2)) / "all.json", json.dumps(held)), advice)
    assert stored_boxes(out) == [("a", 20, 20, end, end)] * 2


@pytest.mark.parametrize(
    ("folders", "labels"),
    [
        ("images", {}),
        ("my_photos", {}),
        ("in", {}),
        ("train/img val/img", {}),
        ("train/train test1/test1", {}),
        ("cat", {"cat": 0}),
    ],
)
def test_a_lone_wrapper_is_no_class(src, out, folders, labels):
    for number, name in enumerate(folders.split()):
        fill(src / name, [number])
    shardwright.convert(src, out)
    assert meta(out)["vocabulary"] == labels


def test_a_column_that_happens_to_be_there_is_no_label(src, out, follow):
    put(fill(src, [0]) / "t.csv", "file,xmin,ymin,xmax,ymax,farm\n0.jpg,1,2,8,9,north")
    follow(src, "--no-label")
    assert stored_boxes(out) == [("object", 1, 2, 8, 9)]


@pytest.mark.parametrize(
    ("advice", "labels"), [("manifest", ["cat", "dog"]), ("folders", ["a", "b"])]
)
def test_a_table_whose_labels_are_not_the_folders(src, out, follow, advice, labels):
    fill(src / "a", [0, 1]), fill(src / "b", [2])
    put(src / "labels.csv", "file,label\na/0.jpg,cat\na/1.jpg,dog\nb/2.jpg,cat")
    follow(src, f"--layout {advice}")
    assert shardwright.open(out).labels == labels
    put(src / "labels.csv", "file,label\na/0.jpg,A\na/1.jpg,A\nb/2.jpg,B")
    assert shardwright.convert(src, out.with_name("same")).layout == "folders"


def test_many_images_without_annotations_stop_the_job(src, out, follow, cli):
    for name in ("0", "1"):
        put(src / f"marks/{name}.xml", BOX.format("cat"))
    fill(src / "pics", range(2)), fill(src / "test", range(10, 20))
    done = cli("convert", src, out.with_name("fine"))
    assert done.status == 0 and "10 in 'test/'" in done.err
    fill(src / "more", range(20, 30))
    assert "10 in 'more/'" in follow(src, "--layout voc") and len(stored_boxes(out)) == 2


@pytest.mark.parametrize("name", ["first", "second"])
def test_two_sets_of_annotations(src, out, follow, name):
    for folder in ("first", "second"):
        put(fill(src / "images", [0]).parent / folder / "0.xml", BOX.format(folder))
    follow(src, f"--annotations {name}")
    assert stored_boxes(out) == [(name, 8, 8, 16, 24)]


def test_an_annotation_does_not_take_another_folder_s_image(src, out):
    fill(src / "dog/images", [0]), fill(src / "cat/images", [1])
    for number in (0, 1):
        put(src / f"cat/marks/{number}.xml", BOX.format("cat"))
    assert shardwright.convert(src, out, max_rejected=1).written == 1
    assert [line["row"] for line in notes(out)] == ["cat/marks/0.xml"]


@pytest.mark.parametrize("name", ["images", "marks"])
def test_each_sample_in_a_folder_of_its_own(src, out, name):
    for number in range(30):
        put(src / f"case_{number}/{name}/image.jpg", encoded(photo(number)))
        put(src / f"case_{number}/{name}/mask.png", encoded(disc(number + 1), "PNG"))
    shardwright.convert(src, out, layout="masks")
    for one, mask in zip(examples(shards(out)), stored_masks(out), strict=True):
        assert one["image/encoded"][0] == encoded(photo(int(mask.max()) - 1))


def test_a_table_by_its_own_name(src, out):
    fill(src / "pics", [0])
    table = put(src / "meta/boxes.csv", "Boxes\nid,label,xmin,ymin,xmax,ymax\n0,a,1,2,8,9")
    shardwright.convert(table, out)
    assert stored_boxes(out) == [("a", 1, 2, 8, 9)]


@pytest.mark.parametrize(
    ("options", "name"), [({"folds": 2}, "test"), ({"split": "train=.5,test=.5"}, "unlabelled")]
)
@pytest.mark.parametrize("has_base", [False, True])
def test_unlabelled_test_rows_stay_out_of_our_splits(src, out, options, name, has_base):
    fill(src / "train/cat", range(8)), fill(src / "train/dog", range(8, 16))
    fill(src / "test", range(20, 24))
    options = options | {"stratify": True, "base": out if has_base else None}
    done = shardwright.convert(src, out, **options)
    assert done.splits.pop(name) == 4 and [*done.splits.values()] == [8, 8]
    assert shardwright.validate(out, against_sources=True).ok
    (src / "test/20.jpg").rename(src / "train/cat/20.jpg")
    done = shardwright.convert(src, out, **options)
    assert done.splits.pop(name) == 3 and sum(done.splits.values()) == 17
    assert shardwright.validate(out).ok
    assert shardwright.convert(out, out.with_name("again"), folds=3).splits[name] == 3


def test_a_test_set_without_label_files_is_not_taken_for_background(src, out):
    fill(src / "images/test", range(10, 14))
    for number in range(6):
        put(
            fill(src / "images/train", [number]).parents[1] / f"labels/train/{number}.txt",
            "0 .5 .5 .2 .2",
        )
    done = shardwright.convert(src, out, folds=2, stratify=True)
    assert done.splits == {"test": 4, "fold0": 3, "fold1": 3}


@pytest.mark.parametrize("kind", ["table", "coco", "yolo", "voc"])
def test_the_text_encoding_applies_to_every_text(src, out, follow, tmp_path, kind):
    coco = {
        "images": [{"id": n, "file_name": f"{n}.jpg"} for n in range(2)],
        "annotations": [{"image_id": n, "category_id": 1, "bbox": [8, 8, 8, 16]} for n in (0, 1)],
        "categories": [{"id": 1, "name": "猫"}],
    }
    texts = {
        "table": {"t.csv": "file,label,x,y,w,h\n0.jpg,猫,8,8,8,16\n1.jpg,猫,8,8,8,16"},
        "coco": {"all.json": json.dumps(coco, ensure_ascii=False)},
        "yolo": {"data.yaml": "names: [猫]"}
        | dict.fromkeys(["0.txt", "1.txt"], "0 .375 .5 .25 .5"),
        "voc": dict.fromkeys(["0.xml", "1.xml"], BOX.format("猫")),
    }[kind]
    for name, text in texts.items():
        put(fill(src, range(2)) / name, text.encode("utf-16"))
    follow(src, "--text-encoding utf-16")
    assert stored_boxes(out) == [("猫", 8, 8, 16, 24)] * 2
    listed = put(tmp_path / "exclude.txt", "1.jpg".encode("utf-16"))
    assert shardwright.convert(src, out, text_encoding="utf-16", exclude=listed).written == 1


def test_names_in_a_zip_reach_the_workers_in_their_encoding(tmp_path, out, bucket, replayed):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for number, name in enumerate(["AA", "BB"]):
            archive.writestr(f"{name}/1.jpg", encoded(photo(number)))
    packed = (
        data.getvalue()
        .replace(b"AA/1", "猫/1".encode("gbk"))
        .replace(b"BB/1", "狗/1".encode("gbk"))
    )
    source = bucket.put("pets.zip", packed)
    done = shardwright.convert(source, f"{bucket.url}/out", text_encoding="gbk", beam_args=replayed)
    assert done.label_names == ["狗", "猫"] and done.written == 2


@pytest.mark.parametrize("fault", ["missing", "damaged", "unlabelled", "other settings", "none"])
def test_a_dry_run_exits_as_the_real_run_does(src, out, cli, fault):
    rows = [(f"{n}.jpg", "" if fault == "unlabelled" and n == 7 else "cat") for n in range(10)]
    table = write_csv(fill(src, range(10)) / "t.csv", [("file", "label"), *rows])
    if fault == "missing":
        (src / "7.jpg").unlink()
    elif fault == "damaged":
        put(src / "7.jpg", "<html>")
    elif fault == "other settings":
        shardwright.convert(table, out, resize="8x8")
    statuses = [
        cli("convert", table, out, *flags).status
        for flags in (["--dry-run"], ["--dry-run", "--json"], [])
    ]
    assert statuses == [{"none": 0, "other settings": 2}.get(fault, 1)] * 3


def test_splits_inside_classes(src, out):
    for number, name in enumerate(["cat/train", "cat/val", "dog/train", "dog/valid"]):
        fill(src / name, [number])
    shardwright.convert(src, out)
    assert splits(out) == {0: "train", 1: "val", 2: "train", 3: "val"}
    assert {one[0]: one[3] for one in records(out)} == {0: 0, 1: 0, 2: 1, 3: 1}


@pytest.fixture
def case(data, monkeypatch):
    def enter(name):
        monkeypatch.chdir(data / "cases" / name)

    return enter


@pytest.mark.parametrize(
    ("name", "arguments", "split_sizes", "labels"),
    [
        ("mask-0-255", "data --labels names.txt", [2], ["background", "lesion"]),
        ("jpeg-masks", "grey", [3], ["background", "foreground"]),
        ("jpeg-masks", "rgb", [3], ["background", "foreground"]),
        ("labelme-labels", "data --labels labels.txt", [2], ["_background_", "fox"]),
        (
            "repeated-class-name",
            "m.csv --labels names.txt",
            [3],
            ["crane (0)", "heron", "crane (2)"],
        ),
        ("two-mask-folders", "data --mask masks_machine", [2], []),
        ("mvtec", "data", [2, 6], ["dent", "good", "stain"]),
        ("voc-annots-folder", "data", [2], ["fox"]),
        ("kaggle-folds", "data --folds 2 --stratify", [3, 4, 4], ["healthy", "rust"]),
        ("kaggle-folds", "data/train.csv", [8], ["healthy", "rust"]),
        ("zip-deflate64", "photos.zip", [4], ["cat", "dog"]),
        ("zip-legacy-names", "mac.zip", [4], ["狗", "猫"]),
    ],
)
def test_reported_cases(case, cli, out, name, arguments, split_sizes, labels):
    case(name)
    source, *flags = arguments.split()
    done = json.loads(cli("convert", source, out, "--json", *flags).out)
    assert ([*done["splits"].values()], done["label_names"]) == (split_sizes, labels)
    assert shardwright.validate(out, against_sources=True).ok
    if done["layout"] == "masks":
        assert values_in(out) == {0, 1}
    if name == "mvtec":
        found = zip(examples(shards(out)), stored_masks(out), strict=True)
        assert all(mask.any() == (one["label"] != [1]) for one, mask in found)


@pytest.mark.parametrize(
    ("name", "arguments", "advice", "count"),
    [
        ("masks-same-stem", "data", "--layout masks", 6),
        ("two-mask-folders", "data", "--mask masks_machine", 2),
        ("headerless-boxes", "old.csv --recipe detection", "--columns", 2),
        ("bbox-cell", "train.csv --box-format xywh", "--no-label", 2),
        ("parquet-two-labels", "data", "--label fine_label,", 6),
        ("zip-legacy-names", "windows.zip", "--text-encoding gbk", 4),
    ],
)
def test_the_advice_for_reported_cases(case, follow, out, name, arguments, advice, count):
    case(name)
    source, *flags = arguments.split()
    follow(source, advice, *flags)
    found = examples(shards(out))
    assert len(found) == count
    if "box" in name:
        assert sorted(box[1:] for box in stored_boxes(out, (20, 10))) == [
            (2, 1, 10, 5),
            (4, 2, 14, 7),
        ]
    assert name != "parquet-two-labels" or {"fine_label", "coarse_label"} <= found[0].keys()
    assert name != "zip-legacy-names" or shardwright.open(out).labels == ["狗", "猫"]
    assert "mask" not in name or all(mask.any() for mask in stored_masks(out))


@pytest.mark.parametrize("recipe", ["segmentation", "instances"])
def test_labelme_s_list_counts_from_its_background(src, out, tmp_path, recipe):
    corners = {"fox": [[2, 2], [9, 2], [9, 9]], "__ignore__": [[20, 20], [29, 20], [29, 29]]}
    shapes = [{"label": name, "points": points} for name, points in corners.items()]
    put(fill(src, [0]) / "0.json", json.dumps({"shapes": shapes, "imagePath": "0.jpg"}))
    names = put(tmp_path / "labels.txt", "__ignore__\n_background_\nfox")
    shardwright.convert(src, out, recipe, labels=names)
    assert meta(out)["vocabulary"] == {"_background_": 0, "fox": 1}
    if recipe == "segmentation":
        assert values_in(out) == {0, 1, 255}
    else:
        assert examples(shards(out))[0]["image/object/class/label"] == [1]


def test_recognition_is_a_bounded_look_on_a_bucket(src, bucket, proxy):
    from shardwright.recipe import loading
    from shardwright.sources.recognition import suitable_recipe
    from shardwright.sources.table import Source

    for number in range(60):
        put(src / f"img/{number}.jpg", encoded(photo(number)))
        put(src / f"drawn/{number}.png", encoded(disc(), "PNG"))
    source, asked = Source(bucket.upload(src, "in")), []
    proxy.fault = lambda method, path: asked.append(path)
    assert suitable_recipe(source, loading.load("default")[0], was_named=False) == "segmentation"
    assert len(asked) < 40


@pytest.mark.parametrize(("advice", "stored"), [("float", [0.5, 1.5]), ("index", [0, 1])])
def test_decimals_are_not_taken_for_classes(src, out, follow, advice, stored):
    table = put(fill(src, range(2)) / "t.csv", "file,label\n0.jpg,0.5\n1.jpg,1.5")
    follow(table, f"--label-encoding {advice}")
    assert sorted(one["label"][0] for one in examples(shards(out))) == stored


def test_thin_classes_are_no_soft_edges(src, out):
    values = np.zeros((64, 64), np.uint8)
    values[4:20, 4:20], values[30:32], values[50:52] = 255, 64, 128
    shardwright.convert(with_masks(src, Image.fromarray(values)), out)
    assert (stored_masks(out)[0] == values).all()


@pytest.mark.parametrize("colour", ["white", "black"])
def test_a_mask_in_the_alpha_band(src, out, colour):
    (mask := Image.new("RGB", disc().size, colour)).putalpha(disc())
    shardwright.convert(with_masks(src, mask), out)
    assert (stored_masks(out)[0] == np.asarray(disc(1))).all()


def test_drawings_beside_photos_may_be_a_class(src, out, follow):
    for number in range(2):
        put(src / f"photo/{number}.jpg", encoded(photo(number)))
        put(src / f"sketch/{number}.png", encoded(disc(), "PNG"))
    follow(src, "--layout folders")
    assert shardwright.open(out).labels == ["photo", "sketch"]


@pytest.mark.parametrize(
    ("image", "mask", "other"),
    [
        ("images/2{}_training.tif", "1st_manual/2{}_manual1.gif", "mask/2{}_training_mask.gif"),
        ("imagesTr/case_{}_0000.png", "labelsTr/case_{}.png", ""),
        ("Image_0{}L.jpg", "Image_0{}L_1stHO.png", "Image_0{}L_2ndHO.png"),
        ("{}_HC.png", "{}_HC_Annotation.png", ""),
        ("images/img{}.jpg", "masks/mask{}.png", ""),
        ("rgb/{}.png", "labels/{}.png", ""),
    ],
)
def test_the_names_that_public_sets_give_their_masks(src, out, follow, image, mask, other):
    for number in range(3):
        for name, picture in ((image, photo(number)), (mask, disc()), (other, disc().rotate(180))):
            if name:
                picture.save(put(src / name.format(number), ""))
    follow(src, "--mask 1st") if other else shardwright.convert(src, out)
    assert [one.tolist() for one in stored_masks(out)] == [np.asarray(disc(1)).tolist()] * 3


def test_masks_in_class_folders_keep_both(src, out, follow):
    for number, name in enumerate(["benign", "malignant"]):
        put(src / name / "a.png", encoded(photo(number), "PNG"))
        put(src / name / "a_mask.png", encoded(disc(), "PNG"))
    follow(src, "--recipe labelled-masks")
    assert shardwright.open(out).labels == ["benign", "malignant"] and values_in(out) == {0, 1}


def test_a_list_that_labels_bare_images_is_not_passed_over(src, out, cli):
    fill(src / "train/cat", [0]), fill(src / "train/dog", [1]), fill(src / "val/images", [2, 3])
    listed = put(src / "val/val_annotations.txt", "2.jpg\tcat\n3.jpg\tdog")
    refused = cli("convert", src, out)
    assert refused.status == 2 and "Give that file as the source" in refused.err
    shardwright.convert(listed, out, columns="path,label")
    assert {one[0]: one[3] for one in records(out)} == {2: 0, 3: 1}


def test_a_folder_of_masks_may_be_called_mask(src, out, follow):
    put(src / "images/a.jpg", encoded(photo(0)))
    for name, value in (("mask", 1), ("old_masks", 2)):
        put(src / name / "a.png", encoded(disc(value), "PNG"))
    follow(src, "--mask mask")
    assert values_in(out) == {0, 1}


def test_one_missing_image_leaves_voc_s_ids_and_lists(src, out):
    for number, split in enumerate(["train", "val", "val"]):
        put(src / f"Annotations/{number}.xml", BOX.format("cat"))
        put(src / f"SegmentationClass/{number}.png", encoded(disc(1), "PNG"))
        put(src / f"ImageSets/Main/{split}.txt", "0" if split == "train" else "1\n2")
    fill(src / "JPEGImages", [0, 1])
    assert shardwright.convert(src, out, max_rejected=1).splits == {"train": 1, "val": 1}
    assert [(line["id"], line["reason"]) for line in notes(out)] == [("2", "missing_file")]


def test_boxes_of_larger_images_stop_the_job(src, out, follow):
    rows = "".join(f"\n0.jpg,a,{left},8,60,60" for left in range(20))
    follow(put(fill(src, [0]) / "t.csv", f"file,label,xmin,ymin,xmax,ymax{rows}"), "--clip-boxes")
    assert stored_boxes(out) == [("a", left, 8, 32, 32) for left in range(20)]
