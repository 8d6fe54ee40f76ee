"""The machine's trouble is never an image's fault, and one image never ends the job."""

import gzip
import io
import json
import os
import struct
import sys
import zipfile
import zlib

import numpy as np
import pytest
import tifffile
from helpers import COMMAND, encoded, meta, notes, photo, put, run, succeed, write_csv
from PIL import Image

import shardwright
from shardwright.errors import Reject
from shardwright.imaging import decode

_CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (int(float(sys.argv.pop(1)) * 1e9),) * 2)
from shardwright.pipeline import cli
cli.run()
"""
linux = pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")


def capped(gigabytes, *arguments):
    result = run(sys.executable, "-c", _CAPPED, gigabytes, *arguments, OPENBLAS_NUM_THREADS="1")
    assert "Traceback" not in result.err and result.status in (0, 1, 2), result.err
    return result


def beside_a_good_one(folder, name, content):
    put(folder / "good.jpg", encoded(photo(0)))
    put(folder / name, content)
    return write_csv(folder / "m.csv", [("path", "label"), ("good.jpg", "a"), (name, "b")])


def reasons(out):
    return [line["reason"] for line in notes(out)]


@linux
@pytest.mark.parametrize(("kind", "options"), [("JPEG", {"progressive": True}), ("WEBP", {})])
def test_a_lack_of_memory_is_not_damage(tmp_path, out, kind, options):
    large = encoded(photo(1, (7000, 7000)), kind, subsampling=0, method=0, **options)
    command = ["convert", beside_a_good_one(tmp_path, "large", large), out, "--max-rejected", "1"]
    command += ["--resize", "short:4000"]
    for gigabytes in (0.4, 0.8):
        result = capped(gigabytes, *command)
        assert not (out / "rejected.csv").exists()
        assert result.status == 0 or "Memory ran out" in result.err
        assert result.status == 1 or gigabytes > 0.5
    succeed(*COMMAND, *command)
    assert meta(out)["rows"]["written"] == 2


@linux
@pytest.mark.parametrize("size", [(4_000_000, 1), (1, 4_000_000)])
def test_a_line_of_pixels(tmp_path, out, size):
    source = beside_a_good_one(tmp_path, "line.png", encoded(Image.new("L", size, 90), "PNG"))
    assert capped(1, "convert", source, out, "--resize", "224x224", "--no-shuffle").status == 0
    *_, line = shardwright.open(out).records()
    assert line["image"].shape == (224, 224, 3) and (line["image"] == 90).all()


@linux
def test_many_workers_share_one_budget(tmp_path, out):
    put(tmp_path / "a.png", encoded(Image.new("RGB", (9000, 9000), (9, 9, 9)), "PNG"))
    source = write_csv(tmp_path / "m.csv", [("id", "path"), *((n, "a.png") for n in range(8))])
    result = capped(2, "convert", source, out, "--resize", "short:64", "--workers", "16")
    assert result.status == 0 and meta(out)["rows"]["written"] == 8


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "L", "P", "1", "I;16"])
def test_strips_give_the_pixels_of_the_whole(mode, monkeypatch):
    noise = np.random.default_rng(0).bytes(4 * 97 * 61)
    image = Image.frombytes(mode, (97, 61), noise)
    if mode == "P":
        image.putpalette(noise[:768])
    data = encoded(image, "PNG", **({"transparency": 3} if mode in ("P", "L") else {}))
    whole = decode.to_rgb(decode.open_image(data, 10**6))
    monkeypatch.setattr(decode, "_STRIP_PIXELS", 3000)
    in_strips = decode.to_rgb(decode.open_image(data, 10**6))
    assert in_strips.shape[2] == 4
    np.testing.assert_array_equal(in_strips[..., :3], whole)


def test_a_jpeg_of_many_scans(tmp_path, out):
    sound = encoded(photo(1), progressive=True)
    last = sound[sound.rindex(b"\xff\xda") : -2]
    source = beside_a_good_one(tmp_path, "x.jpg", sound[:-2] + last * 100 + sound[-2:])
    put(tmp_path / "good.jpg", encoded(photo(1), progressive=True, comment=b"\xff\xda" * 99))
    shardwright.convert(source, out, max_rejected=1)
    assert [(line["path"], line["reason"]) for line in notes(out)] == [("x.jpg", "too_many_scans")]


def _zeros_deflated(start, blocks):
    """`start`, and then 16 MiB of zeros for each block. After a flush, blocks can be repeated."""
    packer = zlib.compressobj(wbits=-15)
    head, block = (
        packer.compress(part) + packer.flush(zlib.Z_FULL_FLUSH) for part in (start, bytes(1 << 24))
    )
    return head + block * blocks + packer.flush()


def _npz_with_a_false_size():
    np.save(array := io.BytesIO(), np.zeros((4, 4), np.uint8))
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("a.npy", _zeros_deflated(array.getvalue(), 200))
    data = bytearray(packed.getvalue())
    entry = data.rindex(b"PK\1\2")
    struct.pack_into("<H", data, entry + 10, zipfile.ZIP_DEFLATED)
    struct.pack_into("<I", data, entry + 24, len(array.getvalue()))
    return bytes(data)


def _tiff_of_3_gb():
    tiles = (zlib.compress(bytes(1 << 20)),) * 56 * 56
    options = {"shape": (56 << 10,) * 2, "dtype": "uint8", "tile": (1024, 1024)}
    tifffile.imwrite(file := io.BytesIO(), iter(tiles), compression="zlib", **options)
    return file.getvalue()


@linux
@pytest.mark.parametrize(
    ("make", "reason"), [(_npz_with_a_false_size, "undecodable"), (_tiff_of_3_gb, "too_large")]
)
def test_arrays_that_inflate_past_the_limit(tmp_path, out, make, reason):
    np.save(tmp_path / "good.npy", np.zeros((4, 4), np.uint8))
    put(tmp_path / "bad", make())
    source = write_csv(tmp_path / "m.csv", [["path"], ["good.npy"], ["bad"]])
    recipe = put(tmp_path / "r.toml", '[features.x]\ntype = "array"\nfrom = "path"')
    result = capped(2, "convert", source, out, "--recipe", recipe, "--max-rejected", "1")
    assert result.status == 0 and reasons(out) == [reason]


@linux
def test_manifests_that_inflate_past_the_limit(tmp_path, out):
    import openpyxl

    packed = put(tmp_path / "m.json.gz", gzip.compress(b"[") + gzip.compress(b" " * 2**24) * 300)
    result = capped(2, "convert", packed, out)
    assert result.status and "m.json.gz" in result.err and "limit" in result.err

    book = openpyxl.Workbook()
    book.active.append(["path"]), book.active.append(["a.jpg"]), book.save(saved := io.BytesIO())
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(tmp_path / "m.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'<row r="2"', b'<row r="10000000"'))
    result = capped(2, "convert", tmp_path / "m.xlsx", out)
    assert result.status and "numbered past" in result.err


def test_masks_obey_max_pixels(tmp_path, out):
    put(tmp_path / "a.jpg", encoded(photo(0)))
    for name, size in (("fits.png", (64, 48)), ("large.png", (640, 480))):
        put(tmp_path / name, encoded(Image.new("L", size, 1), "PNG"))
    rows = [("id", "path", "mask"), (1, "a.jpg", "fits.png"), (2, "a.jpg", "large.png")]
    source = write_csv(tmp_path / "m.csv", rows)
    shardwright.convert(source, out, "segmentation", max_pixels=5000, max_rejected=1)
    assert reasons(out) == ["too_many_pixels"]


@pytest.mark.parametrize("column", ["path", "label", "id", "split", "note"])
def test_a_cell_that_cannot_be_encoded_costs_its_row(tmp_path, out, column):
    put(tmp_path / "a.jpg", encoded(photo(0)))
    row = {"path": "a.jpg", "label": "x", "id": "1", "split": "train", "note": "n"}
    lines = map(json.dumps, [row, row | {"id": "2", column: "b\ud800"}])
    source = put(tmp_path / "m.jsonl", "\n".join(lines))
    summary = shardwright.convert(source, out, keep=["note"], max_rejected=1)
    assert (summary.written, len(notes(out))) == (1, 1)
    assert shardwright.validate(out, against_sources=True).ok


@linux
def test_odd_names_and_links_cost_their_rows(tmp_path, out):
    folder = tmp_path / "in"
    for name in ("cat/a.jpg", "dog/b.jpg", os.fsdecode(b"dog/caf\xe9.jpg")):
        put(folder / name, encoded(photo(0)))
    (folder / "cat/loop.jpg").symlink_to("loop.jpg")
    (folder / "cat/up").symlink_to("..")
    assert shardwright.convert(folder, out, max_rejected=2).written == 2
    assert sorted(line["path"] for line in notes(out)) == ["cat/loop.jpg", "dog/caf\\xe9.jpg"]


@linux
def test_a_forked_child_converts_after_its_parent(pets, tmp_path):
    program = """
import multiprocessing, sys, shardwright
shardwright.convert(sys.argv[1], "parent")
child = multiprocessing.get_context("fork").Process(
    target=shardwright.convert, args=(sys.argv[1], "child"), daemon=True
)
child.start()
child.join(60)
"""
    succeed(sys.executable, "-c", program, pets, cwd=tmp_path)
    assert meta(tmp_path / "child") == meta(tmp_path / "parent")


def test_bands_of_different_types(tmp_path, out):
    np.save(tmp_path / "1_a.npy", np.full((2, 2), 60_000, np.uint16))
    np.save(tmp_path / "1_b.npy", np.full((2, 2), -0.5, np.float32))
    recipe = '[features.x]\ntype = "array"\nfrom = ["{id}_a.npy", "{id}_b.npy"]'
    shardwright.convert(put(tmp_path / "m.csv", "id\n1"), out, put(tmp_path / "r.toml", recipe))
    (record,) = shardwright.open(out).records()
    assert record["x"].dtype == np.float32 and record["x"][0, 0].tolist() == [60_000, -0.5]


@pytest.mark.parametrize("options", [{}, {"lossless": True}, {"exif": b"Exif\0\0II*\0"}])
def test_a_webp_that_fails_to_open_asks_for_the_memory_of_its_size(options, monkeypatch):
    asked = []
    monkeypatch.setattr(decode.memory, "require_memory", asked.append)
    with pytest.raises(Reject):
        decode.open_header(encoded(photo(1, (301, 77)), "WEBP", **options)[:60])
    assert asked == [9 * 301 * 77]
