"""Readers keep a sample's parts together, give each sample once, and never mix two versions."""

import json
import shutil
import sys

import numpy as np
import pytest
from helpers import encoded, make_pets, photo, put, succeed, write_csv
from PIL import Image
from servers import free_port
from torch.utils.data import DataLoader

import shardwright

PAIRS = """
[features.image]
type = "image"
from = "small"
encoding = "png"

[features.target]
type = "image"
from = "large"
encoding = "png"
"""


def readers(dataset, **options):
    def as_numpy(sample):
        return {key: np.asarray(value) for key, value in sample.items()}

    return [
        [*map(as_numpy, reader)]
        for reader in (dataset.source(**options), dataset.torch(**options), dataset.tf(**options))
    ]


@pytest.mark.parametrize("factor", [1, 3])
def test_all_images_of_a_sample_change_together(tmp_path, out, factor):
    small = photo(0, (40, 24))
    large = small.resize((40 * factor, 24 * factor), Image.Resampling.NEAREST)
    put(tmp_path / "s.png", encoded(small, "PNG")), put(tmp_path / "l.png", encoded(large, "PNG"))
    source = write_csv(tmp_path / "a.csv", [("small", "large"), *[("s.png", "l.png")] * 20])
    shardwright.convert(source, out, put(tmp_path / "r.toml", PAIRS))
    for samples in readers(shardwright.open(out), flip=True, random_crop=True, scale="0-1"):
        assert len({sample["image"].tobytes() for sample in samples}) > 5
        for sample in samples:
            assert np.array_equal(sample["target"][::factor, ::factor], sample["image"])
    for samples in readers(shardwright.open(out), resize="crop:8", flip=True):
        assert all(np.abs(s["target"] - s["image"].astype(int)).mean() < 4 for s in samples)


def test_only_arrays_that_lie_over_the_image_follow_it(tmp_path, out):
    image = photo(0, (32, 32))
    arrays = {"depth": np.asarray(image)[..., 0], "matrix": np.eye(3), "vector": np.arange(5.0)}
    recipe = '[features.image]\ntype = "image"\nencoding = "png"\n'
    for name, values in arrays.items():
        np.save(tmp_path / f"1_{name}.npy", values)
        recipe += f'[features.{name}]\ntype = "array"\nfrom = "{{id}}_{name}.npy"\n'
    put(tmp_path / "a.png", encoded(image, "PNG"))
    source = put(tmp_path / "a.csv", "id,image\n" + "1,a.png\n" * 12)
    shardwright.convert(source, out, put(tmp_path / "r.toml", recipe))
    for samples in readers(shardwright.open(out), flip=True, seed=0):
        assert len({sample["image"].tobytes() for sample in samples}) == 2
        for sample in samples:
            assert np.array_equal(sample["depth"], sample["image"][..., 0])
            assert all(np.array_equal(sample[key], arrays[key]) for key in ("matrix", "vector"))


def array_dataset(tmp_path, out, values):
    np.save(tmp_path / "a.npy", values)
    recipe = put(tmp_path / "r.toml", '[features.x]\ntype = "array"\nfrom = "path"')
    shardwright.convert(put(tmp_path / "a.csv", "path\na.npy\n"), out, recipe)
    return shardwright.open(out)


def test_a_named_scale_follows_the_type(tmp_path, out):
    dataset = array_dataset(tmp_path, out, np.array([[0, 13107], [39321, 65535]], np.uint16))
    for (sample,) in readers(dataset, scale="0-1"):
        np.testing.assert_allclose(sample["x"], [[0, 0.2], [0.6, 1]], atol=1e-6)
    floats = array_dataset(tmp_path, tmp_path / "floats", np.ones((2, 2), np.float32))
    with pytest.raises(shardwright.UsageError, match=r"scale=\(means, deviations\)"):
        floats.source(scale="0-1")
    assert floats.source(scale=([3], [2]))[0]["x"].tolist() == [[-1, -1], [-1, -1]]


def poses(folder, settings, line="0 .3 .5 .4 .8 .2 .3 .4 .4 .3 .7"):
    for number in range(8):
        put(folder / f"images/{number}.jpg", encoded(photo(number)))
        put(folder / f"labels/{number}.txt", line)
    return put(folder / "data.yaml", f"names: [person]\n{settings}").parent


@pytest.mark.parametrize(
    "settings",
    [
        "flip_idx: [1, 0, 2]",
        "kpt_names: [LEFT_EYE, RIGHT_EYE, upright]",
        "kpt_names: [l_ear, r_ear, tail]",
        "kpt_names: [pawL, pawR, Lip]",
    ],
)
def test_a_flip_swaps_the_keypoints_that_are_pairs(tmp_path, out, settings):
    shardwright.convert(poses(tmp_path / "in", f"kpt_shape: [3, 2]\n{settings}"), out, "instances")
    for samples in readers(shardwright.open(out), flip=True, seed=0):
        found = {
            tuple((s["image/object/keypoints"][0, :, :2] * 10).round().ravel()) for s in samples
        }
        assert found == {(3, 2, 4, 4, 7, 3), (4, 6, 3, 8, 7, 7)}


@pytest.mark.parametrize("names", ["", "kpt_names: [left_eye, nose, tail]"])
def test_a_flip_that_cannot_know_the_pairs_is_refused(tmp_path, out, names):
    shardwright.convert(poses(tmp_path / "in", f"kpt_shape: [3, 2]\n{names}"), out, "instances")
    dataset = shardwright.open(out)
    for reader in (dataset.source, dataset.torch, dataset.tf):
        with pytest.raises(shardwright.UsageError, match="flip_idx"):
            reader(flip=True)
    assert len(list(dataset.source(random_crop=True))) == 8


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("0 .3 .5 .4 .8 .2 .3 .4 .4 .3 .7", "kpt_shape: [3, 2]"),
        ("0 .3 .5 .4 .8 .2 .3 1 .4 .4 1", "kpt_shape: [2, 3]"),
    ],
)
def test_poses_do_not_pass_for_polygons(tmp_path, out, cli, line, advice):
    result = cli("convert", poses(tmp_path / "in", "", line), out)
    assert result.status == 2 and f"`{advice}`" in result.err and "`task: segment`" in result.err
    shardwright.convert(poses(tmp_path / "in", advice, line), out)
    boxes = next(shardwright.open(out).records())["image/object/bbox"]
    np.testing.assert_allclose(boxes, [[0.1, 0.1, 0.9, 0.5]], atol=1e-6)
    assert (
        shardwright.convert(poses(tmp_path / "in", "task: segment", line), tmp_path / "o").written
        == 8
    )


RANKS = """
import json, os, sys, shardwright, torch, torch.distributed as dist
from torch.utils.data import DataLoader

def main(rank):
    data = shardwright.open(sys.argv[1]).torch(shuffle=True, pairs=True)
    dist.init_process_group("gloo", f"file://{sys.argv[2]}", rank=rank, world_size=2)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=sys.argv[3])
    import accelerate

    loaders = {
        "plain": DataLoader(data, 2),
        "forked": DataLoader(data, 2, num_workers=1, multiprocessing_context="fork"),
        "spawned": DataLoader(data, 2, num_workers=1, multiprocessing_context="spawn"),
    }
    for dispatch in (True, False):
        settings = accelerate.DataLoaderConfiguration(dispatch_batches=dispatch)
        accelerator = accelerate.Accelerator(cpu=True, dataloader_config=settings)
        assert accelerator.num_processes == 2
        for name in ("plain", "forked"):
            loaders[f"{name}, prepared, {dispatch}"] = accelerator.prepare(loaders[name])
    seen = {name: [n for _, y in one for n in y.tolist()] for name, one in loaders.items()}
    with open(f"{sys.argv[2]}.{rank}", "w") as file:
        json.dump(seen, file)
    dist.barrier()

if __name__ == "__main__":
    torch.multiprocessing.spawn(main, nprocs=2)
"""


def test_each_sample_once_however_the_group_is_started(pets, tmp_path, out):
    rows = [(f"img/{n:03d}.jpg", n) for n in range(12)]
    shardwright.convert(write_csv(pets, [("path", "label"), *rows]), out)
    script, loopback = put(tmp_path / "ranks.py", RANKS), "lo" if sys.platform == "linux" else "lo0"
    succeed(
        sys.executable, script, out, tmp_path / "seen", free_port(), GLOO_SOCKET_IFNAME=loopback
    )
    first, second = (json.loads((tmp_path / f"seen.{rank}").read_text()) for rank in range(2))
    assert len(first) == 7
    for name in first:
        assert len(first[name]) == 6 and sorted(first[name] + second[name]) == [*range(12)], name


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_that_persist_see_each_epoch(pets, out, start):
    shardwright.convert(pets, out)
    source = shardwright.open(out).source(random_crop=True, flip=True, seed=0)
    loader = DataLoader(
        source, 12, num_workers=1, persistent_workers=True, multiprocessing_context=start
    )
    epochs = []
    for epoch in range(2):
        source.set_epoch(epoch)
        (batch,) = loader
        epochs.append(batch["image"].numpy())
        assert np.array_equal(epochs[-1], [sample["image"] for sample in source])
    assert not np.array_equal(*epochs)


def repaint(pets):
    for number in range(12):
        put(pets.parent / f"img/{number:03d}.jpg", encoded(photo(100 + number)))


@pytest.mark.parametrize("format", ["tfrecord", "webdataset"])
def test_tf_does_not_read_on_into_another_version(pets, out, tf, format):
    shardwright.convert(pets, out, shards=3, format=format)
    data = shardwright.open(out).tf()
    assert len(list(data)) == 12
    repaint(pets)
    shardwright.convert(pets, out, shards=3, format=format)
    with pytest.raises(tf.errors.OpError, match=r"was replaced|not the shard"):
        list(data)


def test_random_access_in_a_bucket_does_not_either(pets, bucket):
    options = {"encoding": "raw", "index": True, "resize": "8x8"}  # All records have one size.
    shardwright.convert(pets, f"{bucket.url}/out", **options)
    source = shardwright.open(f"{bucket.url}/out").source()
    assert source[0]["id"]
    repaint(pets)
    shardwright.convert(pets, f"{bucket.url}/out", **options)
    with pytest.raises(shardwright.DataError, match="not the shard"):
        source[1]


def test_tf_copies_an_archives_shards_once(tmp_path, out):
    from shardwright.readers import tf_reader

    shardwright.convert(make_pets(tmp_path / "in"), out, shards=2)
    dataset = shardwright.open(shutil.make_archive(out, "zip", out))
    before = tf_reader._copy_of.cache_info().misses
    assert [len(list(dataset.tf())) for _ in range(2)] == [12, 12]
    assert tf_reader._copy_of.cache_info().misses - before == 2
