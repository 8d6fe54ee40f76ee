"""From a dataset into a training loop: choosing rows, random access, shared options, resuming."""

import collections
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import ROOT, encoded, make_pets, photo, put, shards, succeed, write_csv
from PIL import Image
from servers import free_port
from test_instances import KEY, MASK, SQUARE, objects  # noqa: F401
from torch.utils.data import DataLoader, DistributedSampler, WeightedRandomSampler
from torchdata.stateful_dataloader import StatefulDataLoader

import shardwright
from shardwright.readers import numpy_images
from shardwright.storage.gcs import GcsStore

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader", "ignore:.*set_vital")


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return make_pets(tmp_path_factory.mktemp("pets"), 100)


@pytest.fixture(scope="module")
def folder(manifest):
    shardwright.convert(manifest, out := manifest.parent / "out", shards=3, no_shuffle=True)
    return out


@pytest.fixture
def dataset(folder):
    return shardwright.open(folder)


def numbers(samples):
    return [int(one["id"][4:7]) for one in samples]


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("train[:10%]", range(10)),
        ("train[30:70.5%]", range(30, 71)),
        ("train[-5%:] + train[:2]", [95, 96, 97, 98, 99, 0, 1]),
        (["train[-1:]", "Training[33:35]"], [99, 33, 34]),
    ],
)
@pytest.mark.parametrize("batch", [None, 8])
def test_every_reader_chooses_alike(manifest, out, split, expected, batch):
    shardwright.convert(manifest, out, shards=3, no_shuffle=True, batch=batch)
    dataset = shardwright.open(out)
    readers = (
        dataset.records,
        dataset.source,
        dataset.torch,
        lambda s: dataset.tf(s).as_numpy_iterator(),
    )
    assert [numbers(reader(split)) for reader in readers] == [list(expected)] * 4
    assert len(dataset.tf(split)) == len(dataset.to_pandas(split)) == len(expected)


def test_folds_and_views(manifest, out, cli, tmp_path):
    shardwright.convert(manifest, out, folds=5, stratify=True)
    dataset = shardwright.open(out)
    rest, own = (numbers(dataset.records(part)) for part in dataset.fold(2))
    assert sorted(rest + own) == list(range(100)) and own == numbers(dataset.records("fold2"))
    assert "Extracted 23" in cli("extract", out, tmp_path / "x", "--split", "fold0+fold1[:3]").out
    assert dataset.preview("fold0[:1]").width < dataset.preview(["fold0[:1]", "fold1[:1]"]).width
    for mistake in (lambda: dataset.fold(5), lambda: dataset.records("fold0[5:5]")):
        with pytest.raises(shardwright.UsageError):
            mistake()


def test_several_datasets_as_one(pets, tmp_path):
    shardwright.convert(pets, a := tmp_path / "parts/a", resize="8x8")
    shardwright.convert(pets, b := tmp_path / "parts/b", split="val", compression="gzip", limit=2)
    for target in ([a, b], f"{tmp_path}/parts/*", f"{tmp_path}/parts/*/*.tfrecord"):
        both = shardwright.open(target)
        assert (both.splits, both.labels) == ({"train": 12, "val": 2}, ["cat", "dog", "emu"])
        assert len(list(both.tf())) == len(list(both.torch())) == 14
    shardwright.convert(pets, b, labels=["dog", "cat", "emu"], overwrite=True)
    with pytest.raises(shardwright.UsageError, match="--labels"):
        shardwright.open([a, b])


def test_a_source_gives_the_records(dataset):
    source = dataset.source("train")
    for one, other in zip(source, dataset.records(), strict=True):
        np.testing.assert_equal(one, other)
    assert numbers([source[-1], source[np.int64(40)], source["img/007.jpg"]]) == [99, 40, 7]
    assert len(pickle.dumps(source)) < 6000 and repr(pickle.loads(pickle.dumps(source))) == repr(
        source
    )
    with pytest.raises(IndexError):
        source[100]
    assert len(shardwright.open(ROOT / "tests/format_1/dataset").source()[0]) > 1


def test_a_source_notices_damage_and_change(pets, out):
    shardwright.convert(pets, out)
    data = (shard := shards(out)[0]).read_bytes()
    used = shardwright.open(out).source()
    used[0]
    theirs = shardwright.open(shard).source()
    put(shard, data[:500] + bytes([data[500] ^ 1]) + data[501:])
    for source in (used, shardwright.open(out).source(), theirs):
        with pytest.raises(shardwright.DataError, match=shard.name):
            source[0]
    shardwright.convert(pets, out, compression="gzip", overwrite=True)
    packed = shardwright.open(out)
    assert numbers(packed.source()) == numbers(packed.records())


@pytest.mark.parametrize("name", ["default", "kaggle"])
def test_other_peoples_records_in_a_bucket_are_not_downloaded(
    tmp_path, out, bucket, monkeypatch, name
):
    noise = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    rows = [{"image": noise + np.uint8(n), "label": n % 2, "id": f"img/{n:03d}"} for n in range(60)]
    shardwright.convert(
        rows, out, shards=2, no_shuffle=True, name=name if name == "kaggle" else None
    )
    for shard in shards(out):
        bucket.put(f"theirs/{shard.name}", shard.read_bytes())
    asked, read_range = [], GcsStore.read_range
    monkeypatch.setattr(GcsStore, "open", None)
    monkeypatch.setattr(GcsStore, "read_range", lambda *a: asked.append(a[3]) or read_range(*a))
    theirs = shardwright.open(f"{bucket.url}/theirs")
    assert theirs.splits == {"train": 60} and len(theirs.torch()) == 60
    assert (len(asked) < 10) == (name == "kaggle") and numbers([theirs.source()[47]]) == [47]
    assert sum(asked) < sum(shard.stat().st_size for shard in shards(out)) / 4


def test_the_table_and_the_weights(pets, out):
    rows = [(f"img/{n:03d}.jpg", "ab"[n == 3], n / 2, "train") for n in range(4)]
    write_csv(pets, [("path", "label", "age", "split"), *rows, ("img/004.jpg", "", 9, "test")])
    shardwright.convert(pets, out, keep="age:float", no_shuffle=True)
    dataset = shardwright.open(out)
    frame = dataset.to_pandas()
    assert frame.iloc[3].to_dict() == {
        "id": "img/003.jpg", "split": "train", "label": 1, "label_name": "b", "height": 48,
        "width": 64, "age": 1.5,
    }  # fmt: skip
    assert (
        frame["label"].isna().tolist() == [False] * 4 + [True] and frame["label"].dtype == "Int64"
    )
    assert dataset.class_weights("train") == {0: 2 / 3, 1: 2}
    source = dataset.source("train", pairs=True, resize=4)
    sampler = WeightedRandomSampler(source.sample_weights(), 400, generator=torch.manual_seed(0))
    ((_, labels),) = DataLoader(source, 400, sampler=sampler)
    assert 160 < labels.sum() < 240
    for reader in (
        dataset.source,
        dataset.torch,
        lambda *a, **k: dataset.tf(*a, **k).as_numpy_iterator(),
    ):
        assert next(iter(reader("test", pairs=True)))[1] == b"img/004.jpg"


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_source_over_ranks_and_workers(dataset, context):
    source, seen = dataset.source(), []
    source[0]
    for rank in range(2):
        options = {"num_workers": 1, "multiprocessing_context": context} if rank else {}
        loader = DataLoader(source, 7, sampler=DistributedSampler(source, 2, rank), **options)
        seen += [int(name[4:7]) for batch in loader for name in batch["id"]]
    assert sorted(seen) == list(range(100))


def test_grain(dataset, folder):
    import grain

    def loader():
        sampler = grain.samplers.IndexSampler(100, grain.sharding.NoSharding(), True, 1, 0)
        return iter(
            grain.DataLoader(data_source=shardwright.open(folder).source(), sampler=sampler)
        )

    first, second = loader(), loader()
    seen = numbers(next(first) for _ in range(30))
    second.set_state(first.get_state())
    assert sorted(seen + numbers(second)) == list(range(100))
    assert (
        succeed(sys.executable, ROOT / "examples/feed_grain.py", folder).count("32, 32, 3) float32")
        == 7
    )


def three(dataset, **options):
    plain = next(iter(dataset.source(**options)))
    tensors = next(iter(dataset.torch(**options)))
    assert all(np.array_equal(tensors[key], value) for key, value in plain.items())
    return plain, next(dataset.tf(**options).as_numpy_iterator())


@pytest.mark.parametrize(
    ("resize", "shape"),
    [
        (224, (224, 224)), ((100, 50), (100, 50)), ("100x50", (50, 100)), ("crop:224", (224, 224)),
        ("crop:64x32", (32, 64)), ("short:300", (300, 400)), ("long:900", (600, 800)),
        ("pad:1000", (1000, 1000)),
    ],
)  # fmt: skip
def test_the_readers_pixels_agree(tmp_path, out, resize, shape):
    grain = np.random.default_rng(0).normal(0, 8, (600, 800, 1))
    pixels = (np.asarray(photo(1, (800, 600))) + grain).clip(0, 255).astype(np.uint8)
    shardwright.convert([{"image": pixels}], out)
    plain, graph = (
        one["image"] for one in three(shardwright.open(out), resize=resize, scale="0-1")
    )
    assert plain.shape == graph.shape == (*shape, 3) and plain.dtype == graph.dtype
    assert np.abs(plain - graph).mean() < 1 / 255 and np.abs(plain - graph).max() < 8 / 255


@pytest.mark.parametrize("resize", ["crop:20", "pad:20", "crop:10x5", 12])
@pytest.mark.parametrize("recipe", ["instances", "segmentation"])
def test_annotations_follow_as_in_converting(objects, out, recipe, resize):  # noqa: F811
    shardwright.convert(objects, out, recipe, no_shuffle=True)
    mode = resize if isinstance(resize, str) else "12x12"
    shardwright.convert(
        objects, small := out.with_name("small"), recipe, resize=mode, no_shuffle=True
    )
    expected, dataset = next(shardwright.open(small).records()), shardwright.open(out)
    for found in three(dataset, resize=resize):
        for key in (k for k in expected if k.startswith((KEY, MASK)) and "area" not in k):
            if expected[key].dtype == object:
                assert found[key].tolist() == expected[key].tolist()
            elif expected[key].dtype == np.uint8:
                assert (found[key] != expected[key]).mean() < 0.03, key
            else:
                np.testing.assert_allclose(found[key], expected[key], atol=1e-6, err_msg=key)


def test_random_crops_and_flips_keep_all_together(objects, out):  # noqa: F811
    held = json.loads((objects / "all.json").read_text())
    held["categories"][1]["keypoints"] = ["left_eye", "right_eye"]
    held["annotations"][1]["keypoints"] = [16.5, 4.5, 2, 0, 0, 0]
    put(objects / "all.json", json.dumps(held | {"images": held["images"][:1]}))
    marked = np.dstack([SQUARE * 255] * 3)
    marked[4, 16] = 255, 0, 0
    put(objects / "a.jpg", encoded(Image.fromarray(marked), "PNG"))
    shardwright.convert(objects, out, "instances", encoding="png")
    dataset, options = shardwright.open(out), {"random_crop": True, "flip": True, "pairs": True}
    source = dataset.source(seed=0, **options)
    for samples in (
        [source.set_epoch(epoch) or source[0] for epoch in range(60)],
        dataset.tf(repeat=60, seed=0, **options).as_numpy_iterator(),
    ):
        seen = set()
        for image, target in samples:
            mask, points = target["masks"][-1], target["keypoints"][-1]
            rows, columns = np.nonzero(mask)
            assert target["labels"][-1] == 3 and np.array_equal(image[..., 0] > 0, mask)
            extent = [rows.min(), columns.min(), rows.max() + 1, columns.max() + 1]
            np.testing.assert_allclose(target["boxes"][-1] * 20, extent, atol=1e-4)
            for eye in np.flatnonzero(points[:, 2]):
                y, x = (points[eye, :2] * 20).astype(int)
                assert image[y, x].tolist() == [255, 0, 0] and (x == columns.max()) == bool(eye)
                seen.add((eye, len(target["labels"])))
        assert len(seen) == 4, (type(samples), seen)


def test_batches_of_boxes_and_of_several_labels(objects, pets, out):  # noqa: F811
    shardwright.convert(objects, out, no_shuffle=True)
    dataset = shardwright.open(out)
    for reader in (dataset.torch, dataset.source):
        data = reader(pairs=True, channels_first=True)
        ((images, targets),) = DataLoader(data, 2, collate_fn=shardwright.collate)
        assert images.shape == (2, 3, 20, 40) and [t["boxes"].shape for t in targets] == [
            (2, 4),
            (0, 4),
        ]
        (batch,) = DataLoader(reader(), 2, collate_fn=shardwright.collate)
        assert batch[f"{KEY}/class/text"] == [[b"cat", b"emu"], []]
        with pytest.raises(shardwright.UsageError, match="collate_fn"):
            list(DataLoader(data, 2))
    put(pets, "path,label,size\nimg/000.jpg,a;c,big\nimg/001.jpg,b,small\n")
    shardwright.convert(
        pets, out, multi_label=";", keep="size:label", no_shuffle=True, overwrite=True
    )
    dataset, options = shardwright.open(out), {"pairs": True, "multi_hot": True, "resize": 8}
    for ((_, target),) in (DataLoader(dataset.torch(**options), 2), dataset.tf(batch=2, **options)):
        assert target["label"].numpy().tolist() == [[1, 0, 1], [0, 1, 0]]
        assert target["size"].numpy().tolist() == [0, 1]


def test_mixed_sizes_say_to_resize(out, tf):
    shardwright.convert([{"image": photo(n, (20 + n, 20)), "label": n} for n in range(2)], out)
    dataset = shardwright.open(out)
    loaders = [DataLoader(reader(), 2) for reader in (dataset.torch, dataset.source)]
    for batches in (*loaders, dataset.tf(batch=2), dataset.tf(batch=2, pairs=True)):
        with pytest.raises(
            (shardwright.UsageError, tf.errors.InvalidArgumentError), match="`resize`"
        ):
            list(batches)


@pytest.mark.parametrize(("drop_last", "count"), [(False, 100), (True, 96)])
def test_the_loaders_length_is_true(dataset, drop_last, count):
    loader = DataLoader(dataset.torch(shuffle=True), 16, num_workers=4, drop_last=drop_last)
    batches = [batch["id"] for batch in loader]
    assert len(batches) == len(loader) and len({n for batch in batches for n in batch}) == count


@pytest.mark.parametrize(("workers", "taken"), [(0, 0), (0, 3), (0, 7), (2, 3)])
def test_a_resumed_run_gives_exactly_the_rest(dataset, workers, taken, monkeypatch):
    def loader(epoch):
        data = dataset.torch(shuffle=20, random_crop=True, flip=True)
        data.set_epoch(epoch)
        return StatefulDataLoader(data, 16, num_workers=workers)

    def contents(batches):
        return [(batch["id"], batch["image"].numpy().tobytes()) for batch in batches]

    running = iter(first := loader(3))
    for _ in range(taken):
        next(running)
    (second := loader(3)).load_state_dict(pickle.loads(pickle.dumps(first.state_dict())))
    rest, calls, decoded = contents(running), [], numpy_images.decoded
    monkeypatch.setattr(numpy_images, "decoded", lambda *a: calls.append(1) or decoded(*a))
    assert contents(second) == rest and len(calls) == (0 if workers else max(0, 100 - 16 * taken))
    assert len(contents(second)) == 7


WORKER = """
import json, sys, shardwright, tensorflow as tf
strategy = tf.distribute.MultiWorkerMirroredStrategy()
for target, split, options in json.loads(sys.argv[1]):
    data = shardwright.open(target).tf(split, resize=4, batch=8, **options)
    batches = strategy.experimental_distribute_dataset(data)
    own = (strategy.experimental_local_results(batch["id"])[0].numpy() for batch in batches)
    print(json.dumps([name.decode() for names in own for name in names]))
"""


def test_each_sample_once_under_tf_distribute(manifest, folder, out, monkeypatch):
    shardwright.convert(manifest, out, shards=1)
    cases = [
        (str(folder), "train", {"random_crop": True, "shuffle": True}),
        (str(folder), "train", {"shuffle": True}),
        (str(folder), "train[:50%]+train[50%:]", {}),
        (str(out), "train", {"shuffle": True, "flip": True, "seed": 1}),
        (str(out), "train", {}),
    ]
    for format in ("webdataset", "arrayrecord", "parquet"):
        shardwright.convert(manifest, out.with_name(format), shards=4, format=format)
        cases.append((str(out.with_name(format)), "train", {"shuffle": True}))
    cluster, workers = {"worker": [f"localhost:{free_port()}" for _ in range(2)]}, []
    for index in range(2):
        monkeypatch.setenv(
            "TF_CONFIG",
            json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}),
        )
        workers.append(
            subprocess.Popen(
                [sys.executable, "-c", WORKER, json.dumps(cases)], stdout=subprocess.PIPE
            )
        )
    try:
        said = [
            map(json.loads, worker.communicate(timeout=120)[0].splitlines()) for worker in workers
        ]
    finally:
        for worker in workers:
            worker.kill()
    counts = [collections.Counter(one + other) for one, other in zip(*said, strict=True)]
    assert [(len(count), count.total()) for count in counts] == [(100, 100)] * len(cases)


def test_a_test_set_that_could_not_be_matched_is_warned_of(tmp_path, out, cli):
    for name in "ba":
        put(tmp_path / f"{name}.jpg", encoded(photo(0)))
    command = [
        "convert",
        put(tmp_path / "t.csv", "id\nb\na"),
        out,
        "--recipe",
        "dog-breeds",
        "--split",
        "test",
    ]
    assert "--no-shuffle --keep id" in cli(*command).err
    assert "matched" not in cli(*command, "--overwrite", "--no-shuffle", "--keep", "id").err
    assert [name for _, name in shardwright.open(out).source(pairs=True)] == [b"b", b"a"]
