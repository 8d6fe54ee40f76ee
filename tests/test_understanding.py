"""Kinds of label, folders that wrap others, and what a conversion says of its source."""

import json
import re

import numpy as np
import pytest
from helpers import encoded, examples, meta, notes, photo, put, shards
from PIL import Image

import shardwright


@pytest.fixture
def table(tmp_path):
    """Writes a manifest whose rows name 0.jpg, 1.jpg and so on."""

    def write(header, *rows, separator=","):
        lines = [f"file{separator}{header}"]
        for n, row in enumerate(rows):
            put(tmp_path / f"in/{n}.jpg", encoded(photo(n)))
            lines.append(f"{n}.jpg{separator}{row}")
        return put(tmp_path / "in/t.csv", "\n".join(lines))

    return write


def converted(source, out, key="label", **options):
    shardwright.convert(source, out, no_shuffle=True, **options)
    assert shardwright.validate(out, against_sources=True).ok
    stored = [one.get(key) for one in examples(shards(out))]
    shardwright.convert(out, again := out.with_suffix(".again"), no_shuffle=True)
    assert [one.get(key) for one in examples(shards(again))] == stored
    return stored


def test_a_column_for_each_class(table, out):
    source = table("Wild Fox,cat", "0,1", "1.0,0")
    assert converted(source, out, label="wild fox,cat") == [[1], [0]]
    dataset = shardwright.open(out)
    assert dataset.labels == ["Wild Fox", "cat"] and next(dataset.records())["label"].shape == ()


def test_rows_with_several_classes_or_none(table, out):
    assert converted(table("a,b", "1,1", "-1,-1", "-1,TRUE").parent, out) == [[0, 1], [], [1]]
    with pytest.raises(shardwright.UsageError, match="absent or uncertain"):
        shardwright.convert(table("a,b", "1,0", "-1,1"), out, label="a,b")


def test_a_vocabulary_for_each_column(table, out):
    source = table("kind,colour,age", "dog,red,old", "cat,blue,", "cat,red,young")
    assert converted(source, out, "colour", label="kind,colour", keep="age:label") == [
        [1],
        [0],
        [1],
    ]
    dataset = shardwright.open(out)
    assert dataset.labels == ["cat", "dog"] and dataset.vocabularies["colour"] == ["blue", "red"]
    assert [record["age"] for record in dataset.records()] == [0, -1, 1]
    assert shardwright.validate(out).splits["train"].categories["colour"] == {"blue": 1, "red": 2}


def test_regression_targets(table, out):
    source = table("age;split", "1,250;train", "-3;train", "old;train", ";test", separator=";")
    options = {"label": "age", "label_encoding": "float", "max_rejected": 1}
    assert converted(source, out, **options) == [None, [1.25], [-3]]
    assert notes(out)[0]["reason"] == "bad_cell" and not meta(out)["splits"]["test"]["labelled"]
    ((_, targets),) = shardwright.open(out).tf("train", pairs=True, batch=2).as_numpy_iterator()
    assert targets.tolist() == [1.25, -3]


@pytest.mark.parametrize(("header", "cells"), [("x,y", "1,2.5"), ("x", '"[1, 2.5]"')])
def test_several_targets(table, out, header, cells):
    assert converted(table(header, cells), out, label=header, label_encoding="float") == [[1, 2.5]]


@pytest.mark.parametrize("cell", ['"[""a"", ""b,c""]"', "\"['a', 'b,c']\"", "\"['a' 'b,c']\""])
def test_list_cells(table, out, cell):
    source = table("labels,sizes,tags", f"{cell},[1 2],{cell}", "[],[],x")
    assert converted(source, out, keep="sizes:int,tags:list") == [[0, 1], []]
    full, empty = examples(shards(out))
    assert (full["sizes"], full["tags"], empty["sizes"]) == ([1, 2], [b"a", b"b,c"], [])
    assert shardwright.open(out).labels == ["a", "b,c"]


def test_no_label(table, out):
    assert converted(table("label", "cat"), out, no_label=True) == [None]


def test_a_header_without_its_first_name(table, out):
    source = table("x", "", "")
    put(source, "2\nBald Male Young \n0.jpg  1 -1  1\n1.jpg -1  1  1\n")
    assert converted(source, out, label="Male") == [[-1], [1]]


def test_a_kaggle_folder(tmp_path, out):
    for name in ("train_images/a", "train_images/b", "train_images/spare", "test_images/a"):
        put(tmp_path / f"in/{name}.jpg", encoded(photo(len(name))))
    put(tmp_path / "in/train.csv", "id,label\na,cat\nb,dog")
    put(tmp_path / "in/test.csv", "id\na")
    put(tmp_path / "in/sample_submission.csv", "id,label\na,cat")
    summary = shardwright.convert(tmp_path / "in", out)
    assert summary.splits == {"train": 2, "test": 1} and summary.label_names == ["cat", "dog"]
    (held_out,) = examples(out.glob("test-*"))
    assert held_out["image"] == [(tmp_path / "in/test_images/a.jpg").read_bytes()]
    assert all(word in " ".join(summary.warnings) for word in ("spare.jpg", "sample_submission"))


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("x/y/cat x/y/dog", {"train": ["cat", "dog"]}),
        ("x/train/cat x/train/dog x/test/test", {"train": ["cat", "dog"], "test": []}),
        (
            "train/images/cat train/images/dog val/cat/a val/cat/b",
            {"train": ["cat", "dog"], "val": ["cat"]},
        ),
        ("training_set/cat test_set/cat", {"train": ["cat"], "test": ["cat"]}),
        ("cat/2020 dog/2021", {"train": ["cat", "dog"]}),
        ("face face_mask", {"train": ["face", "face_mask"]}),
        ("cat/2020", {"train": ["cat"]}),
        ("bullet_train test_tube", {"train": ["bullet_train", "test_tube"]}),
    ],
)
def test_which_folder_is_a_class(tmp_path, out, folders, expected):
    for name in folders.split():
        put(tmp_path / "in" / name / "a.jpg", encoded(photo(0)))
    shardwright.convert(tmp_path / "in", out)
    assert {name: [*split["labels"]] for name, split in meta(out)["splits"].items()} == expected


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        ("images/a.jpg masks/a.png test/images/b.jpg test/masks/b.png", {"train": 1, "test": 1}),
        ("images/a.jpg annotations/a.xml val/b.jpg val/b.xml", {"train": 1, "val": 1}),
        (
            "images/a.jpg images/b.jpg masks/a.png masks/b.png s/train.txt s/val.txt",
            {"train": 1, "val": 1},
        ),
        ("a.jpg b.jpg a.xml b.xml train.txt val.txt", {"train": 1, "val": 1}),
        ("images/cat/a.jpg images/dog/b.jpg meta/train.txt meta/val.txt", {"train": 1, "val": 1}),
        ("images_part_1/a.jpg images_part_2/b.jpg t.csv", {"train": 2}),
    ],
)
def test_no_split_is_lost(tmp_path, out, names, splits):
    contents = {
        "jpg": encoded(photo(0)), "png": encoded(Image.new("L", (64, 48), 1), "PNG"),
        "xml": "<annotation></annotation>", "csv": "image_id,label\na,x\nb,y",
    }  # fmt: skip
    for name in names.split():
        put(
            tmp_path / "in" / name, contents.get(name[-3:], "a 1\n" if "train" in name else "b.jpg")
        )
    assert shardwright.convert(tmp_path / "in", out).splits == splits
    assert shardwright.validate(out, against_sources=True).ok


def test_several_labels_survive_extraction(table, out, cli, tmp_path):
    stored = converted(table("a,b", "1,1", "0,0", "0,1"), out, label="a,b")
    cli("extract", out, tmp_path / "x")
    assert converted(tmp_path / "x", tmp_path / "y", overwrite=True) == stored


def test_splits_that_begin_alike(table, out):
    shardwright.convert(table("split", "val", "val_hard", "val_hard"), out)
    assert shardwright.open(f"{out}/*.tfrecord").splits == {"val": 1, "val_hard": 2}


def test_the_summary_and_its_json(table, out, cli):
    source = table("label,subset,note", "cat,train,x", "cat,val,y", "dog,train,z")
    said = cli("convert", source, out)
    assert (
        "2 labels: cat, dog" in said.out
        and "layout manifest; splits from the column 'subset'" in said.out
    )
    assert "not used: note" in said.err
    for flags, decoded in (([], 0), (["--fresh"], 3), (["--dry-run"], 0)):
        held = json.loads(cli("convert", source, out, "--json", *flags).out)
        assert (held["written"], held["decoded"], held["label_names"]) == (
            3,
            decoded,
            ["cat", "dog"],
        )
        assert f"warning: {held['warnings'][0]}" == said.err.splitlines()[-1]


@pytest.mark.parametrize(
    ("header", "rows", "said"),
    [
        ("label,split", ["cat,train", "0,val"], "no label with another split"),
        ("label", [f"name {n}" for n in range(10)], "10 labels for 10 rows"),
        ("label", ["cat", "cat."], "full stop"),
        ("label,split", ["a,extra", "a,ｅxtra"], "width"),
        ("a,b", ["0,1", "1,0"], "Each column of 0 and 1"),
    ],
)
def test_unlikely_labels_are_named(table, out, header, rows, said):
    source = table(header, *rows)
    assert said in " ".join(shardwright.convert(source, out).warnings)


def _png(values):
    return encoded(Image.fromarray(values), "PNG")


@pytest.mark.parametrize(
    ("name", "unlikely", "usual", "said"),
    [
        (
            "images/a.png",
            _png(np.arange(51, 195, dtype="u1").reshape(6, 6, 4)),
            _png(np.full((4, 4, 4), 255, "u1")),
            "not an alpha channel",
        ),
        ("images/a.txt", "0 .9 .5 .5 .5", "0 .2499998 .5 .5 .5", "1 of 1 boxes"),
    ],
    ids=range(2),
)
def test_unlikely_pixels_are_named_on_every_run(tmp_path, out, name, unlikely, usual, said):
    put(tmp_path / "in/images/a.png", _png(np.ones((4, 4), "u1")))
    for content in (unlikely, unlikely, usual):
        if (
            not (path := tmp_path / "in" / name).exists()
            or content is usual
            or "images/a.png" in name
        ):
            put(path, content)
        warnings = " ".join(shardwright.convert(tmp_path / "in", out).warnings)
        assert (said in warnings) == (content is unlikely)


@pytest.mark.parametrize(
    "text",
    [
        "file,label\n{0}.jpg,a",
        "file,label\n0.jpg,{0}\n0.jpg,{0}.",
        "{0},b\nx,y",
        "file,n,{0}\n0.jpg,{0},x",
    ],
)
def test_no_message_is_long(table, out, cli, text):
    source = put(table("x", ""), text.format("long cell " * 20_000))
    for flags in ([], ["--keep", "n:int"], ["--dry-run"]):
        result = cli("convert", source, out, "--overwrite", *flags)
        assert max(map(len, re.split("\n", result.out + result.err))) < 1000


def test_names_that_begin_with_other_numbers(table, out, tmp_path):
    with pytest.raises(shardwright.UsageError, match="other numbers"):
        shardwright.convert(
            table("label", "1"), out, labels=put(tmp_path / "n.txt", "1 cat\n2 dog")
        )
