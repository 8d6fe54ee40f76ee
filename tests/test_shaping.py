import json

import numpy as np
import pytest
from helpers import (
    COMMAND,
    encoded,
    examples,
    files,
    meta,
    notes,
    photo,
    psnr,
    put,
    run,
    shards,
    write_csv,
)
from PIL import Image, ImageOps

import shardwright

STEPS = """
import numpy as np
import shardwright
from helper import GAIN

def brighter(pixels):
    return np.minimum(pixels, 200) + np.uint8(GAIN)

def by_row(pixels, row):
    if row["Label"] == "emu":
        raise shardwright.Skip("no birds")
    return np.full_like(pixels, len(row["note"]))

def broken(pixels, row):
    return pixels[::2] if "005" not in row["path"] else {}["key"]
"""


def by_id(out, key="image"):
    return {one["id"].decode(): one[key] for one in shardwright.open(out).records()}


@pytest.fixture
def steps(tmp_path):
    put(tmp_path / "code/helper.py", "GAIN = 10")
    return put(tmp_path / "code/steps.py", STEPS)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_step_gets_upright_pixels_before_the_resize(tmp_path, out, orientation):
    path = put(tmp_path / "in/a/x.png", encoded(photo(0), "PNG", orientation))
    upright, seen = np.asarray(ImageOps.exif_transpose(Image.open(path))), []

    def left_half(pixels):
        seen.append(pixels.copy())
        pixels[:] = 0  # It is the step's own.
        return Image.fromarray(seen[-1][:32, :16])

    shardwright.convert(tmp_path / "in", out, transform=left_half, resize="long:16", encoding="png")
    assert all((one == upright).all() for one in seen)
    expected = Image.fromarray(upright[:32, :16]).resize((8, 16), Image.Resampling.LANCZOS)
    assert psnr(by_id(out)["a/x.png"], expected) > 45
    assert shardwright.validate(out).ok


def test_the_code_is_part_of_what_a_rerun_compares(pets, steps, out, tmp_path):
    def convert(into=out):
        return shardwright.convert(
            pets, into, transform=f"{steps}:brighter", encoding="png", reuse_transformed=True
        )

    assert (convert().decoded, convert().decoded) == (12, 0)
    before = by_id(out)["img/000.jpg"]
    for path, old, new in (
        (steps.with_name("helper.py"), "10", "300 - 270"),
        (steps, "200", "100"),
    ):
        put(path, path.read_text().replace(old, new))
        assert convert().changes.changed == 12
    assert (by_id(out)["img/000.jpg"] == np.minimum(before - 10, 100) + 30).all()
    convert(tmp_path / "fresh")
    assert files(out) == files(tmp_path / "fresh")
    assert meta(out)["recipe"]["features"]["image"]["transform"] == "steps.py:brighter"


def test_a_callable_is_compared_with_what_it_closes_over(pets, out):
    def convert(level):
        options = {"transform": lambda p: np.full_like(p, level), "reuse_transformed": True}
        return shardwright.convert(pets, out, **options).decoded

    assert [convert(level) for level in (1, 1, 2)] == [12, 0, 12]


def test_a_step_reads_cells_and_leaves_rows_out(pets, steps, out):
    lines = pets.read_text().splitlines()
    put(pets, "\n".join([lines[0] + ",Note", *(line + ",abc" for line in lines[1:])]))
    done = shardwright.convert(pets, out, transform=f"{steps}:by_row", encoding="png")
    assert (done.written, done.filtered, done.warnings) == (8, 4, [])
    assert {(n["reason"], n["detail"]) for n in notes(out, "filtered")} == {
        ("transform", "no birds")
    }
    put(pets, pets.read_text().replace("000.jpg,cat,abc", "000.jpg,cat,abcde"))
    options = {"transform": f"{steps}:by_row", "encoding": "png", "reuse_transformed": True}
    assert shardwright.convert(pets, out, **options).decoded == 1
    assert sorted(int(pixels.max()) for pixels in by_id(out).values()) == [3] * 7 + [5]
    report = shardwright.validate(out, against_sources=True)
    assert report.ok and "not_compared" in {warning.kind for warning in report.warnings}


def test_an_exception_stops_the_job_and_names_the_row(pets, steps, out):
    result = run(*COMMAND, "convert", pets, out, "--transform", "steps:broken", cwd=steps.parent)
    assert result.status == 1 and "Traceback" not in result.err
    assert (
        "Row 7 (img/005.jpg)" in result.err and "KeyError: 'key' (steps.py, line 15)" in result.err
    )
    assert not (out / "dataset.json").exists()


@pytest.mark.parametrize(
    ("step", "said"),
    [
        (lambda p: None, "gave None"),
        (lambda p: p / 255, "gave float64"),
        (lambda p: p.transpose(2, 0, 1), r"shape \[3, 48, 64\]"),
        (lambda p, row, more: p, "too many arguments"),
        ("absent.py:f", "no file"),
        ("absent:f", "cannot be imported"),
        ("numpy:flipdu", "no function 'flipdu'"),
        ("numpy", "names no function"),
    ],
)
def test_a_wrong_step_is_explained(pets, out, step, said):
    with pytest.raises(shardwright.ShardwrightError, match=said):
        shardwright.convert(pets, out, transform=step)


def test_code_runs_only_on_request(pets, out, tmp_path, cli):
    mark = tmp_path / "ran"
    put(tmp_path / "r/step.py", f"open({str(mark)!r}, 'w').close()\ndef f(p): return 255 - p")
    text = cli("recipe", "default").out.replace('"image"\n', '"image"\ntransform = "step.py:f"\n')
    recipe = put(tmp_path / "r/recipe.toml", text)
    refused = cli("convert", pets, out, "--recipe", recipe)
    assert refused.status == 2 and "--allow-code" in refused.err
    assert cli("audit", pets, "--recipe", recipe).status == 0 and not mark.exists()
    assert cli("convert", pets, out, "--recipe", recipe, "--allow-code").status == 0
    mark.unlink()
    for command in (
        ["validate", out, "--against-sources"],
        ["audit", out],
        ["convert", out, tmp_path / "again"],
        ["preview", out, "--against-sources", "-o", tmp_path / "p.png"],
    ):
        assert run(*COMMAND, *command, cwd=tmp_path / "r").status == 0
    assert not mark.exists()


def test_a_step_that_changes_the_size_is_refused_beside_boxes(pets, out):
    boxes = write_csv(
        pets.with_name("boxes.csv"),
        [("image", "label", "x", "y", "w", "h"), ("img/000.jpg", "cat", 1, 2, 30, 20)],
    )
    with pytest.raises(shardwright.UsageError, match="from 64x48 to 64x24"):
        shardwright.convert(boxes, out, "detection", transform=lambda p: p[::2])
    assert shardwright.convert(boxes, out, "detection", transform=lambda p: 255 - p).written == 1


@pytest.mark.parametrize("kind", ["file", "callable"])
def test_a_step_reaches_the_workers_of_dataflow(
    pets, steps, out, bucket, replayed, monkeypatch, kind
):
    from shardwright.pipeline.runners import Runner

    monkeypatch.syspath_prepend(steps.parent)
    step = f"{steps}:brighter" if kind == "file" else __import__("steps").brighter
    shardwright.convert(pets, out, transform=step)
    start = Runner.run

    def without_the_files(*arguments):
        steps.parent.rename(steps.parent.with_name("gone"))
        return start(*arguments)

    monkeypatch.setattr(Runner, "run", without_the_files)
    source = bucket.upload(pets.parent, "in") + "/pets.csv"
    shardwright.convert(source, f"{bucket.url}/out", transform=step, beam_args=replayed)
    assert bucket.files("out") == files(out)


@pytest.mark.parametrize(
    ("header", "cells", "options", "box"),
    [
        ("xmin,ymin,xmax,ymax", "4,6,24,16", {}, (4, 6, 24, 16)),
        ("xmin,ymin,xmax,ymax", "4,6,24,16", {"crop_margin": 5}, (0, 1, 29, 21)),
        ("xmin,ymin,xmax,ymax", "4,6,24,16", {"crop_margin": "10%"}, (2, 5, 26, 17)),
        ("xmin,ymin,xmax,ymax", "4,6,24,16", {"crop_margin": 0.1}, (2, 5, 26, 17)),
        ("X Min,Y Min,X Max,Y Max", "0.25,0.25,0.5,1", {}, (12, 16, 24, 64)),
        ("xmin,xmax,ymin,ymax", "4,24,6,16", {}, (4, 6, 24, 16)),
        ("y1,x1,y2,x2", "6,4,16,24", {}, (4, 6, 24, 16)),
        ("top,left,width,height", "6,4,20,10", {}, (4, 6, 24, 16)),
        ("bbox_x,bbox_y,w_px,h_px", "4,6,20,10", {}, (4, 6, 24, 16)),
        ("x,y,width,height", "4,6,20,10", {}, (4, 6, 24, 16)),
        ("x_center,y_center,w,h", "14,11,20,10", {}, (4, 6, 24, 16)),
        ("bbox", '"[4, 6, 20, 10]"', {"box_format": "xywh"}, (4, 6, 24, 16)),
        ("xmin,ymin,xmax,ymax", "4,6,99,16", {}, (4, 6, 48, 16)),
    ],
)
def test_a_crop_is_of_the_upright_image(tmp_path, out, header, cells, options, box):
    path = put(tmp_path / "a.png", encoded(photo(0), "PNG", 6))
    source = put(tmp_path / "m.csv", f"path,label,{header}\na.png,cat,{cells}\n")
    shardwright.convert(source, out, crop=header, encoding="png", **options)
    assert np.array_equal(by_id(out)["a.png"], ImageOps.exif_transpose(Image.open(path)).crop(box))
    assert shardwright.validate(out, against_sources=True).ok


def test_a_changed_or_bad_crop_concerns_its_own_row(pets, out):
    rows = [(f"img/00{n}.jpg", "ab"[n % 2], 0, 0, 20, 20) for n in range(5)]
    source = write_csv(pets, [("path", "label", *"abcd"), *rows])
    shardwright.convert(source, out, crop="a,b,c,d")
    rows[:4] = [
        (*row[:2], *box)
        for row, box in zip(
            rows, [(0, 0, 9, 30), ("",) * 4, (9, 9, 2, 2), (70, 0, 80, 9)], strict=False
        )
    ]
    write_csv(source, [("path", "label", *"abcd"), *rows])
    done = shardwright.convert(source, out, crop="a,b,c,d", max_rejected=3)
    assert (done.decoded, [line["reason"] for line in notes(out)]) == (1, ["bad_box"] * 3)
    assert by_id(out)["img/000.jpg"].shape == (30, 9, 3)


def test_each_object_becomes_a_record(pets, out, tmp_path):
    images = [
        {"id": n, "file_name": f"img/{n:03d}.jpg", "width": 64, "height": 48} for n in range(12)
    ]
    boxes = [
        {"id": 3 * n + k, "image_id": n, "category_id": 1 + k % 2, "bbox": [4 * k, n, 20, 10]}
        for n in range(11)
        for k in range(3)
    ]
    classes = [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]
    source = put(
        pets.with_name("coco.json"),
        json.dumps({"images": images, "annotations": boxes, "categories": classes}),
    )
    done = shardwright.convert(
        source, out, "crops", encoding="png", split="train=0.5,val=0.5", stratify=True
    )
    assert (done.written, done.reasons) == (33, {"filtered": {"no_objects": 1}})
    dataset, splits = shardwright.open(out), {}
    for split in dataset.splits:
        for one in dataset.records(split):
            n, k = map(int, one["id"].split(b"#"))
            whole = np.asarray(Image.open(pets.parent / f"img/{n:03d}.jpg"))
            assert np.array_equal(one["image"], whole[n : n + 10, 4 * k - 4 : 4 * k + 16])
            assert dataset.labels[one["label"]] == ("dog", "cat")[k % 2]
            assert splits.setdefault(n, split) == split
    shardwright.convert(out, tmp_path / "again", folds=3)
    frame = shardwright.open(tmp_path / "again").to_pandas()
    assert set(frame.groupby(frame["id"].str.partition("#")[0])["split"].nunique()) == {1}
    assert shardwright.validate(out, against_sources=True).ok


@pytest.mark.parametrize(
    "name", ["voc", "yolo-splits", "cvat-task", "roboflow-coco", "open-images"]
)
def test_crops_has_as_many_records_as_detection_has_boxes(data, tmp_path, name):
    for recipe in ("detection", "crops"):
        shardwright.convert(data / "exports" / name, tmp_path / recipe, recipe, max_rejected="99%")
    boxes, crops = (shardwright.validate(tmp_path / one).splits for one in ("detection", "crops"))
    assert {k: s.boxes for k, s in boxes.items() if s.boxes} == {
        k: s.labels for k, s in crops.items()
    }


@pytest.mark.parametrize("encoding", ["jpeg", "png", "raw", "tensor"])
def test_grey_reads_back_as_one_channel(pets, out, tmp_path, encoding):
    shardwright.convert(pets, out, channels=1, encoding=encoding, resize="32x24")
    expected = (
        Image.open(pets.parent / "img/000.jpg")
        .convert("L")
        .resize((32, 24), Image.Resampling.LANCZOS)
    )
    assert psnr(by_id(out)["img/000.jpg"][..., 0], expected) > 35
    dataset = shardwright.open(out)
    assert dataset.tf().element_spec["image"].shape == (24, 32, 1)
    assert np.array_equal(next(iter(dataset.tf()))["image"], next(dataset.records())["image"])
    assert dataset.source(resize="crop:8", channels_first=True)[0]["image"].shape == (1, 8, 8)
    assert shardwright.validate(out, against_sources=True, report=tmp_path / "r.html").ok
    assert shardwright.audit(out).images == 12
    for channels in (None, 3):
        shardwright.convert(
            out, tmp_path / "again", resize="8x8", channels=channels, overwrite=True
        )
        assert by_id(tmp_path / "again")["img/000.jpg"].shape == (8, 8, channels or 1)


def test_a_grey_jpeg_passes_through(tmp_path, out):
    grey = encoded(photo(0).convert("L"))
    put(tmp_path / "in/a/grey.jpg", grey), put(tmp_path / "in/b/rgb.jpg", encoded(photo(1)))
    shardwright.convert(tmp_path / "in", out, channels=1, no_shuffle=True)
    assert examples(shards(out))[0]["image"] == [grey]
    assert shardwright.validate(out).ok


@pytest.mark.parametrize("window", ["minmax", "2%,98%", "p2,p98", "-160,1240"])
@pytest.mark.parametrize(
    "kind", ["uint16.png", "int16.tif", "float32.tif", "float32.npy", ">u2.tif"]
)
def test_a_window_brings_values_to_8_bits(tmp_path, out, cli, window, kind):
    import tifffile

    values = np.random.default_rng(0).integers(128, 2192, (20, 30)) - 500 * kind.startswith("int")
    save = {
        "png": lambda path, v: Image.fromarray(v).save(path),
        "tif": tifffile.imwrite,
        "npy": np.save,
    }
    save[kind[-3:]](tmp_path / f"a.{kind[-3:]}", values.astype(kind[:-4]))
    source = put(tmp_path / "m.csv", f"path\na.{kind[-3:]}\n")
    assert (
        cli("convert", source, out, "--window", window, "--channels", 1, "--encoding", "png").status
        == 0
    )
    ends = {"minmax": (values.min(), values.max()), "-160,1240": (-160, 1240)}
    low, high = ends.get(window, np.percentile(values, (2, 98)))
    (stored,) = by_id(out).values()
    assert np.array_equal(stored[..., 0], np.rint(((values - low) / (high - low)).clip(0, 1) * 255))


def test_a_window_leaves_gaps_black_and_8_bits_alone(tmp_path, out):
    import tifffile

    put(tmp_path / "in/a/photo.png", encoded(photo(0), "PNG"))
    values = np.array([[np.nan, -9999, 1, 2, 3]], np.float32)
    tifffile.imwrite(tmp_path / "in/a/dem.tif", values, extratags=[(42113, "s", 0, "-9999")])
    done = shardwright.convert(tmp_path / "in", out, window="minmax", encoding="png")
    assert by_id(out)["a/dem.tif"][0].tolist() == [[level] * 3 for level in (0, 0, 0, 128, 255)]
    assert np.array_equal(by_id(out)["a/photo.png"], photo(0))
    assert any("1 image(s) have 8 bits" in warning for warning in done.warnings)


def test_a_dry_run_shows_each_step(pets, steps, out, cli):
    options = [
        "--crop",
        "0,0,40,30",
        "--tile",
        16,
        "--transform",
        f"{steps}:brighter",
        "--resize",
        "8x8",
    ]
    said = cli("convert", pets, out, "--dry-run", *options).out
    assert (
        "64x48 > crop 40x30 at 0,0 > 3x2 tiles of 16x16 > steps.py:brighter 16x16 > resize 8x8"
        in said
    )
    assert "train 72" in said
