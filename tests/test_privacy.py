"""Nothing private lies in a dataset's folder, and no small file exhausts the machine."""

import io
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tarfile
import tempfile
import time
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pydicom
import pytest
import samples
import simplejpeg
from helpers import (
    COMMAND,
    encoded,
    examples,
    make_pets,
    notes,
    photo,
    put,
    shards,
    succeed,
    write_csv,
)
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms
from test_dicom import SAMPLES
from test_machine import _zeros_deflated, beside_a_good_one, capped, linux
from test_own_picture import shop  # noqa: F401

import shardwright

SECRET = b"Zq7hunter2Zq7"


def everything_in(folder):
    """Returns the names and bytes of all files, with the compressed ledgers unpacked."""
    paths = [path for path in folder.rglob("*") if path.is_file()]
    contents = [
        zlib.decompress(p.read_bytes()) if p.suffix == ".ledger" else p.read_bytes() for p in paths
    ]
    return b"\n".join([*contents, *(path.name.encode() for path in paths)])


def segment(marker, payload):
    return bytes([0xFF, marker]) + struct.pack(">H", 2 + len(payload)) + payload


def with_secrets(plain):
    """Returns the JPEG with a secret in every place that can hold one."""
    thumbnail = encoded(photo(9, (8, 8)), comment=SECRET)
    jfif = segment(0xE0, plain[6:18] + b"\x05\x01" + SECRET + b"..")
    exif = Image.Exif()
    exif[0x013B] = SECRET.decode()
    headers = [
        segment(0xE0, b"JFXX\0\x10" + thumbnail), segment(0xE1, exif.tobytes() + thumbnail),
        segment(0xE1, b"http://ns.adobe.com/xap/1.0/\0" + SECRET),
        segment(0xE2, b"FPXR\0" + SECRET),
        segment(0xED, b"Photoshop 3.0\0" + SECRET), segment(0xEB, SECRET), segment(0xFE, SECRET),
    ]  # fmt: skip
    start, scan, rest = plain[20:-2].rpartition(b"\xff\xda")
    body = start + segment(0xFE, SECRET) + scan + rest + segment(0xE5, SECRET)
    return plain[:2] + jfif + b"".join(headers) + body + plain[-2:] + thumbnail


@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"restart_marker_blocks": 2}, {"icc_profile": True}]
)
def test_a_jpeg_that_is_kept_loses_all_but_its_picture(tmp_path, out, options):
    if "icc_profile" in options:
        options = {
            "icc_profile": ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
        }
    plain = encoded(photo(0), **options)
    put(tmp_path / "in/a/1.jpg", whole := with_secrets(plain))
    shardwright.convert(tmp_path / "in", out)
    assert examples(shards(out))[0]["image"] == [plain] and SECRET not in everything_in(out)
    shardwright.convert(tmp_path / "in", tmp_path / "whole", keep_metadata=True)
    assert examples(shards(tmp_path / "whole"))[0]["image"] == [whole]
    shardwright.convert(tmp_path / "whole", tmp_path / "again", format="webdataset")
    assert SECRET not in everything_in(tmp_path / "again")
    assert shardwright.validate(tmp_path / "again", against_sources=True).ok


def test_a_tiny_file_loses_a_single_secret_wherever_it_is():
    from shardwright.imaging import jpeg_metadata

    plain, comment = encoded(photo(0, (8, 8))), segment(0xFE, SECRET)
    for at in (2, 20, plain.index(b"\xff\xda"), len(plain) - 2, len(plain)):
        assert jpeg_metadata.strip(plain[:at] + comment + plain[at:]) == plain
    assert jpeg_metadata.strip(plain + plain) == jpeg_metadata.strip(plain) == plain


def test_records_that_lose_metadata_get_their_new_digest(tmp_path, out):
    put(tmp_path / "a.jpg", with_secrets(encoded(photo(0))))
    rows = [("path", "label", "xmin", "ymin", "xmax", "ymax"), ("a.jpg", "a", 1, 1, 9, 9)]
    source = write_csv(tmp_path / "a.csv", rows)
    shardwright.convert(source, tmp_path / "whole", "detection", keep_metadata=True)
    shardwright.convert(tmp_path / "whole", out)
    assert SECRET not in everything_in(out) and shardwright.validate(out).ok


def test_real_photos_keep_their_pixels(data, out):
    from shardwright.imaging import jpeg_metadata

    checked = 0
    for path in [*(data / "camera").iterdir(), *(data / "formats").rglob("*.jp*g")]:
        try:
            before = simplejpeg.decode_jpeg(whole := path.read_bytes(), min_factor=4)
        except ValueError:
            continue
        stripped, checked = jpeg_metadata.strip(whole), checked + 1
        assert np.array_equal(simplejpeg.decode_jpeg(stripped, min_factor=4), before), path
        segments = Image.open(io.BytesIO(stripped)).applist
        assert all(held.startswith((b"JFIF", b"ICC_", b"Adobe")) for _, held in segments), path
    assert checked >= 7


@given(st.integers(2, 900), st.binary(max_size=6), st.integers(0, 50))
def test_stripping_survives_any_damage(at, noise, cut):
    from shardwright.imaging import jpeg_metadata

    whole = with_secrets(encoded(photo(0), progressive=True))
    damaged = (whole[:at] + noise + whole[at + cut :])[: at * 4]
    assert len(jpeg_metadata.strip(damaged)) <= len(damaged)


@pytest.mark.parametrize(
    "link",
    [
        "HOST/PIC?authorization=SECRET",
        "HOST/PIC?accessKey=SECRET",
        "HOST/PIC?clientSecret=SECRET",
        "HOST/PIC?sessionid=SECRET",
        "HOST/PIC?t=SECRET0123456789",
        "HOST/PIC#access_token=SECRET",
        "HOST/PIC;jsessionid=SECRET",
        "HOST/PIC?next=http%3A%2F%2Fme%3ASECRET%40there%2Fa.jpg",
        "me:SECRET@HOST/PIC",
        "SECRET@HOST/PIC",
    ],
)
@pytest.mark.parametrize("from_python", [False, True])
def test_no_secret_of_a_link_is_stored(shop, tmp_path, out, link, from_python):  # noqa: F811
    url = "http://" + link.replace("HOST", f"127.0.0.1:{shop.port}").replace(
        "SECRET", SECRET.decode()
    )
    rows, shop.dead = [{"url": url.replace("PIC", f"pic{n}"), "label": "a"} for n in range(3)], {1}
    source = write_csv(tmp_path / "a.csv", [rows[0], *(row.values() for row in rows)])
    options = {"allow_private_hosts": True, "max_rejected": 1, "keep": "url"}
    assert shardwright.convert(rows if from_python else source, out, **options).written == 2
    assert SECRET not in everything_in(out)
    assert shardwright.validate(out, against_sources=True, allow_private_hosts=True).ok


@pytest.mark.parametrize(
    "password",
    ["a@b/SECRET", "12/SECRET", "a/SECRET", "SECRET/a", "a?SECRET", "SECRET#a", "a@SECRET"],
)
def test_a_password_that_is_not_escaped(shop, tmp_path, out, cli, password, monkeypatch):  # noqa: F811
    url = f"http://me:{password}@127.0.0.1:{shop.port}/pic1".replace("SECRET", SECRET.decode())
    shop.dead = {1}
    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    result = cli("convert", put(tmp_path / "a.csv", f"url\n{url}\n"), out, "--allow-private-hosts")
    assert result.status == (75 if "dns_failure" in result.err else 1)
    assert SECRET not in everything_in(out) + result.err.encode()


def only_loopback(host, *arguments, resolve=socket.getaddrinfo, **options):
    """A password that is not escaped makes a part of the login the host."""
    if host != "127.0.0.1":
        raise socket.gaierror
    return resolve(host, *arguments, **options)


def test_an_at_sign_in_a_files_name_is_no_login():
    from shardwright.web import urls

    for url in ("http://minio:9000/b/logo@2x.png", "https://cdn.test/@me/a.b/logo@2x.png"):
        assert urls.shown(url) == urls.seed_of(url) == url


@pytest.mark.parametrize("template", ["p", "HOST{p}", "HOST{p}&w=5"])
def test_a_secret_in_a_part_of_a_link(shop, tmp_path, out, template):  # noqa: F811
    source = put(tmp_path / "a.csv", f"p\n/pic1.jpg?token={SECRET.decode()}\n")
    options = {"image": template.replace("HOST", shop.url), "image_root": shop.url, "keep": "p"}
    assert shardwright.convert(source, out, allow_private_hosts=True, **options).written == 1
    assert SECRET not in everything_in(out)


def test_paths_that_other_machines_left_in_a_source(tmp_path):
    far, picture = f"/home/{SECRET.decode()}/photos/7.jpg", encoded(photo(0))
    table = pa.table({"image": [{"bytes": picture, "path": far}]})
    pq.write_table(table, tmp_path / "a.parquet")
    put(tmp_path / "yolo/images/1.jpg", picture)
    put(tmp_path / "yolo/labels/1.txt", "0 .5 .5 .2 .2")
    put(tmp_path / "yolo/train.txt", f"images/1.jpg\n{far}\n")
    put(tmp_path / "a.csv", f"path\nyolo/images/1.jpg\nfile://{far}\n")
    for name in ("a.parquet", "yolo", "a.csv"):
        assert shardwright.convert(
            tmp_path / name, out := tmp_path / f"{name}.out", max_rejected=1
        ).written
        assert SECRET not in everything_in(out), name


def test_a_secret_in_the_image_root(shop, tmp_path, out):  # noqa: F811
    source, root = (
        put(tmp_path / "a.csv", "path\npic1.jpg\n"),
        f"{shop.url}/a?key={SECRET.decode()}",
    )
    shardwright.convert(source, out, image_root=root, allow_private_hosts=True)
    assert SECRET not in everything_in(out)
    options = {"against_sources": True, "allow_private_hosts": True}
    with pytest.raises(shardwright.UsageError, match="Pass the --image-root"):
        shardwright.validate(out, **options)
    assert shardwright.validate(out, image_root=root, **options).ok


@pytest.mark.parametrize(
    "kind", ["manifest", "folder", "zip", "cells", "template", "python", "root"]
)
def test_no_folder_of_this_machine_is_stored(tmp_path, kind, monkeypatch):
    home = tmp_path / SECRET.decode()
    monkeypatch.setenv("HOME", str(home))
    pets, out = make_pets(home / "work/pets"), tmp_path / "elsewhere/out"
    (pets.parent / "img/001.jpg").unlink()
    put(pets.parent / "img/002.jpg", "no image")
    put(pets.parent / "notes.txt", "unused")
    rows = [{"path": f"{pets.parent}/img/{n:03d}.jpg", "label": "ab"[n % 2]} for n in range(12)]
    names = put(tmp_path / "names.csv", "name,label\n000,a\n001,b\n")
    source, options = {
        "manifest": (pets, {}),
        "folder": (pets.parent, {}),
        "zip": (shutil.make_archive(pets.parent, "zip", pets.parent), {}),
        "cells": (write_csv(tmp_path / "a.csv", [rows[0], *(row.values() for row in rows)]), {}),
        "template": (names, {"image": f"{pets.parent}/img/{{name}}.jpg"}),
        "python": (rows, {}),
        "root": (names, {"image": "{name}.jpg", "image_root": pets.parent / "img"}),
    }[kind]
    for _ in range(2):
        summary = shardwright.convert(source, out, max_rejected=2, **options)
    assert summary.rejected and summary.reused_shards
    stored = everything_in(out)
    assert SECRET not in stored and str(tmp_path).encode() not in stored
    assert shardwright.validate(out, against_sources=True).ok


def test_every_layout_keeps_its_folder_to_itself(tmp_path):
    sources = samples.make(put(tmp_path / SECRET.decode() / "in/.keep", "").parent)
    for case, (source, recipe, options) in samples.CASES.items():
        shardwright.convert(sources / source, out := sources.with_name(case), recipe, **options)
        assert SECRET not in everything_in(out), case


def test_only_the_last_rows_from_python_are_kept(tmp_path, out, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(put(tmp_path / "no folder", "")))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    rows = [{"image": encoded(photo(n))} for n in range(3)]
    shardwright.convert(rows[:2], out)
    with pytest.raises(shardwright.UsageError, match="Give it as `base`"):
        shardwright.convert(rows, out)
    assert shardwright.convert(rows, out, base=out).changes.added == 1
    assert len(list(tmp_path.glob("shardwright-rows-*/*"))) == 1


def test_an_absolute_path_still_finds_its_sample(pets, tmp_path, out):
    paths = [f"{pets.parent}/img/{n:03d}.jpg" for n in range(3)]
    source = write_csv(tmp_path / "a.csv", [["path"], *([path] for path in paths)])
    assert shardwright.convert(source, out, exclude=put(tmp_path / "x.txt", paths[0])).written == 2
    name = shardwright.open(out).source()[paths[1]]["id"].decode()
    assert name.startswith("~") and name.endswith("/img/001.jpg")


def test_the_source_is_found_after_a_move(tmp_path, monkeypatch):
    shardwright.convert(make_pets(tmp_path / "project/pets"), tmp_path / "project/out")
    alone = shutil.copytree(tmp_path / "project/out", tmp_path / "far/away/out")
    assert shardwright.validate(alone, against_sources=True).ok
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    (tmp_path / "project").rename(tmp_path / "moved")
    assert shardwright.validate(tmp_path / "moved/out", against_sources=True).ok
    with pytest.raises(shardwright.UsageError, match="--source"):
        shardwright.validate(alone, against_sources=True)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "JPEG"])
def test_pillows_own_limit_is_left_alone(tmp_path, out, kind):
    put(tmp_path / "in/a/1.png", encoded(photo(0, (1500, 1000)), kind, orientation=6))
    program = """
import sys, shardwright
from PIL import Image
Image.MAX_IMAGE_PIXELS = 300_000
shardwright.convert(*sys.argv[1:], encoding="png", transform=lambda pixels: pixels)
(record,) = shardwright.open(sys.argv[2]).records()
print(Image.MAX_IMAGE_PIXELS, record["image"].shape)
"""
    said = succeed(sys.executable, "-c", program, tmp_path / "in", out)
    assert said.strip() == "300000 (1500, 1000, 3)"


@linux
def test_a_file_is_on_the_disk_before_its_name_is(pets, out, monkeypatch):
    def fsync(descriptor):
        events.append(("sync", os.readlink(f"/proc/self/fd/{descriptor}")))

    def replace(source, target, real=os.replace):
        events.append(("rename", str(source), str(target)))
        real(source, target)

    shardwright.convert(pets, out)
    events, durable = [], set()
    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(os, "replace", replace)
    shardwright.convert(pets, out, resize="8x8", overwrite=True, workers=1)
    for at, (kind, path, *target) in enumerate(events):
        assert kind == "sync" or path in durable
        assert kind == "sync" or ("sync", os.path.dirname(target[0])) in events[at:]
        durable.update([path, *target])
    assert str(out / "dataset.json") in durable


def deflated_dicom():
    header = pydicom.dcmread(SAMPLES / "CT_small.dcm")
    header.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian
    header.save_as(file := io.BytesIO(), enforce_file_format=True)
    start = 144 + struct.unpack_from("<I", data := file.getvalue(), 140)[0]
    padding = struct.pack("<HH2sHI", 0xFFFC, 0xFFFC, b"OB", 0, 190 << 24)
    return data[:start] + _zeros_deflated(zlib.decompress(data[start:], -15) + padding, 190)


def long_name_header(size):
    header = tarfile.TarInfo("././@LongLink")
    header.type, header.size = tarfile.GNUTYPE_LONGNAME, size
    return header.tobuf(tarfile.GNU_FORMAT)


def tar_with_a_long_name(path):
    deflated = _zeros_deflated(long_name_header(190 << 24), 190)
    return put(path / "a.tar.gz", b"\x1f\x8b\x08" + bytes(7) + deflated)


def tar_of_chained_names(path):
    return put(path / "a.tar", (long_name_header(1) + bytes(512)) * 3000)


def tar_of_many_long_names(path):
    with tarfile.open(path / "a.tar.gz", "w:gz", format=tarfile.GNU_FORMAT) as tar:
        tar.addfile(tarfile.TarInfo("x" * (15 << 20)))
    return path / "a.tar.gz"


def parquet_with_a_note(path, note):
    table = pa.table({"path": ["a.jpg"] * len(note), "note": note})
    pq.write_table(table, path / "a.parquet", compression="zstd")
    return path / "a.parquet"


def parquet_of_long_lists(path):
    values = pa.array(np.zeros(200 * 100_000, np.int8))
    return parquet_with_a_note(path, pa.FixedSizeListArray.from_arrays(values, 100_000))


def parquet_of_wide_values(path):
    return parquet_with_a_note(path, pa.array([bytes(900_000)] * 200, pa.binary(900_000)))


def repeated(value, count):
    return pa.DictionaryArray.from_arrays(pa.array([0] * count, pa.int32()), pa.array([value]))


def parquet_of_repeated_text(path, in_a_list=False):
    put(path / "a.jpg", encoded(photo(0)))
    note = repeated("x" * 900_000, 4000)
    columns = {"path": ["a.jpg"] * 4000, "note": note}
    if in_a_list:
        columns = {"path": ["a.jpg"], "note": pa.ListArray.from_arrays([0, 4000], note)}
    pq.write_table(pa.table(columns), path / "a.parquet", compression="zstd", store_schema=False)
    return path / "a.parquet"


def parquet_of_a_repeated_image(path):
    table = pa.table({"image": repeated(encoded(photo(0)) + bytes(100 << 20), 40)})
    options = {"compression": "zstd", "store_schema": False, "dictionary_pagesize_limit": 1 << 30}
    pq.write_table(table, path / "a.parquet", **options)
    return path / "a.parquet"


@linux
@pytest.mark.parametrize(
    ("make", "said"),
    [
        (tar_with_a_long_name, "with one of over 16 MB"),
        (tar_of_chained_names, "with over 8 headers"),
        (tar_of_many_long_names, "a name of over 4,096"),
        (parquet_of_long_lists, "128 MB in 1,024 rows"),
        (parquet_of_wide_values, "128 MB in 1,024 rows"),
        (parquet_of_repeated_text, "128 MB in 1,024 rows"),
        (lambda path: parquet_of_repeated_text(path, in_a_list=True), "128 MB in 1,024 rows"),
        (parquet_of_a_repeated_image, "unpacks to over 100 times"),
    ],
)
def test_a_small_source_that_unpacks_to_gigabytes(tmp_path, out, make, said):
    result = capped(2, "convert", make(tmp_path), out)
    assert result.status == 1 and said in result.err


@linux
def test_dicom_files_that_cannot_be_held_cost_their_rows(tmp_path, out):
    source = beside_a_good_one(tmp_path, "bomb.dcm", deflated_dicom())
    header = pydicom.dcmread(SAMPLES / "CT_small.dcm")
    header.Rows = 0
    header.save_as(tmp_path / "flat.dcm")
    put(source, source.read_text() + "flat.dcm,b\n")
    assert capped(2, "convert", source, out, "--max-rejected", "2", "--resize", "8x8").status == 0
    assert [line["reason"] for line in notes(out)] == ["too_large", "undecodable"]


def test_the_next_job_removes_a_killed_ones_temporary_folders(pets, tmp_path, out):
    def folders():
        return {path for path in temporary.iterdir() if "locks" not in path.name}

    temporary = put(tmp_path / "tmp/.keep", "").parent
    stalls = """
import time
def step(pixels, row):
    if row["id"] == "img/011.jpg":
        open("begun", "w").close()
        time.sleep(99)
    return pixels
"""
    command = [*COMMAND, "convert", pets, tmp_path / "killed", "--transform", "steps.py:step"]
    put(tmp_path / "steps.py", stalls)
    job = subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"TMPDIR": str(temporary)})
    while not (tmp_path / "begun").exists():
        assert job.poll() is None
        time.sleep(0.05)
    in_use = folders()
    succeed(*COMMAND, "convert", pets, out, TMPDIR=str(temporary))
    assert folders() == in_use != {temporary / ".keep"}
    job.send_signal(signal.SIGKILL)
    job.wait()
    succeed(*COMMAND, "convert", pets, out, TMPDIR=str(temporary))
    assert folders() == {temporary / ".keep"}
