import io

import numpy as np
import pytest
import tifffile
from helpers import encoded, files, meta, notes, photo, put, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

import shardwright
from shardwright.imaging import rasters

IMAGE, MASK = "image/encoded", "image/segmentation/class/encoded"


def noise(shape, high=256, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(0, high, shape).astype(dtype)


def rebuilt(out, key):
    whole = None
    for one in shardwright.open(out).records():
        x, y, tile = one["tile/x"], one["tile/y"], one[key]
        if whole is None:
            whole = np.full(
                (one["tile/source_height"], one["tile/source_width"], *tile.shape[2:]), -1
            )
        held = whole[y : y + one["tile/height"], x : x + one["tile/width"]]
        assert ((held == -1) | (held == tile)).all()
        held[:] = tile
    return whole


@pytest.fixture
def by_windows(in_this_process, monkeypatch):
    monkeypatch.setattr(rasters, "SMALL_PIXELS", 4000)


@settings(max_examples=15)
@given(
    st.integers(1, 70),
    st.integers(1, 70),
    st.integers(9, 40),
    st.integers(0, 5),
    st.integers(1, 8),
    st.integers(3, 20),
)
def test_tiles_put_together_give_the_image_and_its_mask(
    tmp_path_factory, width, height, tile, overlap, turn, records
):
    folder = tmp_path_factory.mktemp("tiles")
    path = put(folder / "a.png", encoded(Image.fromarray(noise((height, width, 3))), "PNG", turn))
    upright = np.asarray(ImageOps.exif_transpose(Image.open(path)))
    Image.fromarray(mask := noise(upright.shape[:2], 5)).save(folder / "mask.png")
    done = shardwright.convert(
        put(folder / "m.csv", "image,mask\na.png,mask.png\n"),
        out := folder / "out",
        "segmentation",
        tile=tile,
        tile_overlap=overlap,
        encoding="png",
        records_per_shard=records,
    )
    assert np.array_equal(rebuilt(out, IMAGE), upright)
    assert np.array_equal(rebuilt(out, MASK)[..., 0], mask)
    sizes = [shard["records"] for shard in meta(out)["splits"]["train"]["shards"]]
    assert (done.read, done.written, done.decoded) == (1, 1, 1) and set(sizes[:-1]) <= {records}


@pytest.mark.parametrize(
    "layout",
    [
        {"tile": (32, 48), "compression": "zlib", "predictor": True},
        {"tile": (64, 64), "planarconfig": "separate", "bigtiff": True},
        {"rowsperstrip": 7, "compression": "lzw"},
        {"byteorder": ">"},
        {"planarconfig": "separate"},
    ],
)
def test_a_large_tiff_is_read_by_windows(tmp_path, out, by_windows, layout):
    pixels, mask = noise((150, 203, 3)), noise((150, 203), 4)
    planes = np.moveaxis(pixels, 2, 0) if "planarconfig" in layout else pixels
    tifffile.imwrite(tmp_path / "a.tif", planes, photometric="rgb", **layout)
    tifffile.imwrite(tmp_path / "mask.tif", mask, tile=(16, 16))
    source = put(tmp_path / "m.csv", "image,mask\na.tif,mask.tif\n")
    options = {"tile": 40, "tile_overlap": 8, "encoding": "png", "max_pixels": 2000, "shards": 2}
    assert shardwright.convert(source, out, "segmentation", **options).splits == {"train": 35}
    assert np.array_equal(rebuilt(out, IMAGE), pixels)
    assert np.array_equal(rebuilt(out, MASK)[..., 0], mask)
    report = shardwright.validate(out, against_sources=True, strict=True)
    assert report.ok and report.rows["samples"] == 35
    assert (
        shardwright.convert(source, out, "segmentation", seed=1, overwrite=True, **options).decoded
        == 0
    )


def test_a_jpeg_tiff_in_a_bucket(bucket, out, tmp_path, by_windows):
    pixels = np.asarray(photo(0, (200, 150)))
    tifffile.imwrite(file := io.BytesIO(), pixels, tile=(64, 64), compression="jpeg")
    bucket.put("in/a/slide.tif", file.getvalue())
    shardwright.convert(f"{bucket.url}/in", out, tile=50, encoding="png", max_pixels=2500)
    file.seek(0)
    assert np.array_equal(rebuilt(out, "image"), tifffile.imread(file))


def test_one_window_serves_all_tiles_of_an_image(tmp_path, out, by_windows):
    values = np.arange(100 * 120, dtype=np.uint16).reshape(100, 120) // 1200 * 100
    tifffile.imwrite(put(tmp_path / "in/a/x.tif", ""), values, tile=(32, 32))
    shardwright.convert(tmp_path / "in", out, tile=32, window="minmax", channels=1, encoding="png")
    assert np.array_equal(rebuilt(out, "image")[..., 0], np.rint(values / 900 * 255))


@pytest.mark.parametrize("name", ["a.npy", "a.tif"])
@pytest.mark.parametrize("encoding", ["raw", "tensor"])
def test_arrays_are_tiled(tmp_path, out, by_windows, name, encoding):
    values = noise((90, 100, 6), 9000, np.uint16)
    np.save(tmp_path / "a.npy", values)
    tifffile.imwrite(tmp_path / "a.tif", values, tile=(32, 32), planarconfig="contig")
    recipe = put(tmp_path / "r.toml", '[features.bands]\ntype = "array"\nslice = "..., 1:5"')
    shardwright.convert(
        put(tmp_path / "m.csv", f"path\n{name}\n"), out, recipe, tile=32, encoding=encoding
    )
    assert np.array_equal(rebuilt(out, "bands"), values[..., 1:5])
    assert shardwright.validate(out, against_sources=True).ok


def test_boxes_are_cut_along_and_empty_tiles_left_out(pets, out):
    rows = [("img/000.jpg", "cat", 10, 2, 20, 12), ("img/001.jpg", "", "", "", "", "")]
    source = write_csv(pets, [("image", "label", "xmin", "ymin", "xmax", "ymax"), *rows])
    done = shardwright.convert(
        source, out, "detection", tile=16, skip_empty_tiles=True, records_per_shard=5
    )
    found = {
        one["tile/x"]: (one["image/object/bbox"] * 16).round(3).tolist()
        for one in shardwright.open(out).records()
    }
    assert found == {0: [[2, 10, 12, 16]], 16: [[2, 0, 12, 4]]}
    assert (done.read, done.written, done.filtered) == (2, 1, 1)
    assert done.reasons == {"adjusted": {"tiles_left_out": 1}, "filtered": {"empty_tiles": 1}}
    assert any(warning.startswith("22 tile(s)") for warning in done.warnings)
    assert shardwright.validate(out, against_sources=True).ok


def test_a_step_may_skip_single_tiles(pets, out):
    def bright(pixels):
        if pixels.mean() < 128:
            raise shardwright.Skip("dark")
        return pixels

    done = shardwright.convert(pets, out, tile=16, transform=bright, encoding="png")
    means = [one["image"].mean() for one in shardwright.open(out).records()]
    assert done.written == 12 and 30 < len(means) < 114 and min(means) >= 128
    assert shardwright.validate(out, against_sources=True).ok
    assert (
        shardwright.convert(
            pets, out, tile=16, transform=bright, encoding="png", seed=1, overwrite=True
        ).splits
        == done.splits
    )


def test_tiles_share_a_split_and_are_updated(pets, out, tmp_path):
    options = {"tile": 16, "split": "train=0.5,val=0.5", "stratify": True, "records_per_shard": 30}
    lines = pets.read_text().splitlines(keepends=True)
    shardwright.convert(put(pets, "".join(lines[:-2])), out, **options)
    put(pets.parent / "img/010.jpg", encoded(photo(0))[:-200])
    done = shardwright.convert(put(pets, "".join(lines)), out, base=out, max_rejected=1, **options)
    assert (done.written, done.rejected, len(notes(out))) == (11, 1, 1)
    assert (done.changes.added, done.changes.removed, done.changes.changed, done.changes.moved) == (
        1,
        0,
        0,
        0,
    )
    assert done.decoded < 11
    frame = shardwright.open(out).to_pandas()
    assert set(frame.groupby("id")["split"].nunique()) == {1} and set(
        frame["id"].value_counts()
    ) == {12}
    report = shardwright.validate(out, against_sources=True)
    assert report.ok and not report.warnings
    shardwright.convert(pets, tmp_path / "fresh", base=out, fresh=True, max_rejected=1, **options)
    assert files(tmp_path / "fresh") == files(out)


def test_a_damaged_part_of_a_large_image_is_not_passed_over(tmp_path, out, by_windows):
    tifffile.imwrite(
        path := put(tmp_path / "in/a/x.tif", ""),
        noise((128, 128, 3)),
        tile=(32, 32),
        compression="zlib",
    )
    with tifffile.TiffFile(path) as tiff:
        at = tiff.pages[0].dataoffsets[1]
    put(path, path.read_bytes()[:at] + bytes(100) + path.read_bytes()[at + 100 :])
    with pytest.raises(shardwright.DataError, match="only in part"):
        shardwright.convert(tmp_path / "in", out, tile=32)
    done = shardwright.convert(tmp_path / "in", out, tile=32, max_rejected=1)
    assert (done.splits, done.reasons) == ({"train": 13}, {"adjusted": {"tiles_lost": 1}})
    assert shardwright.validate(out, against_sources=True).ok


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"tile_overlap": 4}, "needs --tile"),
        ({"tile": 8, "tile_overlap": 8}, "less than"),
        ({"tile": 0}, "--tile"),
        ({"window": "40"}, "not minmax"),
        ({"channels": 2}, "--channels"),
        ({"crop": "label"}, "--box-format"),
        ({"crop": "a,b"}, "four columns"),
        ({"crop": "a,b,c,d"}, "no column 'a'"),
        ({"crop_margin": 4}, "needs --crop"),
    ],
)
def test_wrong_options_are_refused(pets, out, options, said):
    with pytest.raises(shardwright.UsageError, match=said):
        shardwright.convert(pets, out, **options)


@pytest.mark.parametrize(
    ("dtype", "bands", "tags", "options"),
    [
        ("uint16", 1, {}, {}),
        ("uint16", 1, {}, {"window": "minmax"}),
        ("uint8", 4, {"extrasamples": ["assocalpha"]}, {}),
        ("uint8", 4, {"extrasamples": ["unassalpha"]}, {}),
    ],
)
def test_windows_give_the_pixels_of_the_whole(
    tmp_path, out, by_windows, dtype, bands, tags, options
):
    values = noise((400, 400, bands), 100 * np.dtype(dtype).itemsize ** 7, dtype)
    values[..., 3:] += 100
    values[399, 17, -1] = np.iinfo(dtype).max
    tifffile.imwrite(put(tmp_path / "in/a/x.tif", ""), values.squeeze(), tile=(16, 16), **tags)
    shardwright.convert(tmp_path / "in", out, tile=200, encoding="png", **options)
    shardwright.convert(tmp_path / "in", tmp_path / "whole", encoding="png", **options)
    assert (
        np.abs(
            rebuilt(out, "image") - next(shardwright.open(tmp_path / "whole").records())["image"]
        ).max()
        <= 1
    )


def test_tiles_as_a_source_are_not_cut_again(pets, out, tmp_path, cli):
    shardwright.convert(pets, out, tile=32)
    again = tmp_path / "again"
    assert sum(shardwright.convert(out, again, resize="8x8", folds=2).splits.values()) == 48
    assert not [w for w in shardwright.validate(again).warnings if w.kind == "repeated_id"]
    assert set(shardwright.open(again).to_pandas().groupby("id")["split"].nunique()) == {1}
    shardwright.convert(out, tmp_path / "table", format="parquet")
    assert shardwright.diff(out, tmp_path / "table").same
    cli("extract", out, tmp_path / "x")
    assert "img/000.jpg@32,16" in (tmp_path / "x/manifest.csv").read_text()


def test_a_child_process_reads_a_large_tiff_in_a_bucket_by_windows(bucket, out):
    pixels = np.asarray(photo(0, (5000, 4000)))
    tifffile.imwrite(file := io.BytesIO(), pixels, tile=(512, 512), compression="jpeg")
    bucket.put("in/a/slide.tif", file.getvalue())
    options = {"tile": 1000, "max_pixels": 2_000_000}  # It could not be decoded whole.
    assert shardwright.convert(f"{bucket.url}/in", out, **options).splits == {"train": 20}
    assert np.abs(rebuilt(out, "image")[::9, ::9] - pixels[::9, ::9].astype(int)).mean() < 2
