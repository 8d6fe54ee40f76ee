"""Datasets that release d41480d wrote, with their working folders, open and can be updated."""

import re
import shutil
import socket

import numpy as np
import pytest
from helpers import ROOT, encoded, files, photo, put
from PIL import Image
from servers import Mock

import shardwright

FORMATS = ["tfrecord", "arrayrecord", "webdataset", "parquet"]
OPTIONS = {"split": "train=0.6,val=0.4", "max_rejected": 1}


@pytest.fixture
def stored(tmp_path):
    """A copy of them, whose working folders name the copy of their source."""
    folder = shutil.copytree(ROOT / "tests/release_d41480d", tmp_path / "stored")
    for path in folder.rglob("settings.json"):
        put(path, path.read_text().replace("/data/", f"{folder}/"))
    return folder


def splits_by_id(folder):
    table = shardwright.open(folder).to_pandas()
    return dict(zip(table["id"], table["split"], strict=True))


@pytest.mark.parametrize("format", FORMATS)
def test_it_opens_whole(stored, format):
    dataset = shardwright.open(stored / format)
    records = {record["id"].decode(): record for record in dataset.records()}
    assert sorted(records) == [f"img/{n}.jpg" for n in range(8)]
    for n in range(8):
        record = records[f"img/{n}.jpg"]
        assert dataset.labels[record["label"]] == ("cat", "dog")[n // 4]
        assert np.array_equal(record["image"], Image.open(stored / f"source/img/{n}.jpg"))
    assert shardwright.validate(stored / format, against_sources=True).ok


@pytest.mark.parametrize("format", FORMATS)
def test_it_is_updated_to_the_bytes_of_a_fresh_run(stored, out, format):
    source = stored / "source/pets.csv"
    put(stored / "source/img/8.jpg", encoded(photo(8)))
    put(source, source.read_text() + "img/8.jpg,dog\n")
    changes = shardwright.convert(source, stored / format, format=format, **OPTIONS).changes
    assert (changes.added, changes.removed, changes.moved) == (1, 0, 0)
    shardwright.convert(source, out, format=format, **OPTIONS)
    assert files(stored / format) == files(out)


@pytest.mark.parametrize("has_working_folder", [True, False])
def test_as_a_base_it_knows_its_pictures_under_new_names(stored, out, has_working_folder):
    source, base = stored / "source/pets.csv", stored / "tfrecord"
    if not has_working_folder:
        shutil.rmtree(base / ".shardwright")
    (stored / "source/img").rename(stored / "source/new")
    put(source, source.read_text().replace("img/", "new/"))
    assert shardwright.convert(source, out, base=base, **OPTIONS).changes.renamed == 8
    before = {name.replace("img/", "new/"): split for name, split in splits_by_id(base).items()}
    assert splits_by_id(out) == before


@pytest.fixture
def shop(stored, monkeypatch):
    """Serves the source's pictures as http://shop.test, which the stored datasets name."""

    def answer(request):
        number = re.search(r"(?:sku=|img/)(\d)", request.path)[1]
        return 200, {}, (stored / f"source/img/{number}.jpg").read_bytes()

    (server := Mock()).answer = answer
    resolve, connect = socket.getaddrinfo, socket.create_connection
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *a, **k: resolve("127.0.0.1", *a, **k))
    monkeypatch.setattr(
        socket, "create_connection", lambda _, *a: connect(("127.0.0.1", server.port), *a)
    )
    yield
    server.close()


def test_a_dataset_of_wrong_pictures_is_repaired_by_the_same_command(stored, shop):
    def pictures():
        return {int(r["id"]): r["image"] for r in shardwright.open(stored / "damaged").records()}

    assert len({picture.tobytes() for picture in pictures().values()}) == 1
    source = stored / "source/shop.csv"
    assert shardwright.convert(source, stored / "damaged", allow_private_hosts=True).written == 7
    for number, picture in pictures().items():
        assert np.array_equal(picture, Image.open(stored / f"source/img/{number}.jpg"))


def test_links_whose_ids_gain_a_digest_keep_their_splits(stored, shop):
    before, base = splits_by_id(stored / "tokens"), stored / "tokens"
    shardwright.convert(stored / "source/tokens.csv", base, base=base, allow_private_hosts=True)
    after = splits_by_id(base)
    assert (
        {name.partition("?token=~")[0]: split for name, split in after.items()} == before != after
    )


def test_an_update_removes_what_was_private(stored):
    def contents():
        return b"".join(path.read_bytes() for path in output.rglob("*") if path.is_file())

    output, private = stored / "tfrecord", (b"Camera owner", b"/data/", str(stored).encode())
    assert all(text in contents() for text in private)
    shardwright.convert(stored / "source/pets.csv", output, **OPTIONS)
    assert not any(text in contents() for text in private)
