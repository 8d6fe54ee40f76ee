"""Merging datasets, appending to one, and saying what differs between two."""

import json
import math
import shutil

import numpy as np
import pytest
from helpers import encoded, examples, files, meta, photo, put, shards, write_csv
from PIL import Image
from spelling import SHARES, fill, picture, records, splits

import shardwright


def classes(folder, **numbers):
    for label, own in numbers.items():
        fill(folder / label, own)
    return folder


def voc(folder, label, number):
    put(folder / f"JPEGImages/{number}.jpg", picture(number))
    box = "<xmin>2</xmin><ymin>2</ymin><xmax>16</xmax><ymax>16</ymax>"
    put(
        folder / f"Annotations/{number}.xml",
        f"<annotation><filename>{number}.jpg</filename><object><name>{label}</name>"
        f"<difficult>1</difficult><bndbox>{box}</bndbox></object></annotation>",
    )
    return folder


def boxes(folder, *rows):
    for number, *_ in rows:
        put(folder / f"{number}.jpg", picture(number))
    lines = [(f"{number}.jpg", *rest) for number, *rest in rows]
    header = ("image", "label", "xmin", "ymin", "xmax", "ymax", "site")
    return write_csv(folder / "a.csv", [header[: len(lines[0])], *lines])


@pytest.mark.parametrize("way", ["merge", "append", "append the other way"])
def test_boxes_with_other_attributes_meet(tmp_path, out, way):
    sources = [voc(tmp_path / "voc", "cat", 1), boxes(tmp_path / "csv", (2, "dog", 1, 1, 9, 9))]
    sources = sources[::-1] if "other" in way else sources
    parts = [tmp_path / "a", tmp_path / "b"] if way == "merge" else [out]
    for source, part in zip(sources, parts, strict=False):
        shardwright.convert(source, part, "detection")
    done = shardwright.convert(parts if way == "merge" else sources[1], out, append=way != "merge")
    found = {one["image/object/class/text"][0]: one for one in examples(shards(out))}
    assert [found[name]["image/object/difficult"] for name in (b"cat", b"dog")] == [[1], [0]]
    assert any("image/object/difficult = 0" in warning for warning in done.warnings)
    assert (out / "label_map.pbtxt").read_text().count("item") == 2
    assert shardwright.validate(out, against_sources=True).ok
    assert len(list(shardwright.open(out).tf())) == 2


@pytest.mark.parametrize("format", ["tfrecord", "parquet", "webdataset"])
def test_columns_sizes_and_encodings_that_only_one_has(tmp_path, out, format):
    fill(tmp_path, [1, 2])
    header = ("path", "label", "note", "age", "mass", "tags", "site")
    one = write_csv(tmp_path / "1.csv", [header, ("1.jpg", "a", "hi", 3, 1.5, '["x"]', "north")])
    kept = "note,age:int,mass:float,tags:list,site:label"
    shardwright.convert(one, tmp_path / "a", keep=kept, encoding="png", resize="16x16")
    two = write_csv(tmp_path / "2.csv", [("path", "label"), ("2.jpg", "a b")])
    shardwright.convert(two, tmp_path / "b", multi_label=" ", channels=1)
    done = shardwright.convert([tmp_path / "b", tmp_path / "a"], out, format=format)
    assert done.decoded == 0 and "note = '', age = -1, mass = nan, tags = []" in done.warnings[0]
    found = {record["id"]: record for record in shardwright.open(out).records()}
    full, bare = found[b"1.jpg"], found[b"2.jpg"]
    assert (full["note"], full["age"], full["site"], list(full["label"])) == (b"hi", 3, 0, [0])
    assert (bare["note"], bare["age"], bare["site"], list(bare["label"])) == (b"", -1, -1, [0, 1])
    assert math.isnan(bare["mass"]) and not len(bare["tags"])
    assert (full["image"].shape, bare["image"].shape) == ((16, 16, 3), (32, 32, 3))
    assert shardwright.validate(out).ok


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (
            {"encoding": "raw", "resize": "8x8"},
            "'image' is jpeg of uint8 NxNx3 in the first and raw",
        ),
        ({"label_encoding": "one-hot"}, "'label' is integers (label) in the first and 2 floats"),
        ({"keep": "path:label"}, "'path' is text or bytes in the first and integers"),
    ],
)
def test_what_cannot_merge_is_named_by_key(tmp_path, out, cli, options, said):
    source = classes(tmp_path / "src", cat=[1], dog=[2])
    shardwright.convert(source, tmp_path / "a", keep="path")
    shardwright.convert(source, tmp_path / "b", **options)
    result = cli("convert", tmp_path / "a", tmp_path / "b", out)
    assert result.status == 2 and said in result.err


@pytest.mark.parametrize("encoding", ["index", "one-hot"])
def test_renaming_leaves_no_empty_class(tmp_path, out, encoding):
    parts = {"a": {"cat": [1], "dog": [2]}, "b": {"Cat": [3], "Dog": [4], "emu": [5]}}
    for name, labels in parts.items():
        source = classes(tmp_path / "src" / name, **labels)
        shardwright.convert(source, tmp_path / name, label_encoding=encoding)
    shardwright.convert([tmp_path / "a", tmp_path / "b"], out, rename_label=["Cat=cat", "dog=Dog"])
    assert meta(out)["vocabulary"] == {"cat": 0, "Dog": 1, "emu": 2}
    assert meta(out)["splits"]["train"]["labels"] == {"cat": 2, "Dog": 2, "emu": 1}
    assert shardwright.validate(out, against_sources=True).ok


def test_masks_are_given_the_merged_numbers(tmp_path, out):
    for name, names in (("a", "background cat dog"), ("b", "background emu cat")):
        put(tmp_path / f"{name}.jpg", picture(ord(name)))
        mask = np.repeat(np.array([[0, 1, 2, 255]], np.uint8), 8, axis=1).repeat(32, axis=0)
        Image.fromarray(mask).save(tmp_path / f"{name}.png")
        source = write_csv(tmp_path / "m.csv", [("image", "mask"), (f"{name}.jpg", f"{name}.png")])
        shardwright.convert(source, tmp_path / name, "segmentation", labels=names.split())
    shardwright.convert([tmp_path / "a", tmp_path / "b"], out, no_shuffle=True)
    assert meta(out)["vocabulary"] == {"background": 0, "cat": 1, "dog": 2, "emu": 3}
    (key,) = (key for key, one in meta(out)["features"].items() if one["type"] == "mask")
    found = [record[key][0, ::8, 0].tolist() for record in shardwright.open(out).records()]
    assert found == [[0, 1, 2, 255], [0, 3, 1, 255]]
    assert shardwright.validate(out, against_sources=True).ok


@pytest.mark.parametrize("has_working_folder", [True, False])
@pytest.mark.parametrize(
    "options",
    [{}, {"format": "parquet"}, {"stratify": True, "records_per_shard": 4, "no_shuffle": True}],
    ids=str,
)
def test_rows_are_appended_to_a_dataset_whose_source_is_gone(
    tmp_path, out, cli, options, has_working_folder
):
    first = classes(tmp_path / "first", cat=range(10), dog=range(10, 20))
    shardwright.convert(first, out, split=SHARES, resize="16x16", **options)
    before = splits(out)
    shutil.rmtree(first)
    if not has_working_folder:
        shutil.rmtree(out / ".shardwright")
    second = classes(tmp_path / "second", ant=range(20, 30))
    put(second / "cat/0.jpg", picture(99))
    fill(second / "dog", range(10, 20), "again {}.jpg")
    done = json.loads(cli("convert", second, out, "--append", "--json").out)
    assert (done["written"], done["changes"]["added"], done["changes"]["changed"]) == (40, 20, 1)
    before[99] = before.pop(0)
    assert before.items() < splits(out).items() and len(splits(out)) == 30
    assert meta(out)["vocabulary"] == {"cat": 0, "dog": 1, "ant": 2}
    assert all(label == ("cat", "dog", "ant").index(name[:3]) for *_, name, label in records(out))
    report = shardwright.validate(out, against_sources=True)
    assert report.ok and report.image_sizes == {"16x16": 40}
    again = files(out)
    assert shardwright.convert(second, out, append=True).decoded == 0 and files(out) == again
    assert "Pass --append to keep them" in cli("convert", second, out).err


@pytest.mark.parametrize("has_working_folder", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {"batch": 3}, {"compression": "gzip"}, {"label_encoding": "one-hot"},
        {"tile": 16, "records_per_shard": 3}, {"duplicates": "drop"},
    ],
    ids=str,
)  # fmt: skip
def test_appending_gives_the_samples_of_one_conversion(tmp_path, out, options, has_working_folder):
    for number in range(8):
        for folder in (f"part{number // 3}", "all"):
            put(tmp_path / f"{folder}/{'abcd'[number // 2]}/{number}.jpg", encoded(photo(number)))
    for part in range(3):
        shardwright.convert(tmp_path / f"part{part}", out, append=True, **({} if part else options))
        if not has_working_folder:
            shutil.rmtree(out / ".shardwright")
    shardwright.convert(tmp_path / "all", whole := tmp_path / "whole", **options)
    assert shardwright.diff(whole, out).same and shardwright.validate(out).ok
    assert meta(out)["rows"] == meta(whole)["rows"]


def test_other_kinds_of_source_are_appended(tmp_path, out):
    fill(tmp_path, range(3))
    rows = [("file", "kind", "age"), ("0.jpg", "7", 3), ("1.jpg", "9", 4)]
    shardwright.convert(write_csv(tmp_path / "a.csv", rows), out, label="kind", keep="age:int")
    done = shardwright.convert(classes(tmp_path / "folders", cat=[3], dog=[4]), out, append=True)
    assert "age = -1" in done.warnings[0]
    shardwright.convert([{"image": picture(5), "label": "cat"}], out, append=True)
    shardwright.convert(classes(tmp_path / "more", dog=[6], emu=[7]), tmp_path / "stored")
    shardwright.convert(tmp_path / "stored", out, append=True)
    found = {number: label for number, _, _, label in records(out)}
    assert found == {0: 7, 1: 9, 3: 10, 4: 11, 5: 10, 6: 11, 7: 12}
    assert sorted(one["age"][0] for one in examples(shards(out))) == [-1] * 5 + [3, 4]
    assert shardwright.validate(out).ok


def test_an_append_never_loses_a_record(tmp_path, out, cli):
    shardwright.convert(classes(tmp_path / "a", cat=range(4), dog=[9]), out, resize="16x16")
    before, more = files(out), classes(tmp_path / "b", cat=[5], dog=[6])
    assert (
        "image.resize is '16x16' there"
        in cli("convert", more, out, "--append", "--resize", "8x8").err
    )
    broken = put(more / "cat/0.jpg", "damaged")
    result = cli("convert", more, out, "--append", "--max-rejected", "5")
    assert result.status == 1 and "1 in cat/" in result.err and files(out) == before
    broken.unlink()
    (shard,) = shards(out)
    shard.write_bytes(before[shard.name][:-9])
    assert "damaged dataset" in cli("convert", more, out, "--append").err
    shard.write_bytes(before[shard.name])
    cli("convert", more, out, "--append", "--exclude", put(tmp_path / "bad.txt", "cat/1.jpg"))
    assert splits(out).keys() == {0, 2, 3, 5, 6, 9}


def test_an_appended_copy_follows_its_picture_or_stays_out(tmp_path, out):
    for split, numbers in (("train", range(4)), ("val", range(4, 8))):
        fill(tmp_path / f"a/{split}/cat", numbers)
    shardwright.convert(tmp_path / "a", out)
    fill(tmp_path / "b/train/cat", [4, 10], "new{}.jpg"), fill(tmp_path / "b/val/cat", [11])
    assert shardwright.convert(tmp_path / "b", out, append=True).reasons == {
        "filtered": {"leak": 1}
    }
    done = shardwright.convert(classes(tmp_path / "c", cat=[5], dog=[12]), out, append=True)
    assert done.splits == {"train": 6, "val": 6} and splits(out)[5] == "val"


def test_diff_says_which_box_or_cell_changed(tmp_path, cli):
    old = [
        (1, "cat", 0, 0, 8, 8, "x"),
        (1, "dog", 16, 16, 32, 32, "x"),
        (2, "cat", 0, 0, 8, 8, "x"),
    ]
    new = [
        (1, "emu", 0, 0, 8, 8, "x"),
        (1, "dog", 16, 16, 32, 28, "x"),
        (2, "cat", 0, 0, 8, 8, "y"),
    ]
    old, new = [*old, (3, "cat", 0, 0, 8, 8, "x")], [*new, (3, "dog", 24, 24, 32, 32, "x")]
    shardwright.convert(boxes(tmp_path / "src", *old), tmp_path / "a", "detection", keep="site")
    source = boxes(tmp_path / "src", *new)
    put(tmp_path / "src/2.jpg", picture(7))
    shardwright.convert(source, tmp_path / "b", "detection", keep="site")
    assert shardwright.diff(tmp_path / "a", tmp_path / "b").details == {
        "1.jpg": [
            "box 'cat' at (0, 0)-(0.25, 0.25) is now 'emu'",
            "box 'dog' at (0.5, 0.5)-(1, 1) moved to (0.5, 0.5)-(1, 0.875)",
        ],
        "2.jpg": ["image/encoded differs", "site was 'x' and is 'y'"],
        "3.jpg": [
            "box 'cat' at (0, 0)-(0.25, 0.25) was removed",
            "box 'dog' at (0.75, 0.75)-(1, 1) was added",
        ],
    }
    assert (
        "2.jpg: image/encoded differs; site was 'x'"
        in cli("diff", tmp_path / "a", tmp_path / "b").out
    )


def test_an_append_does_not_replace_pictures_whose_ids_only_coincide(tmp_path, out, cli):
    for name, start in (("a", 0), ("b", 20)):
        rows = [(n, f"{start + n}.jpg", "cat") for n in range(20)]
        fill(tmp_path / name, range(start, start + 20))
        write_csv(tmp_path / name / "t.csv", [("id", "path", "label"), *rows])
    shardwright.convert(tmp_path / "a/t.csv", out, split=SHARES)
    refused = cli("convert", tmp_path / "b/t.csv", out, "--append")
    assert refused.status == 1 and "--id 'new/{id}'" in refused.err and len(splits(out)) == 20
    shardwright.convert(tmp_path / "b/t.csv", out, append=True, id="new/{id}")
    assert splits(out).keys() == set(range(40))


@pytest.mark.parametrize("options", [{"min_side": 20}, {"max_per_label": 3}], ids=str)
def test_no_filter_of_an_append_removes_a_record(tmp_path, out, options):
    shardwright.convert(fill(tmp_path / "a/cat", range(8)).parent, out)
    put(tmp_path / "b/cat/0.jpg", picture(0, side=16))
    with pytest.raises(shardwright.DataError, match="would be lost"):
        shardwright.convert(tmp_path / "b", out, append=True, **options)
    assert len(splits(out)) == 8


@pytest.mark.parametrize("is_dataset", [False, True])
def test_an_appended_source_keeps_the_splits_that_it_names(tmp_path, out, is_dataset):
    shardwright.convert(fill(tmp_path / "a/cat", range(10)).parent, out, split=SHARES)
    before, source = splits(out), tmp_path / "b"
    fill(source / "test/cat", range(10, 20))
    if is_dataset:
        shardwright.convert(source, source := tmp_path / "made")
    shardwright.convert(source, out, append=True)
    assert splits(out) == before | dict.fromkeys(range(10, 20), "test")
    done = shardwright.convert(fill(tmp_path / "c/cat", [30]).parent, out, append=True)
    assert "appended_to_train" in done.warning_codes and splits(out)[30] == "train"


def test_the_renames_of_appends_add_up(tmp_path, out):
    for number, name in enumerate(["ant", "cat", "dog"]):
        source = fill(tmp_path / "a" / name, [number]).parent
    shardwright.convert(source, out)
    shardwright.convert(source, out, append=True, rename_label="cat=feline")
    done = shardwright.convert(source, out, append=True, rename_label="dog=ant")
    assert meta(out)["vocabulary"] == {"ant": 0, "feline": 1} and not done.changes.renumbered
    assert {one[0]: one[3] for one in records(out)} == {0: 0, 1: 1, 2: 0}


def test_an_append_brings_a_new_category(tmp_path, out):
    for number, site in enumerate(["north", "east"]):
        table = [("path", "label", "site"), (f"{number}.jpg", "cat", site)]
        source = write_csv(fill(tmp_path, [number]) / "t.csv", table)
        shardwright.convert(source, out, append=True, keep=None if number else "site:label")
    assert shardwright.open(out).vocabularies["site"] == ["north", "east"]


def test_a_dataset_made_from_one_of_masks_is_updated(tmp_path, out):
    for number in range(2):
        fill(tmp_path / "in/images", [number])
        put(tmp_path / f"in/masks/{number}.png", encoded(Image.new("L", (32, 32), 1), "PNG"))
        shardwright.convert(tmp_path / "in", tmp_path / "made", labels=["none", "cat"])
        assert shardwright.convert(tmp_path / "made", out).written == number + 1
    assert shardwright.validate(out).ok
    with pytest.raises(shardwright.UsageError, match="then convert that dataset"):
        shardwright.convert(
            tmp_path / "in", tmp_path / "x", labels=["none", "cat"], rename_label="cat=none"
        )
