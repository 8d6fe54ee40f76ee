"""Zips and tars as folders."""

import io
import shutil
import struct
import tarfile
import zipfile

import pytest
import test_exports
from helpers import encoded, files, make_pets, notes, photo, put

import shardwright
from shardwright import storage
from shardwright.runtime import limits
from shardwright.storage.archives import unpacking

KINDS = {"zip": "zip", "tar": "tar", "tar.gz": "gztar", "tar.xz": "xztar", "tar.bz2": "bztar"}


def packed(folder, suffix="zip"):
    shutil.make_archive(str(folder), KINDS[suffix], folder)
    return folder.with_name(f"{folder.name}.{suffix}")


def expected(source, out, **options):
    shardwright.convert(source, plain := out.with_name("plain"), **options)
    return files(plain)


@pytest.mark.parametrize("suffix", KINDS)
def test_the_same_bytes_as_the_folder(pets, out, suffix):
    archive = packed(pets.parent, suffix)
    assert shardwright.convert(archive, out, dry_run=True).written == 12 and not out.exists()
    shardwright.convert(f"{archive}/pets.csv", out)
    assert files(out) == expected(pets, out) and not list(out.glob(".shardwright/unpacked/*"))
    assert shardwright.validate(out, against_sources=True).ok
    assert shardwright.convert(f"{archive}/pets.csv", out).reused_shards == 1


@pytest.mark.parametrize(
    ("make", "suffix"),
    [
        ("coco", "zip"),
        ("yolo_in_wrappers", "tar"),
        ("voc", "zip"),
        ("labelme", "tar"),
        ("manifest", "zip"),
    ],
)
def test_layouts_in_an_archive(tmp_path, out, make, suffix):
    getattr(test_exports, make)(tmp_path / "in")
    shardwright.convert(packed(tmp_path / "in", suffix), out)
    assert test_exports.stored(out) == test_exports.TRUTH


def test_as_the_image_root_within_another_and_of_records(pets, out, tmp_path):
    put(tmp_path / "outer/inner.zip", packed(pets.parent).read_bytes())
    shardwright.convert(pets, out, image_root=f"{packed(tmp_path / 'outer')}/inner.zip")
    assert files(out) == expected(pets, out)
    shardwright.convert(packed(out), again := tmp_path / "again", shards=2)
    assert len(list(shardwright.open(again).records())) == 12


def test_a_folder_may_be_named_like_one(tmp_path, out):
    assert shardwright.convert(make_pets(tmp_path / "pets.zip"), tmp_path / "out.tar").written == 12


def test_zip64_odd_names_and_links(tmp_path, out, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    data, names = encoded(photo(0)), ["./café/a.jpg", "dog\\b.jpg", "/dog/c.jpg", "../../evil.jpg"]
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_BZIP2) as archive:
        for name in [*names, "__MACOSX/dog/._b.jpg"]:
            archive.writestr(name, data)
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as tar:
        for at, name in enumerate(names):
            entry = tarfile.TarInfo(name)
            if at == 1:
                entry.type, entry.linkname = tarfile.LNKTYPE, names[0]
            entry.size = len(data) * (at != 1)
            tar.addfile(entry, io.BytesIO(data))
    assert b"PK\6\6" in (tmp_path / "a.zip").read_bytes()
    for name in ("a.zip", "a.tgz"):
        summary = shardwright.convert(tmp_path / name, out, overwrite=True)
        assert (summary.written, summary.label_names) == (3, ["café", "dog"])
    assert not list(tmp_path.parent.parent.rglob("evil.jpg"))


@pytest.mark.parametrize("fault", ["bit", "bomb"])
def test_a_damaged_member_costs_its_row_until_it_is_mended(pets, out, fault):
    sound = (archive := packed(pets.parent)).read_bytes()
    data, entry = bytearray(sound), zipfile.ZipFile(archive).getinfo("img/003.jpg")
    if fault == "bit":
        data[entry.header_offset + 300] ^= 1
    else:
        struct.pack_into("<I", data, data.rindex(b"img/003.jpg") - 22, 10)
    put(archive, bytes(data))
    assert shardwright.convert(archive, out, max_rejected=1).written == 11
    assert [(n["path"], n["reason"]) for n in notes(out)] == [("img/003.jpg", "unreadable_member")]
    put(archive, sound)
    assert shardwright.convert(archive, out).written == 12


@pytest.mark.parametrize("suffix", KINDS)
def test_no_cut_passes(pets, out, suffix):
    data = (archive := packed(pets.parent, suffix)).read_bytes()
    ends = [0, 100, len(data) // 2, len(data.rstrip(b"\0")) - 1]
    if suffix == "tar":
        with tarfile.open(archive) as tar:
            ends += [member.offset + more for member in tar for more in (0, 9)]
    for end in ends:
        put(archive, data[:end])
        with pytest.raises(shardwright.DataError, match="cut short"):
            shardwright.convert(archive, out)


def test_an_encrypted_zip(pets, out):
    data = bytearray((archive := packed(pets.parent)).read_bytes())
    data[data.rindex(b"PK\1\2") + 8] |= 1
    with pytest.raises(shardwright.UsageError, match="is encrypted"):
        shardwright.convert(put(archive, bytes(data)), out)


def test_unpacking_is_capped(tmp_path, out, monkeypatch):
    monkeypatch.setattr(limits, "INFLATED_BYTES", 1000)
    put(tmp_path / "in/a.jpg", bytes(5_000_000))
    with pytest.raises(shardwright.DataError, match="100 times"):
        shardwright.convert(packed(tmp_path / "in", "tar.gz"), out)


def test_a_compressed_tar_is_unpacked_once(pets, out, cli):
    (pets.parent / "img/003.jpg").unlink()
    archive = packed(pets.parent, "tar.gz")
    assert cli("convert", archive, out).err.count("Unpacking 'pets.tar.gz'") == 1
    resumed = cli("convert", archive, out, "--max-rejected", "1")
    assert resumed.status == 0 and "Unpacking" not in resumed.err


@pytest.mark.parametrize("suffix", ["zip", "tar"])
def test_one_ranged_read_a_member_even_on_a_bad_line(pets, bucket, proxy, suffix, monkeypatch):
    monkeypatch.delenv("SHARDWRIGHT_STORAGE_TIMEOUT")  # A slow answer would be asked for twice.
    url = bucket.put(f"a.{suffix}", packed(pets.parent, suffix).read_bytes())
    names, asked = [f"img/{name}" for name in storage.children(f"{url}/img")], []
    proxy.fault = lambda method, path: (
        asked.append(path) or ("corrupt" if len(asked) == 13 else None)
    )
    for name in [*names, names[0]]:
        assert storage.read(f"{url}/{name}") == (pets.parent / name).read_bytes()
    assert (len(names), len(asked), proxy.injected) == (12, 14, ["corrupt"]), asked
    unpacking.finish()


@pytest.mark.parametrize("suffix", ["zip", "tar.gz"])
def test_on_dataflow(pets, out, bucket, replayed, suffix):
    url = bucket.put(f"a.{suffix}", packed(pets.parent, suffix).read_bytes())
    shardwright.convert(f"{url}/pets.csv", f"{bucket.url}/out", beam_args=replayed)
    assert bucket.files("out") == expected(pets, out)


def test_a_link_may_stand_for_a_folder(tmp_path, out):
    put(tmp_path / "in/store/a.jpg", data := encoded(photo(0)))
    (tmp_path / "in/train").mkdir()
    (tmp_path / "in/train/cat").symlink_to("../store")
    with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
        archive.writestr("store/a.jpg", data)
        (link := zipfile.ZipInfo("train/cat")).external_attr = 0o120777 << 16
        archive.writestr(link, "../store")
    for path in (packed(tmp_path / "in", "tar"), tmp_path / "in.zip"):
        assert shardwright.convert(path / "train", out, dry_run=True).label_names == ["cat"]
