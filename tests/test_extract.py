"""What `extract` writes is judged by other people's readers, and by converting it again."""

import csv
import io
import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from helpers import encoded, examples, files, photo, put, rewrite, shards, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import shardwright
from shardwright.imaging import tracing
from shardwright.sources.folders.imagefolder_writer import ImageFolderWriter

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CLASSES = {1: "cat", 3: "no", 7: "train", 8: "a: <b> & é"}
POINTS = ["nose", "left_eye", "right_eye"]


def make_coco(folder, seed, *, crowds=True, poses=False, count=6):
    """Two splits of seeded objects, among them rings, objects in two parts, and crowds."""
    random, numbers = np.random.default_rng(seed), iter(range(1, 10_000))
    for split in ("train", "val"):
        images, objects = [], []
        for at in range(count):
            image_id, (width, height) = next(numbers), random.integers(40, 90, 2).tolist()
            name = f"{image_id:06d}.jpg"
            put(folder / split / name, encoded(photo(seed * 10_000 + image_id, (width, height))))
            images.append({"id": image_id, "file_name": name, "width": width, "height": height})
            for index in range(at % 4):
                is_crowd = crowds and index == 2
                shapes = [(random.random((4, 2)) * (width, height)).round(2).ravel().tolist()]
                shapes += [[1, 1, 9, 1, 9, 9, 1, 9]] * (index == 1)
                mask = coco_mask.decode(coco_mask.frPyObjects(shapes, height, width)).any(2)
                mask[10:20, 10:20], mask[13:16, 13:16] = True, False
                runs = coco_mask.encode(np.asfortranarray(mask, np.uint8))
                x, y, wide, high = coco_mask.toBbox(runs).tolist()
                found = {
                    "id": next(numbers), "image_id": image_id, "iscrowd": int(is_crowd),
                    "category_id": int(random.choice([*CLASSES])), "area": int(mask.sum()),
                    "bbox": [x + 0.25, y + 0.1, wide - 0.37, high - 0.5],
                }  # fmt: skip
                if poses:
                    found["keypoints"] = [x + 1.5, y + 2, 2, 0, 0, 0, x + 3, y + 4.25, 1]
                    found["num_keypoints"] = 2
                else:
                    found["segmentation"] = runs | {"counts": runs["counts"].decode()}
                objects.append(found)
        more = {"keypoints": POINTS} if poses else {}
        categories = [{"id": number, "name": name, **more} for number, name in CLASSES.items()]
        content = {"info": {}, "images": images, "annotations": objects, "categories": categories}
        put(folder / f"annotations/instances_{split}.json", json.dumps(content))
    return folder


def records(dataset, but=()):
    """Each split's records as TensorFlow reads them, in an order that depends on nothing else."""
    found = {}
    for shard in shards(dataset):
        own = ({k: v for k, v in one.items() if not k.endswith(but)} for one in examples([shard]))
        found.setdefault(shard.name.rsplit("-", 3)[0], []).extend(
            sorted(one.items()) for one in own
        )
    return {split: sorted(own) for split, own in found.items()}


def load_dataset(*arguments, cache, **options):
    import datasets

    return datasets.load_dataset(*map(str, arguments), cache_dir=str(cache), **options)


def average_precision(truth, found, kind):
    results = [
        {key: one[key] for key in ("image_id", "category_id", kind.replace("segm", "segmentation"))}
        | {"score": 1}
        for one in found.anns.values()
        if not one["iscrowd"]
    ]
    scoring = COCOeval(truth, truth.loadRes(results), kind)
    scoring.params.kpt_oks_sigmas = np.full(3, 0.01)
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    return scoring.stats[0]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    source = make_coco(folder / "source", 1)
    shardwright.convert(source, folder / "instances", "instances")
    shardwright.convert(source, folder / "boxes", "detection")
    shardwright.convert(make_coco(folder / "posed", 2, poses=True), folder / "poses", "instances")
    return folder


@settings(max_examples=300)
@given(arrays(bool, st.tuples(st.integers(1, 12), st.integers(1, 12))), st.integers(1, 60))
def test_pycocotools_draws_the_same_mask_from_its_runs_and_its_polygon(small, scale):
    mask = np.kron(small, np.ones((scale, scale), bool))
    expected = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    assert tracing.coco_counts(mask) == expected["counts"].decode()
    if mask.any():
        outline = tracing.polygon(mask).ravel().tolist()
        assert coco_mask.frPyObjects([outline], *mask.shape)[0]["counts"] == expected["counts"]


def test_coco_scores_perfectly_against_its_source(made, out):
    done = shardwright.extract(made / "instances", out, layout="coco")
    assert (done.splits, done.warnings) == ({"train": 6, "val": 6}, [])
    for split in ("train", "val"):
        truth, found = (
            COCO(f / f"annotations/instances_{split}.json") for f in (made / "source", out)
        )
        assert [average_precision(truth, found, kind) for kind in ("bbox", "segm")] == [1, 1]
        assert truth.cats == found.cats
        for number, image in truth.imgs.items():
            assert image.items() <= found.imgs[number].items()
            name = f"{split}/{image['file_name']}"
            assert (out / "images" / name).read_bytes() == (made / "source" / name).read_bytes()
            for one, other in zip(truth.imgToAnns[number], found.imgToAnns[number], strict=True):
                assert (truth.annToMask(one) == found.annToMask(other)).all()
                assert (one["iscrowd"], one["area"]) == (other["iscrowd"], other["area"])
                assert one["bbox"] == pytest.approx(other["bbox"], abs=1e-9)


def test_coco_keeps_keypoints(made, out):
    shardwright.extract(made / "poses", out, layout="coco")
    truth, found = (COCO(f / "annotations/instances_val.json") for f in (made / "posed", out))
    assert average_precision(truth, found, "keypoints") == 1
    assert found.cats[1]["keypoints"] == POINTS


def detections(dataset):
    """By the stem of each image, its objects' classes, corners and masks."""
    return {
        path.rpartition("/")[2][:-4]: (
            [dataset.classes[number] for number in found.class_id],
            found.xyxy,
            found.mask,
        )
        for path, _, found in dataset
    }


@pytest.mark.parametrize(
    ("layout", "name"),
    [("coco", "instances"), ("yolo", "boxes"), ("yolo", "instances"), ("voc", "boxes")],
)
def test_supervision_finds_the_sources_objects(layout, name, made, out):
    from supervision import DetectionDataset

    shardwright.extract(made / name, out, layout=layout, split="val")
    paths = {
        "coco": ("images/val", "annotations/instances_val.json"),
        "yolo": ("images/val", "labels/val", "data.yaml"),
        "voc": ("JPEGImages", "Annotations"),
    }[layout]
    load = getattr(DetectionDataset, f"from_{layout.replace('voc', 'pascal_voc')}")
    found = detections(load(*(str(out / path) for path in paths), force_masks=name == "instances"))
    truth = COCO(made / "source/annotations/instances_val.json")
    assert len(found) == len(truth.imgs)
    for number, image in truth.imgs.items():
        wanted = [one for one in truth.imgToAnns[number] if layout != "yolo" or not one["iscrowd"]]
        labels, corners, masks = found[image["file_name"][:-4]]
        assert labels == [CLASSES[one["category_id"]] for one in wanted]
        for at, one in enumerate(wanted):
            x, y, width, height = one["bbox"]
            # It counts VOC's pixels from 1, and the box of a polygon is that of its pixels.
            slack = 1.001 if (layout, name) in (("voc", "boxes"), ("yolo", "instances")) else 0.001
            assert corners[at] == pytest.approx([x, y, x + width, y + height], abs=slack)
            if name == "instances":  # OpenCV fills a polygon's edge too.
                mask = truth.annToMask(one) > 0
                assert (masks[at] >= mask).all() and (layout == "yolo" or (masks[at] == mask).all())
                assert masks[at].sum() < mask.sum() + 4 * (width + height)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("layout", "recipe", "poses", "lost"),
    [
        ("coco", "instances", False, ()),
        ("coco", "instances", True, ()),
        ("yolo", "detection", False, ("is_crowd", "area", "source_id")),
        ("yolo", "instances", True, ("is_crowd", "area", "source_id")),
        ("yolo", "instances", False, ("is_crowd", "area", "source_id", "min", "max")),
        (
            "voc",
            "detection",
            False,
            ("is_crowd", "area", "source_id", "difficult", "truncated", "view"),
        ),
        ("manifest", "detection", False, ()),
        ("imagefolder", "detection", False, ()),
    ],
)
def test_converting_the_result_gives_the_same_records(layout, recipe, poses, lost, seed, tmp_path):
    source = make_coco(tmp_path / "source", seed, crowds=not lost, poses=poses, count=5)
    shardwright.convert(source, tmp_path / "one", recipe, resize=(None, "long:37", "pad:50")[seed])
    shardwright.extract(tmp_path / "one", back := tmp_path / "back", layout=layout)
    options = {} if layout == "coco" else {"labels": back / "labels.json"}
    options |= {"box_format": "xywh"} if layout == "imagefolder" else {}
    shardwright.convert(back, tmp_path / "two", recipe, **options)
    one, two = (records(tmp_path / name, ("filename", *lost)) for name in ("one", "two"))
    assert one == two and sum(map(len, one.values())) == 10


@pytest.mark.parametrize("layout", ["coco", "voc", "manifest"])
def test_vocs_attributes_and_unusual_splits_survive(layout, tmp_path, out):
    for number in range(6):
        put(tmp_path / f"voc/JPEGImages/p{number}.jpg", encoded(photo(number)))
        box = "<bndbox><xmin>3</xmin><ymin>4</ymin><xmax>30</xmax><ymax>41</ymax></bndbox>"
        more = f"<pose>Left</pose><difficult>{number % 2}</difficult><truncated>1</truncated>"
        text = f"<annotation><object><name>cat</name>{more}{box}</object></annotation>"
        put(tmp_path / f"voc/Annotations/p{number}.xml", text)
    split = "train=0.5,val=0.5" if layout == "voc" else "fit=0.5,val_hard=0.5"
    assert len(shardwright.convert(tmp_path / "voc", out, split=split, stratify=True).splits) == 2
    back = tmp_path / "back"
    assert not shardwright.extract(out, back, layout=layout).warnings
    assert layout != "voc" or "<xmin>3</xmin>" in (back / "Annotations/p0.xml").read_text()
    shardwright.convert(back, tmp_path / "again")
    assert records(out, "filename") == records(tmp_path / "again", "filename")


def test_yolo_keeps_folds_and_says_that_trainers_know_none(made, tmp_path, out):
    shardwright.convert(made / "source", out, folds=2)
    done = shardwright.extract(out, tmp_path / "back", layout="yolo")
    assert "splits_unusual" in done.warning_codes
    assert shardwright.convert(tmp_path / "back", tmp_path / "again").splits == done.splits


def test_crowds_are_never_ordinary_boxes(made, tmp_path, cli):
    yolo = cli("extract", made / "boxes", tmp_path / "yolo", "--layout", "yolo", "--json")
    assert yolo.err.index("2 crowd region(s) are left out") < yolo.err.index("Extracting")
    assert json.loads(yolo.out)["warning_codes"] == ["crowd_left_out", "labels_renumbered"]
    listed = list(csv.DictReader(io.StringIO((tmp_path / "yolo/adjusted.csv").read_text())))
    assert [(row["split"], row["reason"]) for row in listed] == [
        ("train", "crowd_left_out"),
        ("val", "crowd_left_out"),
    ]
    assert sum(len(p.read_text().splitlines()) for p in tmp_path.glob("yolo/labels/*/*")) == 12
    names = yaml.safe_load((tmp_path / "yolo/data.yaml").read_text())["names"]
    assert names == dict(enumerate(CLASSES.values()))

    voc = shardwright.extract(made / "boxes", tmp_path / "voc", layout="voc")
    trees = map(ElementTree.parse, tmp_path.glob("voc/Annotations/*"))
    flags = [node.text for tree in trees for node in tree.iter("difficult")]
    assert (voc.warning_codes, len(flags), flags.count("1")) == (["crowd_as_difficult"], 14, 2)

    with pytest.warns(UserWarning, match="objects' masks .* --layout coco keeps them"):
        shardwright.extract(made / "instances", tmp_path / "plain")
    rows = csv.DictReader(io.StringIO((tmp_path / "plain/manifest.csv").read_text()))
    assert [row["is_crowd"] for row in rows].count("1") == 2


def test_a_tables_crowd_flag_is_kept(tmp_path, out):
    put(tmp_path / "a.jpg", encoded(photo(0)))
    header = ("image", "label", "xmin", "ymin", "xmax", "ymax", "group", "iscrowd")
    rows = [("a.jpg", "cat", 1, 2, 30, 20, "north", flag) for flag in ("0", "True", "")]
    shardwright.convert(write_csv(tmp_path / "boxes.csv", [header, *rows]), out)
    (record,) = examples(shards(out))
    assert record["image/object/is_crowd"] == [0, 1, 0] and "image/object/group" not in record


def test_a_layout_that_cannot_hold_the_dataset_is_refused(pets, out, tmp_path, cli):
    shardwright.convert(pets, out)
    put(tmp_path / "scans/a/0.png", encoded(photo(0), "PNG"))
    shardwright.convert(tmp_path / "scans", arrays := tmp_path / "arrays", "arrays")
    for dataset, layout, message in (
        (out, "yolo", "is for boxes, and this dataset has none. These can hold it: --layout man"),
        (out, "coco", "is for boxes or captions"),
        (out, "yolov8", "Did you mean 'yolo'"),
        (arrays, "imagefolder", "holds arrays. These can hold it: --layout manifest."),
    ):
        result = cli("extract", dataset, tmp_path / "back", "--layout", layout)
        assert result.status == 2 and message in result.err and not (tmp_path / "back").exists()


def test_class_folders(pets, out, tmp_path):
    shardwright.convert(pets, out, split="train=0.5,val=0.5", stratify=True)
    back = tmp_path / "back"
    assert not shardwright.extract(out, back, layout="imagefolder").warnings
    for loaded in (
        load_dataset(back, cache=tmp_path / "cache"),
        load_dataset("imagefolder", data_dir=str(back), cache=tmp_path / "cache"),
    ):
        assert [sorted(split["label"]) for split in loaded.values()] == [[0, 0, 1, 1, 2, 2]] * 2
        assert loaded["train"].features["label"].names == ["cat", "dog", "emu"]
    shardwright.convert(back, tmp_path / "again")
    assert records(out, "id") == records(tmp_path / "again", "id")


def test_a_class_that_is_named_like_a_split_stays_in_its_own(tmp_path, out):
    labels = ["train", "test tube", "__a/b", "Cat", "cat"]
    rows = [
        (f"{n}.jpg", labels[n % 5] if n < 10 else "", ("train", "val", "test")[n // 5])
        for n in range(12)
    ]
    for number in range(12):
        put(tmp_path / f"{number}.jpg", encoded(photo(number)))
    shardwright.convert(write_csv(tmp_path / "m.csv", [("path", "label", "split"), *rows]), out)
    done = shardwright.extract(out, back := tmp_path / "back", layout="imagefolder")
    assert "class_folders_renamed" in done.warning_codes
    loaded = load_dataset("imagefolder", data_dir=str(back), cache=tmp_path / "cache")
    found = [(row["id"], row["label"], name[:3]) for name in loaded for row in loaded[name]]
    assert sorted(found) == sorted((path, label, split[:3]) for path, label, split in rows)
    shardwright.convert(back, tmp_path / "again")
    assert records(out) == records(tmp_path / "again")


@pytest.mark.parametrize("layout", ["imagefolder", "manifest", "coco"])
def test_captions_several_labels_and_columns(layout, tmp_path, out):
    rows = [
        {
            "path": str(put(tmp_path / f"{n}.jpg", encoded(photo(n))).name),
            "caption": [f"=photo {n}", 'a "second"\nline'],
            "labels": ["a", "b"][: n % 3] if n < 4 else None,
            "age": n,
            "split": "train" if n < 4 else "test",
        }
        for n in range(6)
    ]
    source = put(tmp_path / "m.jsonl", "\n".join(map(json.dumps, rows)))
    shardwright.convert(source, out, keep="age:int")
    done = shardwright.extract(out, back := tmp_path / "back", layout=layout)
    if layout == "coco":
        assert done.warning_codes == ["labels_left_out", "columns_left_out"]
        coco = COCO(back / "annotations/captions_test.json")
        assert sorted(one["caption"] for one in coco.anns.values())[:2] == ["=photo 4", "=photo 5"]
    if layout == "imagefolder":
        loaded = load_dataset(back, cache=tmp_path / "cache")
        found = sorted((r["age"], r["label"], r["caption"]) for s in loaded.values() for r in s)
        assert found == [(row["age"], row["labels"], row["caption"]) for row in rows]
    shardwright.convert(back, tmp_path / "again", keep=None if layout == "coco" else "age:int")
    lost = ("label", "age") if layout == "coco" else ()
    assert records(out, lost) == records(tmp_path / "again", lost)


@pytest.mark.parametrize("layout", ["imagefolder", "manifest", "voc"])
def test_class_masks(layout, tmp_path, out):
    for number in range(4):
        mask = np.random.default_rng(number).integers(0, 3, (48, 64), np.uint8)
        put(tmp_path / f"source/images/{number}.jpg", encoded(photo(number)))
        put(tmp_path / f"source/masks/{number}.png", encoded(Image.fromarray(mask), "PNG"))
    shardwright.convert(tmp_path / "source", out, split="train=0.5,val=0.5")
    shardwright.extract(out, back := tmp_path / "back", layout=layout)
    if layout == "imagefolder":
        row = load_dataset(back, cache=tmp_path / "cache")["val"][0]
        assert (row["image"].mode, np.asarray(row["mask"]).max()) == ("RGB", 2)
    shardwright.convert(back, tmp_path / "again")
    assert records(out, "filename") == records(tmp_path / "again", "filename")


@pytest.mark.parametrize("layout", ["coco", "yolo", "voc", "imagefolder", "manifest"])
def test_users_text_names_no_file_outside_and_no_two_alike(layout, tmp_path, out):
    names = [
        "../../x",
        "/etc/x",
        "x",
        "X",
        "..",
        "classes",
        "a" * 400,
        "7",
        "007",
        "c:\\x",
        "é",
        "e\u0301",
    ]
    header, rows = ("id", "image", "label", "xmin", "ymin", "xmax", "ymax", "split"), []
    for seed, name in enumerate(names):
        image = put(tmp_path / f"{seed}/{'classes' if seed % 3 else 'X'}.jpg", encoded(photo(seed)))
        rows.append(
            (name, f"{seed}/{image.name}", "../=up", 1, 2, 30, 40, ("..", "../a")[seed % 2])
        )
    shardwright.convert(write_csv(tmp_path / "m.csv", [header, *rows]), out)
    before = files(tmp_path)
    shardwright.extract(out, tmp_path / "deep/back", layout=layout)
    written = {name: data for name, data in files(tmp_path).items() if name not in before}
    assert all(name.startswith("deep/back/") for name in written)
    images = {name.casefold(): data for name, data in written.items() if name.endswith(".jpg")}
    assert len(images) == len(set(images.values())) == len(names)
    assert not any(name.endswith("/classes.txt") for name in written)


def test_anybodys_records_name_their_own_classes(made, tmp_path, out):
    put(tmp_path / "theirs/val.tfrecord", shards(made / "instances")[1].read_bytes())
    done = shardwright.extract(tmp_path / "theirs", out, layout="coco")
    truth, found = (COCO(f / "annotations/instances_val.json") for f in (made / "source", out))
    assert average_precision(truth, found, "segm") == 1 and not done.warnings
    assert sum(one["iscrowd"] for one in found.anns.values()) == 1
    assert found.cats.items() <= truth.cats.items()


def test_a_damaged_record_is_named_before_anything_is_written(made, tmp_path, out, cli):
    shard = put(tmp_path / "val.tfrecord", shards(made / "boxes")[1].read_bytes())
    rewrite(
        shard,
        lambda all_: all_[0].features.feature["image/object/area"].float_list.value.extend([1] * 5),
    )
    result = cli("extract", shard, out, "--layout", "yolo")
    assert result.status == 1 and "is damaged: image/object/area has" in result.err
    assert not out.exists()


def test_an_interrupted_folder_is_no_source_and_the_same_call_finishes_it(
    pets, out, tmp_path, cli, monkeypatch
):
    shardwright.convert(pets, out)
    shardwright.extract(out, whole := tmp_path / "whole", layout="imagefolder")
    command = ("extract", out, tmp_path / "back", "--layout", "imagefolder")
    add = ImageFolderWriter.add

    def fail(self, sample):
        if sample.number == 7:
            raise KeyboardInterrupt
        return add(self, sample)

    with monkeypatch.context() as patched:
        patched.setattr(ImageFolderWriter, "add", fail)
        assert cli(*command).status == 130
    refused = cli("convert", tmp_path / "back", tmp_path / "again")
    assert refused.status == 1 and "this folder is not complete" in refused.err
    assert cli(*command[:-1], "manifest").status == 2
    assert cli(*command).status == 0 and files(tmp_path / "back") == files(whole)
    assert cli(*command).status == 2


def test_from_a_bucket_to_a_bucket(made, bucket, tmp_path):
    dataset = shutil.copytree(made / "instances", tmp_path / "dataset")
    put(dataset / "LICENSE", "Yours to use.")
    shardwright.extract(dataset, tmp_path / "here", layout="yolo")
    shardwright.extract(bucket.upload(dataset, "d"), f"{bucket.url}/there", layout="yolo")
    assert bucket.files("there") == files(tmp_path / "here") and "LICENSE" in bucket.files("there")
