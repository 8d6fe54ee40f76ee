import json

import numpy as np
import pytest
import tifffile
from helpers import examples, notes, put, shards, write_csv
from PIL import Image

import shardwright


def convert(tmp_path, arrays, settings="", **options):
    for number, array in enumerate(arrays):
        np.save(tmp_path / f"{number}.npy", array)
    source = write_csv(tmp_path / "m.csv", [["path"], *([f"{n}.npy"] for n in range(len(arrays)))])
    recipe = put(tmp_path / "r.toml", f'[features.x]\ntype = "array"\n{settings}')
    shardwright.convert(
        source, tmp_path / "out", recipe, max_rejected="100%", no_shuffle=True, **options
    )
    assert shardwright.validate(tmp_path / "out").ok
    return [one["x"] for one in shardwright.open(tmp_path / "out").records()]


def test_real_tiffs_keep_every_band_and_bit(data, tmp_path, tf):
    import cv2

    expected = {
        "RGBA.uint16.tif": (4, "uint16"),
        "import-tiff-test2.tiff": (5, "float32"),
        "int16_rgb.tif": (3, "int16"),
        "cat-3113513_640_multichannel.tif": (6, "uint8"),
        "tiff_tiled_planar_16bit_RGB.tiff": (3, "uint16"),
        "rgb-3c-16b.tiff": (3, "uint16"),
        "16bit.MM.cropped.tif": (1, "uint16"),
        "gradient-1c-64b-float.tiff": (1, "float64"),
    }
    recipe, found = put(tmp_path / "r.toml", '[features.x]\ntype = "array"'), {}
    for name, (bands, dtype) in expected.items():
        source = write_csv(tmp_path / "m.csv", [["path"], [data / "formats/tiff" / name]])
        shardwright.convert(source, tmp_path / name, recipe)
        found[name] = np.atleast_3d(
            tf.io.parse_tensor(examples(shards(tmp_path / name))[0]["x"][0], dtype)
        )
        assert found[name].shape[2] == bands
    for name in ("rgb-3c-16b.tiff", "16bit.MM.cropped.tif", "gradient-1c-64b-float.tiff"):
        theirs = cv2.imread(str(data / "formats/tiff" / name), cv2.IMREAD_UNCHANGED)
        np.testing.assert_array_equal(found[name], np.atleast_3d(theirs)[..., ::-1])


def test_real_scenes_with_their_mask(data, tmp_path, out):
    recipe = """
features.scene = { type = "array", from = "scenes", slice = "3, :, :, 1:4", encoding = "raw" }
features.cover = { type = "array", from = "cover", dtype = "uint8", mask = true }
"""
    source = put(tmp_path / "m.csv", "scenes,cover\nREFERENCE_SCENES.npy,LULC.npy\n")
    shardwright.convert(
        source, out, put(tmp_path / "r.toml", recipe), image_root=data / "formats/npy"
    )
    (one,) = shardwright.open(out).records()
    np.testing.assert_array_equal(
        one["scene"], np.load(data / "formats/npy/REFERENCE_SCENES.npy")[3, :, :, 1:4], strict=True
    )
    np.testing.assert_array_equal(one["cover"], np.load(data / "formats/npy/LULC.npy"))


def test_one_file_or_a_file_a_band(tmp_path, out):
    cube = np.arange(24, dtype=">u2").reshape(2, 4, 3) * 2000
    np.savez_compressed(tmp_path / "a.npz", cube=cube, other=[1])
    np.save(tmp_path / "a0.npy", np.asfortranarray(cube[..., 0]))
    tifffile.imwrite(
        tmp_path / "a12.tif",
        cube[..., 1:].transpose(2, 0, 1),
        planarconfig="separate",
        photometric="minisblack",
    )
    recipe = """
features.whole = { type = "array", from = "{id}.npz", member = "cube" }
features.stacked = { type = "array", from = ["{id}0.npy", "{id}12.tif"] }
"""
    shardwright.convert(put(tmp_path / "m.csv", "id\na\n"), out, put(tmp_path / "r.toml", recipe))
    (one,) = shardwright.open(out).records()
    assert one["whole"].tolist() == one["stacked"].tolist() == cube.tolist()


GOOD = np.ones((2, 2), np.float32)


@pytest.mark.parametrize(
    ("bad", "settings", "reason", "filled"),
    [
        (np.ones((2, 3), np.float32), 'encoding = "raw"', "wrong_shape", None),
        (np.ones((2, 2), np.float64), "", "wrong_type", None),
        (np.array([[{}]]), "", "wrong_type", None),
        (np.float32([[1, np.nan], [1, 1]]), "", "not_finite", 7),
        (np.float32([[1, -9999], [1, 1]]), "nodata = -9999", "not_finite", 7),
        (np.float32([[1, 70_000], [1, 1]]), 'dtype = "float16"', "overflow", 7),
        (np.float32([[1, 255.6], [1, 1]]), 'dtype = "uint8"', "overflow", 7),
        (np.int64([[1, -1], [1, 1]]), 'dtype = "uint64"', "overflow", 7),
        (np.float32([[1, 2**63], [1, 1]]), 'dtype = "int64"', "overflow", 7),
    ],
)
def test_bad_values_reject_the_row_unless_filled(tmp_path, bad, settings, reason, filled):
    assert len(convert(tmp_path, [bad, GOOD, GOOD], settings)) == 2
    assert [(n["row"], n["reason"]) for n in notes(tmp_path / "out")] == [("2", reason)]
    if filled:
        assert convert(tmp_path, [bad, GOOD, GOOD], f"{settings}\nfill = 7", overwrite=True)[
            0
        ].tolist() == [[1, 7], [1, 1]]


def test_batches_close_over_rejected_rows(tmp_path):
    arrays = [GOOD * n for n in range(7)]
    arrays[1] = GOOD * np.nan
    assert [x[0, 0] for x in convert(tmp_path, arrays, 'encoding = "raw"', batch=4)] == [
        0,
        2,
        3,
        4,
        5,
        6,
    ]
    assert [len(one["x"][0]) // 16 for one in examples(shards(tmp_path / "out"))] == [4, 2]


def test_stats_equal_numpy_and_feed_a_recipe(tmp_path, cli):
    chance = np.random.default_rng(0)
    # A large mean with a small spread ruins the sum-of-squares formula.
    arrays = [chance.normal([1e9, 0, -5], [1, 1e-3, 7], (1 + n % 5, 4, 3)) for n in range(600)]
    convert(tmp_path, arrays)
    result = cli("stats", tmp_path / "m.csv", "--recipe", tmp_path / "r.toml", "--json")
    found, values = json.loads(result.out)["features"]["x"], np.concatenate(arrays).reshape(-1, 3)
    np.testing.assert_allclose(found["mean"], values.mean(axis=0), rtol=1e-12)
    np.testing.assert_allclose(found["variance"], values.var(axis=0), rtol=1e-7)
    put(tmp_path / "stats.json", result.out)
    normal = np.concatenate(
        convert(tmp_path, arrays, 'stats = "stats.json"', overwrite=True)
    ).reshape(-1, 3)
    np.testing.assert_allclose(
        [normal.mean(axis=0), normal.std(axis=0)], [[0] * 3, [1] * 3], atol=1e-4
    )


def test_stats_of_images(pets, cli):
    (pets.parent / "img/005.jpg").unlink()
    found = json.loads(cli("stats", pets, "--json").out)
    values = np.concatenate([np.asarray(Image.open(p), float) for p in pets.parent.glob("img/*")])
    np.testing.assert_allclose(
        found["features"]["image"]["variance"], values.var(axis=(0, 1)), rtol=1e-10
    )
    assert (found["rows"], [note["row"] for note in found["rejected"]]) == (11, ["7"])


@pytest.mark.parametrize(("masked", "keys"), [(range(7, 9), {"x", "y"}), ((), {"x"})])
def test_an_optional_array_is_never_dropped_unsaid(tmp_path, out, masked, keys):
    for number in range(9):
        np.save(tmp_path / f"{number}.npy", np.zeros((2, 2)))
    for number in masked:
        np.save(tmp_path / f"{number}y.npy", np.ones((2, 2)))
    source = write_csv(tmp_path / "m.csv", [["id"], *([n] for n in range(9))])
    recipe = put(
        tmp_path / "r.toml",
        'features.x = {type = "array", from = "{id}.npy"}\n'
        'features.y = {type = "array", from = "{id}y.npy", optional = true}',
    )
    summary = shardwright.convert(source, out, recipe, max_rejected="100%")
    assert set(next(shardwright.open(out).records())) == keys
    assert summary.rejected == 7 if masked else "no files for 'y'" in summary.warnings[0]


@pytest.mark.parametrize("splits", ["", "stratify = true", "rename = {val = 'dev', train = 'fit'}"])
def test_stats_of_a_split_that_the_recipe_makes(pets, out, tmp_path, cli, splits):
    features = '[features.image]\ntype="image"\nencoding="png"\n[features.label]\ntype="label"'
    text = f"seed = 3\n{features}\n[splits]\nratios = {{train = 0.5, val = 0.5}}\n{splits}"
    recipe, name = put(tmp_path / "r.toml", text), "fit" if "fit" in splits else "train"
    shardwright.convert(pets, out, recipe)
    pixels = np.array([one["image"] for one in shardwright.open(out).records(name)], float)
    found = json.loads(cli("stats", pets, "--recipe", recipe, "--only-split", name, "--json").out)
    assert found["rows"] == len(pixels) < 12
    np.testing.assert_allclose(found["features"]["image"]["mean"], pixels.mean(axis=(0, 1, 2)))
    result = cli("stats", pets, "--recipe", recipe, "--only-split", "tset")
    assert result.status == 2 and "no split 'tset'" in result.err


@pytest.mark.parametrize(
    "options", [["--limit", 5], ["--limit", 5, "--no-shuffle"], ["--labels", "two.txt"]]
)
def test_stats_measures_the_rows_that_convert_takes(pets, out, cli, monkeypatch, options):
    monkeypatch.chdir(put(pets.with_name("two.txt"), "cat\ndog").parent)
    cli("convert", pets, out, "--encoding", "png", "--max-rejected", "4", *options)
    pixels = np.array([one["image"] for one in shardwright.open(out).records()], float)
    found = json.loads(cli("stats", pets, "--json", *options).out)
    np.testing.assert_allclose(found["features"]["image"]["mean"], pixels.mean(axis=(0, 1, 2)))
