"""An image and its target: found without a flag, stored without loss, and aligned to the pixel."""

import json
import re
import shlex

import numpy as np
import pytest
import tifffile
from helpers import encoded, files, meta, notes, photo, put, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import shardwright


def png(pixels):
    return encoded(Image.fromarray(pixels), "PNG")


def noise(seed, size=(24, 16)):
    return np.random.default_rng(seed).integers(1, 256, (*size[::-1], 3), np.uint8)


def enlarged(pixels, factor):
    return np.asarray(pixels).repeat(factor, 0).repeat(factor, 1)


def make(folder, image="LR/{}.png", target="HR/{}.png", scales=(1, 2), count=4, pixels=None):
    for number in range(count):
        small = pixels(number) if pixels else np.asarray(photo(number, (24, 16)))
        put(folder / image.format(number), png(enlarged(small, scales[0])))
        put(
            folder / target.format(number),
            encoded(Image.fromarray(enlarged(small, scales[1])), "PNG", compress_level=1),
        )
    return folder


def stored(out):
    return {one["id"].decode(): one for one in shardwright.open(out).records()}


def assert_lossless(out, folder, image, target, count=4):
    found = stored(out)
    for number in range(count):
        for key, name in (("image", image), ("target", target)):
            wanted = np.asarray(Image.open(folder / name.format(number)))
            assert np.array_equal(found[image.format(number)][key], np.atleast_3d(wanted))


@pytest.mark.parametrize(
    ("image", "target"),
    [
        ("LR/{}.png", "HR/{}.png"),
        ("set/train/low_res/{}.png", "set/train/high_res/{}.png"),
        ("lq/val/{}.png", "gt/val/{}.png"),
        ("DIV2K_train_LR_bicubic/X2/000{}x2.png", "DIV2K_train_HR/000{}.png"),
        ("train/GOPR01/blur/{}.png", "train/GOPR01/sharp/{}.png"),
        ("noisy/{}_noisy.png", "clean/{}_clean.png"),
        ("input/{}.png", "target/{}.png"),
        ("conditioning_images/{}.png", "images/{}.png"),
        ("trainA/{}_A.png", "trainB/{}_B.png"),
        ("Low/low0000{}.png", "Normal/normal0000{}.png"),
        ("rain/rain-00{}.png", "norain/norain-00{}.png"),
        ("LR/wall_x{}.png", "HR/wall_x{}.png"),
    ],
)
def test_folders_of_pairs_need_no_flag(tmp_path, out, image, target):
    done = shardwright.convert(make(tmp_path / "in", image, target), out)
    assert (done.layout, done.labels, done.written) == ("pairs", 0, 4)
    wrapper = "set/" if image.startswith("set/") else ""
    assert_lossless(out, tmp_path / "in" / wrapper, image[len(wrapper) :], target[len(wrapper) :])
    assert list(done.splits) == ["val" if "val" in image else "train"]
    assert shardwright.validate(out, against_sources=True, strict=True).ok


def advised(cli, *command):
    """Follows the first advice of each refusal, until the command works."""
    command = list(command)
    while (result := cli(*command)).status:
        assert len(command) < 12, result.err
        advice = re.search(r"--layout pairs|--image \S+ --target \w+|--target right", result.err)
        assert advice, result.err
        command += shlex.split(advice[0])
    return command[3:]


def test_unknown_names_that_look_like_pairs_stop_with_advice(tmp_path, out, cli):
    source = make(tmp_path / "in", "fog/{}.png", "sun/{}.png")
    assert advised(cli, "convert", source, out) == [
        *("--layout", "pairs", "--image", "fog", "--target", "sun")
    ]
    assert_lossless(out, source, "fog/{}.png", "sun/{}.png")
    assert shardwright.convert(source, tmp_path / "b", target="Fog").written == 4
    assert_lossless(tmp_path / "b", source, "sun/{}.png", "fog/{}.png")
    assert shardwright.convert(source, tmp_path / "c", layout="folders").labels == 2


def test_classes_with_numbered_files_stay_classes(tmp_path, out):
    for at, name in enumerate(("cat", "dog", "blur", "sharp")):
        for number in range(4):
            put(
                tmp_path / f"{at // 2}/{name}/{number}.png",
                png(np.asarray(photo(10 * at + number))),
            )
    assert shardwright.convert(tmp_path / "0", out).label_names == ["cat", "dog"]
    with pytest.raises(shardwright.UsageError, match="may also be two classes"):
        shardwright.convert(tmp_path / "1", tmp_path / "other")


@pytest.mark.parametrize(
    "names",
    [
        "A B C D E",
        "clear cloudy rainy",
        "high low medium",
        "control high_dose low_dose",
        "bottle high_heels remote_control",
    ],
)
def test_classes_whose_names_could_be_sides_stay_classes(tmp_path, out, names):
    for at, name in enumerate(names.split()):
        for number in range(4):
            put(tmp_path / f"in/{name}/{number}.jpg", encoded(photo(10 * at + number)))
    assert shardwright.convert(tmp_path / "in", out).label_names == names.split()


def test_unlike_pictures_of_one_size_in_lq_and_hq_are_in_doubt(tmp_path, out):
    for number in range(8):
        put(tmp_path / f"in/{'lh'[number % 2]}q/{number // 2}.jpg", encoded(photo(number)))
    with pytest.raises(shardwright.UsageError, match="may also be two classes"):
        shardwright.convert(tmp_path / "in", out)


def test_several_images_of_one_target_share_it_and_a_split(tmp_path, out):
    for haze in ("1_0.9", "2_0.7", "3_0.8"):
        source = make(tmp_path / "in", f"hazy/{{}}_{haze}.png", "clear/{}.png", (1, 1), count=8)
    assert shardwright.convert(source, out, folds=2).written == 24
    assert_lossless(out, source, "hazy/{}_2_0.7.png", "clear/{}.png", count=8)
    table = shardwright.open(out).to_pandas()
    assert set(table.groupby(table["id"].str[5])["split"].nunique()) == {1}


def test_sides_whose_names_do_not_match_are_shown(tmp_path, out):
    source = make(tmp_path / "in", "LR/small{}.png", "HR/big{}.png")
    with pytest.raises(shardwright.UsageError, match=r"LR/small0\.png.*HR/big0\.png.*a table"):
        shardwright.convert(source, out, "pairs")


def test_depth_in_numpy_files_and_groups_by_folder(tmp_path, out):
    for number in range(8):
        put(tmp_path / f"in/room{number // 2}/rgb/{number}.png", png(noise(number)))
        np.save(put(tmp_path / f"in/room{number // 2}/depth/{number}.npy", ""), np.ones((16, 24)))
    done = shardwright.convert(tmp_path / "in", out, folds=2, group="{path|parent}")
    assert (done.layout, done.written) == ("pairs", 8)
    assert {float(one["target"].mean()) for one in stored(out).values()} == {1}


def test_shards_without_their_metadata_keep_a_depth_target(tmp_path, out):
    depth = np.random.default_rng(0).choice([517, 40_001], (16, 24)).astype(np.uint16)
    for number in range(3):
        put(tmp_path / f"in/rgb/{number}.png", png(noise(number)))
        put(tmp_path / f"in/depth/{number}.png", png(depth))
    shardwright.convert(tmp_path / "in", out)
    (shard,) = out.glob("*.tfrecord*")
    bare = put(tmp_path / "bare" / shard.name, shard.read_bytes())
    shardwright.convert(bare, tmp_path / "a", resize="crop:16")
    for one in shardwright.open(tmp_path / "a").records():
        assert np.array_equal(one["target"][..., 0], depth[:, 4:20])

    shardwright.convert(tmp_path / "in", tmp_path / "tars", format="webdataset")
    with pytest.raises(shardwright.UsageError, match="--recipe pairs"):
        shardwright.convert(tars := f"{tmp_path}/tars/*.tar", tmp_path / "b")
    shardwright.convert(tars, tmp_path / "b", "pairs")
    assert all(
        np.array_equal(one["target"][..., 0], depth) for one in stored(tmp_path / "b").values()
    )


def test_what_pairs_cannot_do_is_named(tmp_path, out):
    source = make(tmp_path / "in", "rgb/{}.png", "depth/{}.png", (3, 1))
    for options, said in (
        ({"resize": "buckets:64"}, "step of 8.*short:63"),
        ({"duplicates": "drop"}, "targets differ"),
    ):
        with pytest.raises(shardwright.UsageError, match=said):
            shardwright.convert(source, out, **options)
    shardwright.convert(source, out, resize="short:63")
    other = make(tmp_path / "more", "rgb/n{}.png", "depth/n{}.png", (1, 1))
    with pytest.raises(shardwright.UsageError, match=r"1 times in.*1/3 times in"):
        shardwright.convert(other, out, append=True)


def test_halves_keep_their_caption_files(tmp_path, out):
    for number in range(3):
        put(tmp_path / f"in/{number}.png", png(noise(number, (32, 16))))
        put(tmp_path / f"in/{number}.txt", f"turn it {number} times")
    shardwright.convert(tmp_path / "in", out, "pairs")
    assert stored(out)["2.png"]["caption"] == b"turn it 2 times"


def test_several_scales_must_be_chosen_between(tmp_path, out, cli):
    source = make(tmp_path / "in", "LR_bicubic/X2/{}x2.png", "HR/{}.png", (2, 4))
    make(source, "LR_bicubic/X4/{}x4.png", "HR/{}.png", (1, 4))
    assert advised(cli, "convert", source, out) == ["--image", "lr_bicubic_x2", "--target", "hr"]
    done = shardwright.convert(source, tmp_path / "b", "pairs", image="LR_bicubic/X4")
    assert_lossless(tmp_path / "b", source, "LR_bicubic/X4/{}x4.png", "HR/{}.png")
    assert "files_unused" in done.warning_codes
    assert shardwright.validate(tmp_path / "b", against_sources=True).ok


def test_a_picture_without_its_partner_or_of_another_size_costs_its_row(tmp_path, out):
    source = make(tmp_path / "in", count=8)
    (source / "HR/0.png").unlink(), (source / "LR/1.png").unlink()
    put(source / "HR/2.png", png(noise(0, (72, 48))))
    put(source / "HR/3.png", png(spare := noise(0, (49, 33))))
    done = shardwright.convert(source, out, max_rejected=3)
    assert sorted((line["id"], line["reason"]) for line in notes(out)) == [
        ("HR/1.png", "missing_file"), ("LR/0.png", "missing_file"), ("LR/2.png", "size_mismatch"),
    ]  # fmt: skip
    assert np.array_equal(stored(out)["LR/3.png"]["target"], spare[:32, :48])
    assert "pair_trimmed" in done.warning_codes


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        (("image", "target"), {}),
        (("LR", "HR"), {}),
        (("one", "two"), {"target": "two"}),
        (("path", "other"), {"recipe": "pairs", "image": "path"}),
    ],
)
def test_two_columns(tmp_path, out, columns, options):
    source = make(tmp_path / "in", "x/{}.png", "y/{}.png")
    rows = [(f"x/{n}.png", f"y/{n}.png") for n in range(4)]
    shardwright.convert(write_csv(source / "m.csv", [columns, *rows]), out, **options)
    assert_lossless(out, source, "x/{}.png", "y/{}.png")


def test_controlnets_own_layout_with_prompts(tmp_path, out):
    source = make(tmp_path / "in", "source/{}.png", "target/{}.png", (1, 1), pixels=noise)
    rows = (
        {"source": f"source/{n}.png", "target": f"target/{n}.png", "prompt": f"p{n}"}
        for n in range(4)
    )
    put(source / "prompt.json", "\n".join(map(json.dumps, rows)))
    shardwright.convert(source, out)
    assert_lossless(out, source, "source/{}.png", "target/{}.png")
    assert stored(out)["source/2.png"]["caption"] == b"p2"

    source = make(tmp_path / "files", "conditioning/{}.png", "images/{}.png")
    for number in range(4):
        put(source / f"images/{number}.txt", f"photo {number}")
    shardwright.convert(source, tmp_path / "b")
    assert stored(tmp_path / "b")["conditioning/3.png"]["caption"] == b"photo 3"


def test_rows_that_share_a_target_share_a_split(tmp_path, out):
    source = make(tmp_path / "in", count=24)
    rows = [(f"LR/{n}.png", f"HR/{n // 4}.png") for n in range(24)]
    shardwright.convert(write_csv(source / "m.csv", [("lr", "hr"), *rows]), out, folds=2)
    table = shardwright.open(out).to_pandas()
    assert set(table.groupby(table["id"].str[3:-4].astype(int) // 4)["split"].nunique()) == {1}


@pytest.mark.parametrize("target", [None, "left"])
def test_pix2pixs_halves(tmp_path, out, target):
    for name in ("train/1", "train/2", "val/1"):
        put(tmp_path / f"in/{name}.png", png(noise(len(name), (32, 16))))
    done = shardwright.convert(tmp_path / "in", out, "pairs", target=target)
    halves = np.split(noise(5, (32, 16)), 2, axis=1)[:: -1 if target else 1]
    one = stored(out)["val/1.png"]
    assert np.array_equal([one["image"], one["target"]], halves) and done.splits == {
        "train": 2,
        "val": 1,
    }
    assert shardwright.validate(out, against_sources=True).ok
    tiled = shardwright.convert(
        tmp_path / "in", tmp_path / "b", "pairs", target=target, tile=8, shards=3
    )
    assert (tiled.splits, tiled.reasons) == ({"train": 8, "val": 4}, {})


def test_files_that_are_not_two_squares_are_halved_only_on_request(pets, out, cli):
    assert advised(cli, "convert", pets.parent / "img", out, "--recipe", "pairs")[2:] == [
        "--target",
        "right",
    ]
    assert {one["target"].shape for one in stored(out).values()} == {(48, 32, 3)}


def ramps(size, scale):
    """Returns a float picture whose two first bands say where each pixel's middle lies."""
    y, x = (np.mgrid[: size[1] * scale, : size[0] * scale] + 0.5) / scale + 100
    return np.dstack([x, y, np.ones_like(x)]).astype(np.float32)


def assert_aligned(one, scales):
    """Each pixel of the smaller must lie where its pixels of the larger do on average."""
    small, large = sorted((np.asarray(one[key]) for key in ("image", "target")), key=np.size)
    factor, (height, width) = max(scales), small.shape[:2]
    assert large.shape == (height * factor, width * factor, 3)
    assert (np.shape(one["image"])[0] == height) == (scales[0] == 1)
    means = large.reshape(height, factor, width, factor, 3).mean(axis=(1, 3))
    assert np.allclose(means[..., 2], small[..., 2], atol=1e-3)  # The padding agrees.
    rows, columns = (np.flatnonzero(small[..., 2].any(axis=axis)) for axis in (1, 0))
    inner = np.s_[rows[0] + 4 : rows[-1] - 3, columns[0] + 4 : columns[-1] - 3, :2]
    assert np.abs(means[inner] - small[inner]).max(initial=0) < 0.15


def of_ramps(folder, size, scales):
    for name, scale in zip(("a", "b"), scales, strict=True):
        np.save(folder / f"{name}.npy", ramps(size, scale))
    return put(folder / "m.csv", "image,target\na.npy,b.npy\n")


SCALES = st.sampled_from([(1, 1), (1, 3), (1, 4), (2, 1), (4, 1)])
RESIZES = [None, "short:48", "long:64", "crop:48", "crop:64x48", "pad:64", "48x64", "buckets:64"]


@settings(max_examples=25)
@given(
    st.tuples(st.integers(41, 70), st.integers(41, 70)),
    SCALES,
    st.sampled_from(RESIZES),
    st.sampled_from([{}, {"crop": "3,5,38,39"}, {"tile": 36, "tile_overlap": 4}]),
)
def test_convert_keeps_a_pair_aligned(tmp_path_factory, size, scales, resize, cut):
    folder = tmp_path_factory.mktemp("ramps")
    shardwright.convert(
        of_ramps(folder, size, scales), folder / "out", "pairs", resize=resize, **cut
    )
    dataset = shardwright.open(folder / "out")
    for one in dataset.records():
        assert_aligned(one, scales)
        assert resize != "crop:64x48" or one["image"].shape[:2] == (48, 64)


@pytest.mark.parametrize("scales", [(1, 3), (4, 1)])
def test_the_readers_keep_a_pair_aligned(tmp_path, out, scales):
    shardwright.convert(of_ramps(tmp_path, (67, 45), scales), out, "pairs")
    dataset = shardwright.open(out)
    for resize in RESIZES[:-1]:
        for seed, random in enumerate(({}, {"random_crop": True, "flip": True}, {"flip": True})):
            for read in (dataset.tf, dataset.torch, dataset.source):
                (one,) = read(resize=resize, seed=seed, **random)
                assert_aligned(one, scales)
    images, targets = next(iter(batches := dataset.tf(resize="crop:48", pairs=True, batch=1)))
    assert batches.element_spec[1].shape[1] == targets.shape[1] == 48 * scales[1] // scales[0]
    assert images.shape[1] == 48


@pytest.mark.parametrize(
    "options", [{"tile": 8}, {"crop": "1,2,9,11"}, {"resize": "crop:16", "filter": "nearest"}]
)
def test_cuts_of_pictures_are_exact(tmp_path, out, options):
    shardwright.convert(make(tmp_path / "in", scales=(1, 3), pixels=noise), out, **options)
    assert shardwright.validate(out, against_sources=True, strict=True).ok
    dataset = shardwright.open(out)
    for read in (dataset.torch, dataset.tf):
        for image, target in read(random_crop=True, flip=True, pairs=True):
            assert np.array_equal(enlarged(image, 3), target)


def test_sizes_must_be_whole_in_a_smaller_target(tmp_path, out):
    source = make(tmp_path / "in", "rgb/{}.png", "depth/{}.png", (4, 1))
    for options in ({"resize": "crop:30"}, {"tile": 16, "tile_overlap": 2}):
        with pytest.raises(shardwright.UsageError, match="multiples of 4"):
            shardwright.convert(source, out, **options)
    shardwright.convert(source, out)
    with pytest.raises(shardwright.UsageError, match="multiples of 4"):
        shardwright.open(out).source(resize=30)


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_depth_keeps_every_bit_and_is_never_mixed(tmp_path, out, cli, dtype):
    depth = np.random.default_rng(0).choice([0, 517, 40_001], (16, 24, 1)).astype(dtype)
    for number in range(3):
        put(tmp_path / f"in/rgb/{number}.jpg", encoded(photo(number, (24, 16))))
        if dtype == "uint16":
            put(tmp_path / f"in/depth/{number}.png", png(depth[..., 0]))
        else:
            tifffile.imwrite(put(tmp_path / f"in/depth/{number}.tif", ""), depth[..., 0])
    for format in ("tfrecord", "arrayrecord", "webdataset", "parquet"):
        shardwright.convert(tmp_path / "in", out, encoding="jpeg", format=format, overwrite=True)
        dataset = shardwright.open(out)
        for read in (dataset.tf, dataset.torch):
            image, target = map(np.asarray, next(iter(read(pairs=True, scale="0-1"))))
            assert np.array_equal(target, depth) and target.dtype == dtype and image.max() <= 1
            _, target = next(iter(read(pairs=True, resize="pad:50", batch=2)))
            assert {*np.unique(target)} == {0, 517, 40_001}
        assert shardwright.validate(out, against_sources=True).ok
    shardwright.convert(out, tmp_path / "small", resize="crop:10")
    assert {*np.unique(stored(tmp_path / "small")["rgb/0.jpg"]["target"])} == {0, 517, 40_001}
    assert shardwright.validate(tmp_path / "small").ok
    assert cli("extract", out, tmp_path / "x").status == 0
    shardwright.convert(tmp_path / "x", tmp_path / "again")
    assert np.array_equal(stored(tmp_path / "again")["rgb/0.jpg"]["target"], depth)
    assert cli("preview", out, "-o", tmp_path / "p.png", "--against-sources").status == 0
    put(next((tmp_path / "in/depth").glob("2.*")), png(noise(0)))
    shardwright.convert(tmp_path / "in", tmp_path / "odd", max_rejected=1)
    assert [line["reason"] for line in notes(tmp_path / "odd")] == ["wrong_type"]


def test_the_dataset_of_pairs_through_its_life(tmp_path, out, cli):
    source, options = make(tmp_path / "in", count=6), {"resize": "short:12", "folds": 2}
    shardwright.convert(source, out, **options)
    assert meta(out)["requires"] == ["feature:pair"]
    put(source / "HR/1.png", png(noise(1, (48, 32))))
    done = shardwright.convert(source, out, **options)
    assert (done.decoded, done.changes.changed, done.changes.moved) == (1, 1, 0)
    shardwright.convert(source, tmp_path / "fresh", **options)
    assert files(out) == files(tmp_path / "fresh")
    assert shardwright.audit(out).images == shardwright.audit(source).images == 6
    assert set(json.loads(cli("stats", source, "--json").out)["features"]) == {"image", "target"}
    more = make(tmp_path / "more", "low_res/n{}.png", "high_res/n{}.png", count=2, pixels=noise)
    assert shardwright.convert(more, out, append=True).written == 8
    assert {one["target"].shape for one in stored(out).values()} == {(24, 36, 3)}
    shardwright.convert(make(tmp_path / "x4", scales=(1, 4)), tmp_path / "other")
    with pytest.raises(shardwright.UsageError, match="differ"):
        shardwright.convert([out, tmp_path / "other"], tmp_path / "merged")


def test_the_preview_shows_both(tmp_path, out):
    put(tmp_path / "in/LR/a.png", encoded(Image.new("RGB", (8, 8), "red"), "PNG"))
    put(tmp_path / "in/HR/a.png", encoded(Image.new("RGB", (16, 16), "blue"), "PNG"))
    shardwright.convert(tmp_path / "in", out)
    sheet = shardwright.open(out).preview(grid="1x1")
    assert [sheet.getpixel((sheet.width * n // 4, 100)) for n in (1, 3)] == [
        (255, 0, 0),
        (0, 0, 255),
    ]


def test_pairs_under_the_hostile_replay(bucket, dataflow, tmp_path, out):
    source, dataflow.seed = bucket.upload(make(tmp_path / "in"), "in"), 3
    shardwright.convert(source, f"{bucket.url}/out", beam_args=dataflow.flags, tile=8, shards=2)
    shardwright.convert(tmp_path / "in", out, tile=8, shards=2)
    assert bucket.files("out") == files(out)
