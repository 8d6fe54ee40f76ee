"""Each packaged recipe, parsed with TensorFlow as its first readers parse it."""

import base64
import json
import pickle
import re
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import encoded, examples, files, photo, psnr, put, shards, succeed, write_csv
from PIL import Image, ImageOps

import shardwright

MEANS = [
    233.682515,
    242.251417,
    250.738549,
    274.388155,
    255.537008,
    276.577030,
    275.336169,
    272.540946,
    260.416509,
]
VARIANCES = [
    49.416091,
    84.366776,
    129.340945,
    386.277875,
    172.702521,
    430.757200,
    447.367086,
    424.702716,
    251.748769,
]


def parse(tf, paths, **types):
    spec = {key: tf.io.FixedLenFeature([], dtype) for key, dtype in types.items()}
    records = tf.data.TFRecordDataset(list(map(str, paths)))
    return list(records.map(lambda r: tf.io.parse_single_example(r, spec)).as_numpy_iterator())


def works_everywhere(out, split="train"):
    """Validation, both readers and the preview take the dataset, and agree."""
    assert shardwright.validate(out, against_sources=True, allow_pickle=True).problems == []
    dataset = shardwright.open(out)
    readers = (dataset.records(split), dataset.tf(split).as_numpy_iterator(), dataset.torch(split))
    for plain, graph, torch in zip(*readers, strict=True):
        assert plain.keys() == graph.keys() == torch.keys()
        for key, value in plain.items():
            np.testing.assert_array_equal(graph[key], value, strict=isinstance(value, np.ndarray))
            np.testing.assert_array_equal(np.asarray(torch[key], np.asarray(value).dtype), value)
    assert np.asarray(dataset.preview(split)).std() > 10


def test_flowers_in_several_sizes(tmp_path, tf):
    names = [f"train/{kind}/{n}.jpg" for kind in ("rose", "daisy") for n in range(3)] + [
        "val/rose/9.jpg",
        "test/7.jpg",
    ]
    for seed, name in enumerate(names):
        put(tmp_path / "in" / name, encoded(photo(seed, (300, 200))))
    orders = []
    for size in (192, 224, 331, 512):
        out = tmp_path / str(size)
        shardwright.convert(
            tmp_path / "in", out, "flowers", resize=None if size == 512 else f"crop:{size}"
        )
        assert [str(p.relative_to(out)) for p in shards(out)] == [
            f"{split}/00-{size}x{size}-{count}.tfrec"
            for split, count in (("test", 1), ("train", 6), ("val", 1))
        ]
        train = parse(
            tf, out.glob("train/*.tfrec"), image=tf.string, id=tf.string, **{"class": tf.int64}
        )
        for one in train:
            assert one["class"] == (b"rose" in one["id"])
            expected = ImageOps.fit(Image.open(tmp_path / "in" / one["id"].decode()), (size, size))
            assert psnr(tf.image.decode_jpeg(one["image"], 3), expected) > 33
        orders.append([one["id"] for one in train])
    assert orders[1:] == orders[:-1]
    assert set(examples(out.glob("test/*"))[0]) == {"image", "id"}
    works_everywhere(out), works_everywhere(out, "test")


def test_dog_breeds_with_300_classes(tmp_path, out, tf):
    for name in "ab":
        put(tmp_path / f"{name}.jpg", encoded(photo(ord(name))))
    rows = [("a", "breed299"), ("b", "breed007")]
    breeds = put(tmp_path / "breeds.txt", "".join(f"breed{n:03d}\n" for n in range(300)))
    shardwright.convert(
        write_csv(tmp_path / "m.csv", [("id", "breed"), *rows]),
        out,
        "dog-breeds",
        labels=breeds,
        no_shuffle=True,
    )
    ints = dict.fromkeys(("height", "width", "depth"), tf.int64)
    found = parse(
        tf, [out / "1_1train_images.tfrecords"], raw_image=tf.string, label=tf.string, **ints
    )
    for one, (name, breed) in zip(found, rows, strict=True):
        expected = Image.open(tmp_path / f"{name}.jpg").resize((331, 331), Image.Resampling.NEAREST)
        np.testing.assert_array_equal(tf.io.parse_tensor(one["raw_image"], tf.uint8), expected)
        np.testing.assert_array_equal(
            tf.io.parse_tensor(one["label"], tf.float32), np.eye(300)[int(breed[5:])]
        )
        assert [one[key] for key in ints] == [331, 331, 3]
    works_everywhere(out)
    shardwright.convert(
        put(tmp_path / "t.csv", "id\na\n"), tmp_path / "test", "dog-breeds", split="test"
    )
    assert set(examples([tmp_path / "test/1_1test_images.tfrecords"])[0]) == {"raw_image", *ints}


def test_cassava(tmp_path, out, tf):
    (
        put(tmp_path / "1.jpg", encoded(photo(1, (800, 600)))),
        put(tmp_path / "2.jpg", encoded(photo(2).convert("L"))),
    )
    names = put(tmp_path / "map.json", json.dumps({str(n): f"disease {n}" for n in range(5)}))
    shardwright.convert(
        put(tmp_path / "m.csv", "image_id,label\n1.jpg,4\n2.jpg,2\n"), out, "cassava", labels=names
    )
    found = parse(
        tf, [out / "ld_train00-2.tfrec"], image=tf.string, image_name=tf.string, target=tf.int64
    )
    assert {one["image_name"]: one["target"] for one in found} == {b"1.jpg": 4, b"2.jpg": 2}
    for one in found:
        expected = (
            Image.open(tmp_path / one["image_name"].decode()).convert("RGB").resize((512, 512))
        )
        assert psnr(tf.image.decode_jpeg(one["image"], 3), expected) > 33
    works_everywhere(out)


def test_landmarks(tmp_path, out, tf):
    small = encoded(photo(1, (300, 200)))
    (
        put(tmp_path / "a/a/b/c/abc1.jpg", encoded(photo(0, (1000, 587)))),
        put(tmp_path / "d/d/e/f/def2.jpg", small),
    )
    pd.DataFrame({"id": ["abc1", "def2", "def2"], "landmark_id": [17, 203_000, 5]}).to_pickle(
        tmp_path / "m.pkl.xz"
    )
    labels = put(tmp_path / "map.pkl", pickle.dumps({np.int64(17): 300, 203_000: 81_312}))
    template = "{id[0]}/{id[0]}/{id[1]}/{id[2]}/{id}.jpg"
    summary = shardwright.convert(
        tmp_path / "m.pkl.xz",
        out,
        "landmarks",
        image=template,
        labels=labels,
        allow_pickle=True,
        max_rejected=1,
    )
    assert summary.reasons == {"rejected": {"unknown_label": 1}}
    found = parse(
        tf,
        [out / "train_batch_0.tfrecords"],
        image=tf.string,
        label=tf.int64,
        height=tf.int64,
        width=tf.int64,
    )
    large, kept = sorted(found, key=lambda one: one["label"])
    assert (large["label"], large["height"], large["width"]) == (300, 384, 654)
    assert psnr(tf.io.decode_jpeg(large["image"]), photo(0, (654, 384))) > 33
    assert (kept["label"], kept["image"]) == (81_312, small)
    works_everywhere(out)


def test_contrails(tmp_path, out, tf):
    chance, ids, frames, masks = np.random.default_rng(0), [9, 10, 2**62, 11, 200], {}, {}
    for name in ids:
        (folder := tmp_path / "in" / str(name)).mkdir(parents=True)
        bands = chance.normal(260, 20, (9, 256, 256, 8)).astype(np.float32)
        for band, values in enumerate(bands, 8):
            np.save(folder / f"band_{band:02d}.npy", values)
        frames[name] = (
            (bands[..., 4].transpose(1, 2, 0) - np.array(MEANS)) / np.sqrt(VARIANCES)
        ).astype(np.float16)
        masks[name] = chance.integers(0, 2, (256, 256, 1), np.int32)
        np.save(folder / "human_pixel_masks.npy", masks[name])
    shardwright.convert(tmp_path / "in", out, "contrails", batch=3, range="1:")
    for number, batch in enumerate([[10, 11, 200], [2**62]]):
        (one,) = examples([out / f"batch_{number}.tfrecord"])
        assert one["record_id"] == batch
        image = tf.reshape(tf.io.decode_raw(one["image_data"][0], tf.float16), [-1, 256, 256, 9])
        np.testing.assert_array_equal(image, [frames[name] for name in batch])
        mask = tf.reshape(tf.io.decode_raw(one["mask"][0], tf.bool), [-1, 256, 256, 1])
        np.testing.assert_array_equal(mask, [masks[name] for name in batch])
    report = shardwright.validate(out)
    assert (report.records, report.samples) == (2, 4)
    works_everywhere(out)
    with pytest.raises(shardwright.UsageError, match="2 GB"):
        shardwright.convert(tmp_path / "in", tmp_path / "huge", "contrails", batch=2000)
    assert not (tmp_path / "huge").exists()
    for path in tmp_path.glob("in/*/human*"):
        path.unlink()
    shardwright.convert(tmp_path / "in", tmp_path / "test", "contrails")
    assert set(examples(shards(tmp_path / "test"))[0]) == {"image_data", "record_id"}


def test_imagenet(tmp_path, out):
    for seed, name in enumerate(["train/n02/a.JPEG", "train/n01/b.JPEG", "val/n02/c.JPEG"]):
        put(tmp_path / "in" / name, encoded(photo(seed)))
    shardwright.convert(tmp_path / "in", out, "imagenet")
    assert set(files(out)) == {
        "dataset.json",
        "records.index",
        "train-00000-of-00001",
        "validation-00000-of-00001",
    }
    assert examples(out.glob("validation-*")) == [
        {
            "image/encoded": [encoded(photo(2))],
            "image/format": [b"JPEG"],
            "image/colorspace": [b"RGB"],
            "image/height": [48],
            "image/width": [64],
            "image/channels": [3],
            "image/filename": [b"c.JPEG"],
            "image/class/label": [2],
            "image/class/synset": [b"n02"],
            "image/class/text": [b"n02"],
        }
    ]
    works_everywhere(out, "val")


def test_tfrecorder_writes_what_tfrecorder_wrote(data, out):
    shardwright.convert(data / "manifests/tfrecorder/data.csv", out, "tfrecorder")
    for split in ("test", "validation"):
        name = f"{split}-00000-of-00001.tfrecord.gz"
        ours, theirs = (
            sorted(examples([folder / name], "GZIP"), key=lambda one: one["image_name"])
            for folder in (out, data / "tfrecords/tfrecorder")
        )
        for one, other in zip(ours, theirs, strict=True):
            pixels = [
                np.frombuffer(base64.urlsafe_b64decode(r.pop("image")[0]), np.uint8)
                for r in (one, other)
            ]
            assert psnr(*pixels) > 35
            assert {**one, "label": 0} == {**other, "label": 0}
    works_everywhere(out)
    foreign = shardwright.open(data / "tfrecords/tfrecorder")
    for one, graph in zip(foreign.records("test"), foreign.tf("test"), strict=True):
        (source,) = data.glob(f"manifests/tfrecorder/**/{one['image_name'].decode()}")
        assert (
            psnr(one["image"], Image.open(source)) > 35
            and (graph["image"].numpy() == one["image"]).all()
        )


@pytest.mark.parametrize("name", ["default", "flowers"])
def test_a_printed_recipe_can_be_used(pets, tmp_path, cli, name):
    shardwright.convert(pets, tmp_path / "a", name)
    shardwright.convert(pets, tmp_path / "b", put(tmp_path / "mine.toml", cli("recipe", name).out))
    assert files(tmp_path / "a") == files(tmp_path / "b")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            'type = "image"\nqualty = 3',
            "features.x.qualty: there is no such key. Did you mean 'quality'",
        ),
        (
            'type = "picture"',
            "features.x.type: 'picture' is not a feature type. Choose from: image, label",
        ),
        (
            'type = "image"\nfilter = "sharp"',
            "features.x.filter: 'sharp' is not allowed. Choose from: bicubic",
        ),
        ('type = "image"\nquality = "high"', "features.x.quality: Expected `int`"),
        ('type = "image"\nkeys = { high = "h" }', "features.x.keys.high: 'high' is not allowed"),
        ('type = "array"\nslice = "os.exit()"', "features.x: slice 'os.exit()' is not like"),
        ('type = "image"\n[shards]\nrecords = 0', "shards.records: Expected `int` >= 1"),
        ('type = "image"\n[shard]', "shard: there is no such key. Did you mean 'shards'"),
        ("type = image", "line 2"),
    ],
)
def test_a_mistake_names_the_key_and_what_is_allowed(pets, out, tmp_path, text, said):
    with pytest.raises(shardwright.UsageError, match=re.escape(said)):
        shardwright.convert(pets, out, put(tmp_path / "r.toml", f"[features.x]\n{text}"))


def test_tensorflow_datasets_opens_the_output(pets, tmp_path):
    shardwright.convert(
        pets,
        tmp_path / "a",
        name="tfds",
        split="train=0.75,test=0.25",
        stratify=True,
        shards=2,
        keep="path",
    )
    put(pets.with_name("boxes.csv"), "path,label,xmin,ymin,xmax,ymax\nimg/000.jpg,x,0,0,32,48\n")
    shardwright.convert(pets.with_name("boxes.csv"), tmp_path / "b", "detection", name="tfds")
    script = """
import sys, tensorflow_datasets as tfds
builder = tfds.builder_from_directory(sys.argv[1] + "/a")
assert {n: s.num_examples for n, s in builder.info.splits.items()} == {"train": 9, "test": 3}
assert builder.info.features["label"].names == ["cat", "dog", "emu"]
rows = list(builder.as_dataset(split="train[1:]").as_numpy_iterator())
assert len(rows) == 8
assert all(r["image"].shape == (48, 64, 3) and r["label"] == int(r["id"][4:7]) % 3 for r in rows)
builder = tfds.builder_from_directory(sys.argv[1] + "/b")
(row,) = builder.as_dataset(split="train").as_numpy_iterator()
assert row["image/object/bbox/xmax"].tolist() == [0.5]
"""
    succeed(sys.executable, "-c", script, tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "gzip"},
        {"encoding": "webp"},
        {"encoding": "raw"},
        {"batch": 2},
        {"split": "all"},
        {"label_encoding": "tensor"},
    ],
)
def test_what_tensorflow_datasets_cannot_read_is_refused(pets, out, options):
    with pytest.raises(shardwright.UsageError, match="TensorFlow Datasets cannot read"):
        shardwright.convert(pets, out, name="tfds", **options)
    assert not out.exists()


def test_the_tfrecord_package_uses_our_index(pets, out, tmp_path):
    shardwright.convert(pets, out, index=True, no_shuffle=True)
    assert len(shards(out)) == 1 and shardwright.validate(out).ok
    script = """
import sys
from tfrecord.reader import tfrecord_loader
from tfrecord.tools.tfrecord2idx import create_index
shard, index, theirs = sys.argv[1:]
create_index(shard, theirs)
assert open(index).read() == open(theirs).read()
second_quarter = tfrecord_loader(shard, index, shard=(1, 4))
assert [r["id"] for r in second_quarter] == [b"img/00%d.jpg" % n for n in (3, 4, 5)]
"""
    succeed(
        sys.executable,
        "-c",
        script,
        shards(out)[0],
        out / "index/train-00000-of-00001.idx",
        tmp_path / "theirs",
    )
