"""Each format is judged by its own readers."""

import io
import json
import random
import sys

import numpy as np
import pytest
from helpers import encoded, examples, files, make_pets, meta, photo, put, shards, write_csv
from PIL import Image

import shardwright

FORMATS = ["arrayrecord", "webdataset", "parquet"]
NAMES = ["cat", "dog", "emu"]
EVERYTHING = """
[labels]
first = 1
pbtxt = true
[features."image/encoded"]
type = "image"
keys = { height = "image/height", width = "image/width", sha256 = "image/key/sha256" }
[features."image/object"]
type = "instances"
[features.classes]
type = "mask"
[features.bands]
type = "array"
from = "{image}.npy"
encoding = "raw"
[features."Any.Shape"]
type = "array"
from = "{image}.npy"
slice = "..., 0"
[features.id]
type = "column"
from = "@id"
"""


def parts(out):
    return [
        out / shard["name"] for split in meta(out)["splits"].values() for shard in split["shards"]
    ]


def plain(samples):
    return [{key: np.asarray(value).tolist() for key, value in one.items()} for one in samples]


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    """With an unlabelled test split, and ids that would confuse a tar's reader."""
    folder = make_pets(tmp_path_factory.mktemp("pets"), 18).parent
    rows = [
        (
            f"img/{n:03d}.jpg",
            f"é.{n}/a b",
            NAMES[n % 3] * (n < 15),
            ("train", "train", "train", "train", "val", "test")[n // 3],
            n / 10,
            [n] * (n % 3),
        )
        for n in range(18)
    ]
    return write_csv(folder / "m.csv", [("path", "id", "label", "split", "age", "marks"), *rows])


@pytest.fixture(scope="module")
def made(pets, tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    for name in ("tfrecord", *FORMATS):
        shardwright.convert(
            pets,
            folder / name,
            format=name,
            keep="age:float,marks:int",
            records_per_shard=5,
            seed=3,
        )
    return folder


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    folder = make_pets(tmp_path_factory.mktemp("objects"), 4).parent
    for n in range(4):
        np.save(
            folder / f"img/{n:03d}.jpg.npy", np.arange(60, dtype=np.float16).reshape(4, 5, 3) + n
        )
    images = [
        {"id": n, "file_name": f"img/{n:03d}.jpg", "width": 64, "height": 48} for n in range(4)
    ]
    boxes = [
        {
            "id": 9 * n + k,
            "image_id": n,
            "category_id": 1 + k % 2,
            "bbox": [k, 2, 20, 10],
            "segmentation": [[k, 2, 20, 2, 9, 12]],
        }
        for n in range(4)
        for k in range(n)
    ]
    classes = [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]
    source = put(
        folder / "coco.json",
        json.dumps({"images": images, "annotations": boxes, "categories": classes}),
    )
    for name in ("tfrecord", *FORMATS):
        shardwright.convert(
            source, folder / name, put(folder / "r.toml", EVERYTHING), format=name, no_shuffle=True
        )
    return folder


@pytest.fixture
def load_dataset(tmp_path):
    import datasets

    return lambda folder: datasets.load_dataset(str(folder), cache_dir=str(tmp_path / "cache"))


def test_grain_reads_the_examples(made, tf):
    from grain.sources import ArrayRecordDataSource

    source = ArrayRecordDataSource(list(map(str, parts(made / "arrayrecord"))))
    records = tf.data.TFRecordDataset(list(map(str, parts(made / "tfrecord"))))
    assert [source[at] for at in range(len(source))] == list(records.as_numpy_iterator())


def test_tfds_reads_array_records(tmp_path, out):
    import tensorflow_datasets as tfds

    source = make_pets(tmp_path / "in")
    shardwright.convert(
        source, out, format="arrayrecord", name="tfds", no_shuffle=True, encoding="png"
    )
    builder = tfds.builder_from_directory(out)
    sample = builder.as_data_source("train")[4]
    assert builder.info.features["label"].int2str(sample["label"]) == "dog"
    assert np.array_equal(sample["image"], Image.open(tmp_path / "in/img/004.jpg"))


def test_webdataset_and_wids_read_the_tars(made, tmp_path):
    import webdataset
    import wids

    expected = examples(parts(made / "tfrecord"))
    found = list(
        webdataset.WebDataset(
            list(map(str, parts(made / "webdataset"))), shardshuffle=False
        ).decode("rgb8")
    )
    assert len({one["__key__"] for one in found}) == 18
    for one, example in zip(found, expected, strict=True):
        assert np.array_equal(one["jpg"], Image.open(io.BytesIO(example["image"][0])))
        assert [one.get("cls")] == example.get("label", [None])
        assert (one["json"]["id"].encode(), one["json"]["marks"]) == (
            *example["id"],
            example["marks"],
        )
    indexed = wids.ShardListDataset(
        str(made / "webdataset/train.wids.json"), cache_dir=str(tmp_path)
    )
    assert [indexed[at][".cls"] for at in range(len(indexed))] == [
        one["label"][0] for one in expected[:12]
    ]


@pytest.mark.parametrize(
    ("name", "image", "label"), [("parquet", "image", "label"), ("webdataset", "jpg", "cls")]
)
def test_hugging_face_shows_images_classes_and_splits(made, load_dataset, name, image, label):
    loaded, expected = load_dataset(made / name), examples(parts(made / "tfrecord"))
    assert {split: len(rows) for split, rows in loaded.items()} == {
        "train": 12,
        "val": 3,
        "test": 3,
    }
    assert loaded["test"].features[label].names == NAMES
    rows = [row for split in ("train", "val", "test") for row in loaded[split]]
    for row, example in zip(rows, expected, strict=True):
        assert np.array_equal(row[image], Image.open(io.BytesIO(example["image"][0])))
        assert row[label] == example.get("label", [-1 if name == "parquet" else None])[0]


def test_their_readers_get_boxes_masks_and_arrays(objects, load_dataset):
    import webdataset

    expected = list(shardwright.open(objects / "tfrecord").records())[3]
    table = load_dataset(objects / "parquet")["train"]
    assert table.features["image/object/class/label"].feature.names[1:] == ["cat", "dog"]
    assert np.array_equal(table[3]["image/object/mask"], expected["image/object/mask"])
    assert np.array_equal(table[3]["classes"], expected["classes"][..., 0])
    assert np.array_equal(np.load(io.BytesIO(table[3]["bands"])), expected["bands"])
    assert table[3]["image/object/bbox/xmin"] == expected["image/object/bbox/xmin"].tolist()
    sample = list(
        webdataset.WebDataset(
            list(map(str, parts(objects / "webdataset"))), shardshuffle=False
        ).decode("l8")
    )[3]
    assert np.array_equal(sample["bands.npy"], expected["bands"])
    assert np.array_equal(sample["mask.png"], expected["classes"][..., 0])
    assert sample["json"]["image/object/class/text"] == ["cat", "dog", "cat"]
    assert np.array_equal(
        load_dataset(objects / "webdataset")["train"][3]["bands.npy"], expected["bands"]
    )


def test_parquet_declares_lists_as_datasets_before_4_can_read_them(objects):
    import pyarrow.parquet

    stated = pyarrow.parquet.read_schema(parts(objects / "parquet")[0]).metadata[b"huggingface"]
    assert b'"Sequence"' in stated and b'"List"' not in stated


@pytest.mark.parametrize("which", ["made", "objects"])
def test_a_round_trip_gives_the_same_bytes(request, tmp_path, which):
    source = original = request.getfixturevalue(which) / "tfrecord"
    for name in (*FORMATS, "tfrecord"):
        assert shardwright.convert(source, source := tmp_path / name, format=name).decoded == 0
        assert [p.read_bytes() for p in parts(source)] == [
            p.read_bytes() for p in parts(original.with_name(name))
        ]
    assert (
        files(source).keys() == files(original).keys() and shardwright.diff(original, source).same
    )


@pytest.mark.parametrize("name", FORMATS)
def test_our_readers_and_views(made, objects, tmp_path, cli, name):
    for folder in (made, objects):
        ours, theirs = (shardwright.open(folder / one) for one in (name, "tfrecord"))
        expected = plain(theirs.records("train"))
        assert plain(ours.records("train")) == plain(ours.source("train")) == expected
        assert plain(ours.records("train[2:]")) == expected[2:]
        assert [one["id"].numpy() for one in ours.tf("train[1:]")] == [
            one["id"] for one in expected[1:]
        ]
        assert len(list(ours.torch("train", shuffle=True))) == len(expected)
        assert ours.preview() == theirs.preview()
        assert shardwright.validate(
            folder / name, against_sources=True, report=tmp_path / "r.html"
        ).ok
    assert shardwright.audit(made / name).images == 18
    assert "18 records in 5 files" in cli("inspect", made / name).out
    assert cli("extract", made / name, tmp_path / "x").status == 0
    assert (
        plain(shardwright.open(parts(made / name)[0]).records())[0]["id"]
        == plain(shardwright.open(made / name).records())[0]["id"]
    )


@pytest.mark.parametrize("name", FORMATS)
def test_an_update_gives_the_bytes_of_a_fresh_run(tmp_path, out, name):
    source = make_pets(tmp_path / "in")
    whole = source.read_text()
    shardwright.convert(put(source, whole[: whole.index("img/010")]), out, format=name, shards=3)
    assert shardwright.convert(source, out, format=name, shards=3).reused_shards == 3
    assert shardwright.convert(put(source, whole), out, format=name, shards=3).decoded == 2
    assert (
        shardwright.convert(
            put(source, whole.replace("011.jpg,emu", "011.jpg,fox")), out, format=name, shards=3
        ).decoded
        == 0
    )
    shardwright.convert(source, tmp_path / "fresh", format=name, shards=3, workers=1)
    assert files(out) == files(tmp_path / "fresh")


@pytest.mark.parametrize("name", FORMATS)
def test_on_dataflow_and_in_a_bucket(made, pets, bucket, replayed, tmp_path, name):
    source, out = bucket.upload(pets.parent, "in") + "/m.csv", f"{bucket.url}/out"
    options = {"keep": "age:float,marks:int", "records_per_shard": 5, "seed": 3}
    shardwright.convert(source, out, format=name, beam_args=replayed, **options)
    assert bucket.files("out") == files(made / name)
    assert shardwright.validate(out).ok and shardwright.open(out).source("val")[2][
        "image"
    ].shape == (48, 64, 3)
    assert (
        shardwright.convert(
            source, out, format=name, overwrite=True, **options | {"seed": 4}
        ).decoded
        == 0
    )


@pytest.mark.parametrize("name", FORMATS)
def test_damage_is_noticed(made, out, name):
    for path, data in files(made / name).items():
        put(out / path, data)
    first, second = parts(out)[:2]
    sound, other, chance = first.read_bytes(), second.read_bytes(), random.Random(0)

    def flipped(at):
        return sound[:at] + bytes([sound[at] ^ 1 << chance.randrange(8)]) + sound[at + 1 :]

    in_image = sound.index(b"\xff\xd8\xff") + 700
    places = [0, in_image, len(sound) - 9, *chance.sample(range(len(sound)), 3)]
    for data in (*map(flipped, places), sound[:-1], sound[: len(sound) // 2], b""):
        put(first, data)
        assert {problem.file for problem in shardwright.validate(out).problems} == {
            first.relative_to(out).as_posix()
        }
    for data in (
        flipped(in_image),
        sound[:in_image],
    ):  # A shard by itself has no dataset.json to go by.
        put(first, data)
        assert not shardwright.validate(first).ok
        with pytest.raises(shardwright.DataError):
            list(shardwright.open(out).source("train"))
    put(first, other), put(second, sound)
    assert [problem.kind for problem in shardwright.validate(out).problems] == ["swapped_shard"] * 2
    first.unlink()
    assert "missing_shard" in {problem.kind for problem in shardwright.validate(out).problems}


@pytest.mark.parametrize(
    ("name", "options", "said"),
    [
        ("parquet", {"batch": 2}, "--batch"),
        ("parquet", {"split": "held_out=0.5,held-out=0.5"}, "for one, 'held_out'"),
        ("parquet", {"name": "tfds"}, "parquet files"),
        ("webdataset", {"encoding": "raw"}, "'image' as raw"),
        ("webdataset", {"compression": "gzip"}, "--compression"),
        ("arrayrecord", {"index": True}, "--index"),
        ("lance", {}, "not a format"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_first(pets, out, name, options, said):
    with pytest.raises(shardwright.UsageError, match=said):
        shardwright.convert(pets, out, format=name, **options)
    assert not out.exists()


def test_a_reader_that_lacks_the_format_says_so(made, pets, out, monkeypatch):
    from shardwright.containers import CONTAINERS

    monkeypatch.setitem(sys.modules, "array_record.python", None)
    for work in (
        lambda: shardwright.convert(pets, out, format="arrayrecord"),
        lambda: shardwright.validate(made / "arrayrecord"),
    ):
        with pytest.raises(shardwright.UsageError, match=r"pip install array-record"):
            work()
    monkeypatch.delitem(CONTAINERS, "parquet")
    with pytest.raises(shardwright.DataError, match="requires container:parquet"):
        shardwright.open(made / "parquet")


@pytest.mark.parametrize("name", FORMATS)
def test_other_peoples_files(tmp_path, out, made, tf, name):
    images, folder = (
        [encoded(photo(n)) for n in range(6)],
        put(tmp_path / "theirs/notes.md", "").parent,
    )
    if name == "parquet":
        import datasets

        kinds = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=NAMES))
        cells = {
            "image": [{"bytes": data, "path": f"{n}.jpg"} for n, data in enumerate(images)],
            "label": [0, 1, 2] * 2,
        }
        datasets.Dataset.from_dict(cells, kinds).to_parquet(
            path := folder / "train-00000-of-00001.parquet"
        )
    elif name == "webdataset":
        import webdataset

        with webdataset.TarWriter(str(path := folder / "train-000.tar")) as writer:
            for n, data in enumerate(images):
                writer.write(
                    {
                        "__key__": f"a/{n}",
                        "jpg": data,
                        "cls": n % 3,
                        "json": {"size": {"w": 64}, "url": None},
                    }
                )
    else:
        from array_record.python.array_record_module import ArrayRecordWriter

        writer = ArrayRecordWriter(
            str(path := folder / "pets-train.array_record-00000-of-00001"), "group_size:4"
        )
        for n, data in enumerate(images):
            example = tf.train.Example()
            example.features.feature["image"].bytes_list.value.append(data)
            example.features.feature["label"].int64_list.value.append(n % 3)
            writer.write(example.SerializeToString())
        writer.close()
    for target in (folder, path):
        dataset = shardwright.open(target)
        assert dataset.splits == {"train": 6} and dataset.source()[4]["label"] == 1
        assert np.array_equal(
            list(dataset.records())[5]["image"], Image.open(io.BytesIO(images[5]))
        )
        counts = shardwright.validate(target).splits["train"].labels
        assert counts == dict.fromkeys(NAMES if name == "parquet" else "012", 2)
    shardwright.convert(folder, out, no_shuffle=True)
    assert [one["image"][0] for one in examples(shards(out))] == images


def test_the_card_declares_arrays_of_one_shape(objects, out, load_dataset):
    recipe = put(objects / "raw.toml", EVERYTHING.replace('slice = "..., 0"', 'encoding = "raw"'))
    shardwright.convert(objects / "coco.json", out, recipe, format="webdataset", no_shuffle=True)
    card = (out / "README.md").read_text()
    assert "sequence:" in card and "list:" not in card  # For `datasets` 3.
    table = load_dataset(out)["train"]
    assert np.array_equal(table[1]["bands.npy"], np.load(objects / "img/001.jpg.npy"))
    assert table.features["json"]["image/object/class/label"].feature.names[1:] == ["cat", "dog"]
