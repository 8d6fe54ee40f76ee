"""Aspect buckets, and batches of one shape from both frameworks."""

import collections
import json

import numpy as np
import pytest
from helpers import encoded, files, meta, photo, psnr, put
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from torch.utils.data import DataLoader

import shardwright
from shardwright.imaging import buckets
from shardwright.readers import batch_plan

SIZES = [(200, 100)] * 11 + [(100, 100)] * 7 + [(90, 160)] * 4 + [(400, 100)]
IDS = sorted(f"{number}.jpg".encode() for number in range(len(SIZES)))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    for number, size in enumerate(SIZES):
        put(folder / f"{number}.jpg", encoded(photo(number, size), quality=95))
    return folder


@pytest.fixture(scope="module")
def dataset(source, tmp_path_factory):
    shardwright.convert(
        source, out := tmp_path_factory.mktemp("out"), resize="buckets:64", shards=3
    )
    return shardwright.open(out)


@pytest.mark.parametrize(
    ("size", "bucket"),
    [
        ((3000, 3000), (1024, 1024)), ((4032, 3024), (1152, 896)), ((6000, 4000), (1216, 832)),
        ((1920, 1080), (1344, 768)), ((2160, 3840), (768, 1344)), ((9000, 1000), (2048, 512)),
    ],
)  # fmt: skip
def test_large_photos_get_the_buckets_that_sdxl_was_trained_on(size, bucket):
    assert buckets.nearest(size, 1024, upscale=False) == bucket


@settings(max_examples=300)
@given(st.integers(1, 5000), st.integers(1, 5000), st.integers(1, 2100), st.booleans())
def test_a_bucket_is_within_the_area_and_enlarges_only_on_request(width, height, side, upscale):
    wide, high = bucket = buckets.nearest((width, height), side, upscale=upscale)
    assert 0 < wide * high <= side**2 and buckets.is_one(bucket, side, upscale=upscale)
    assert upscale or (wide <= width and high <= height)
    if side >= 512 and min(width, height) >= 128:
        assert wide % 64 == high % 64 == 0


def test_images_are_scaled_to_cover_and_cropped(source, out, cli):
    done = shardwright.convert(source, out, resize="buckets:64", encoding="png")
    shares, counts = [], collections.Counter()
    for one in shardwright.open(out).records():
        image, size = Image.open(source / one["id"].decode()), one["image"].shape[1::-1]
        assert psnr(one["image"], ImageOps.fit(image, size, Image.Resampling.LANCZOS)) > 40
        ratio = size[0] * image.height / (size[1] * image.width)
        shares.append(1 - min(ratio, 1 / ratio))
        counts["{}x{}".format(*size)] += 1
    assert done.buckets == counts and len(counts) == 4
    assert (done.cropped, done.most_cropped) == pytest.approx(
        (np.mean(shares), max(shares)), abs=1e-4
    )
    again = cli("convert", source, out, "--resize", "buckets:64", "--encoding", "png").out
    assert "4 buckets: " in again and f"cropped {np.mean(shares):.1%} on average" in again
    assert shardwright.validate(out, against_sources=True, strict=True).ok


def test_small_images_are_enlarged_only_on_request(source, tmp_path):
    done = shardwright.convert(source, tmp_path / "a", resize="buckets:512")
    assert done.buckets == {"192x96": 11, "96x96": 7, "64x128": 4, "384x96": 1}
    done = shardwright.convert(source, tmp_path / "b", resize="buckets:512", upscale=True)
    assert done.buckets["512x512"] == 7


def test_validate_holds_the_list_of_buckets_against_the_records(source, out):
    shardwright.convert(source, out, resize="buckets:64")
    held = meta(out)
    held["splits"]["train"]["shards"][0]["buckets"].reverse()
    put(out / "dataset.json", json.dumps(held))
    assert "wrong_size" in [problem.kind for problem in shardwright.validate(out).problems]


@settings(max_examples=200)
@given(
    st.lists(st.integers(0, 4), min_size=1, max_size=60),
    st.integers(1, 9),
    st.integers(1, 5),
    st.booleans(),
)
def test_an_epoch_has_each_sample_once_and_is_even_over_the_ranks(shapes, batch, ranks, drops):
    shapes, places = np.array(shapes, np.uint16), np.arange(len(shapes))
    try:
        dealt = batch_plan.by_shape(places, shapes, batch, drops, ranks)
        if not shapes.any():
            dealt = batch_plan.equal_batches(places, batch, drops, ranks)
    except shardwright.UsageError:
        assert not drops and len(shapes) < ranks + sum(-(-n // batch) for n in np.bincount(shapes))
        return
    numbers = dealt.steps * ranks + dealt.ranks
    batches = [dealt.places[numbers == number] for number in np.unique(numbers)]
    assert len(batches) == ranks * batch_plan.count_batches(
        np.bincount(shapes), batch, drops, ranks
    )
    assert all(len({*shapes[one]}) == 1 and len(one) <= batch for one in batches)
    seen = sorted(number for one in batches for number in one)
    assert seen == sorted({*seen}) and all(len(one) == batch or not drops for one in batches)
    assert drops or seen == [*range(len(shapes))]


def ids_of(batches):
    return [list(batch["id"]) for batch in batches]


@pytest.mark.parametrize("workers", [0, 2])
def test_torch_gives_each_rank_equally_many_batches(dataset, workers):
    def epoch(rank, number=0):
        reader = dataset.torch(batch=4, shuffle=True, rank=rank, world_size=3, channels_first=True)
        reader.set_epoch(number)
        loader = DataLoader(reader, batch_size=None, num_workers=workers)
        batches = list(loader)
        assert len(batches) == len(loader) == 3
        assert all(
            one["image"].shape[1:] == (3, one["height"][0], one["width"][0]) for one in batches
        )
        return ids_of(batches)

    assert sorted(name for rank in range(3) for batch in epoch(rank) for name in batch) == IDS
    assert epoch(0) == epoch(0) != epoch(0, 1)


@pytest.mark.parametrize("workers", [0, 2])
def test_torch_resumes_in_the_middle(dataset, workers):
    from torchdata.stateful_dataloader import StatefulDataLoader

    def loader(epoch):
        (reader := dataset.torch(batch=3, shuffle=True, flip=True)).set_epoch(epoch)
        return StatefulDataLoader(reader, batch_size=None, num_workers=workers)

    whole, first, second = list(loader(5)), loader(5), loader(0)
    for _ in zip(range(3), first, strict=False):
        state = first.state_dict()
    second.load_state_dict(state)
    rest = list(second)
    assert ids_of(rest) == ids_of(whole[3:])
    assert all(a["image"].equal(b["image"]) for a, b in zip(rest, whole[3:], strict=True))


def test_a_loader_that_would_batch_again_is_refused(dataset):
    for batch_size in (1, 4):
        with pytest.raises(shardwright.UsageError, match="batch_size=None"):
            next(iter(DataLoader(dataset.torch(batch=4), batch_size=batch_size)))


def test_tensorflow_gives_batches_of_one_shape_and_resumes(dataset, tf, tmp_path):
    data = dataset.tf(batch=4, shuffle=True, seed=1, flip=True)
    epochs = [[list(one["id"].numpy()) for one in data] for _ in range(2)]
    assert epochs[0] != epochs[1] and len(data) == len(epochs[0]) == 7
    assert all(sorted(name for batch in epoch for name in batch) == IDS for epoch in epochs)
    for batch in data:
        assert {*batch["width"].numpy()} == {batch["image"].shape[2]}
        assert {*batch["height"].numpy()} == {batch["image"].shape[1]}
    batches = iter(data)
    next(batches), next(batches)
    saved = (checkpoint := tf.train.Checkpoint(batches=batches)).write(str(tmp_path / "c"))
    rest = [list(one["id"].numpy()) for one in batches]
    checkpoint.read(saved)
    assert [list(one["id"].numpy()) for one in batches] == rest and len(rest) == 5
    assert {len(one["id"]) for one in dataset.tf(batch=4, repeat=True).take(20)} == {4}


@pytest.mark.parametrize(
    "options", [{"format": "webdataset"}, {"format": "parquet"}, {"compression": "gzip"}], ids=str
)
def test_buckets_survive_a_change_of_format_and_a_slice(source, tmp_path, out, options):
    first = shardwright.convert(source, tmp_path / "first", resize="buckets:64", shards=2)
    assert shardwright.convert(tmp_path / "first", out, **options).buckets == first.buckets
    dataset = shardwright.open(out)
    wanted = sorted(one["id"] for one in dataset.records("train[3:-2]"))
    assert sorted(n for b in dataset.torch("train[3:-2]", batch=5) for n in b["id"]) == wanted
    assert sorted(n for b in dataset.tf("train[3:-2]", batch=5) for n in b["id"].numpy()) == wanted


def test_boxes_follow_and_batches_need_no_size_keys(tmp_path, out, source):
    recipe = '[features.image]\ntype = "image"\nresize = "buckets:64"\n[features.b]\ntype = "boxes"'
    rows = [
        {"image": f"{n}.jpg", "label": "a", "xmin": 0, "ymin": h / 4, "xmax": w, "ymax": h / 2}
        for n, (w, h) in enumerate(SIZES)
    ]
    shardwright.convert(rows + rows[:1], out, put(tmp_path / "r.toml", recipe), image_root=source)
    batches = list(shardwright.open(out).tf(batch=8))
    assert sorted(len(one["image"]) for one in batches) == [1, 3, 4, 7, 8]
    assert all(
        one["b/bbox"][0, 0].numpy() == pytest.approx([0.25, 0, 0.5, 1], abs=0.03) for one in batches
    )


def test_buckets_and_captions_under_the_hostile_replay(bucket, dataflow, tmp_path, out):
    for number, size in enumerate(SIZES[9:20]):
        put(tmp_path / f"in/3_a/{number}.jpg", encoded(photo(number, size)))
        put(tmp_path / f"in/3_a/{number}.txt", f"größe {number}")
    dataflow.seed, options = 2, {"resize": "buckets:64", "shards": 2}
    source = bucket.upload(tmp_path / "in", "in")
    done = shardwright.convert(source, f"{bucket.url}/out", beam_args=dataflow.flags, **options)
    assert done.buckets == shardwright.convert(tmp_path / "in", out, **options).buckets
    assert bucket.files("out") == files(out)
    assert (
        sum(len(b["caption"]) for b in shardwright.open(f"{bucket.url}/out").torch(batch=4)) == 11
    )
