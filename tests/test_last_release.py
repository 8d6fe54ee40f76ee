"""Datasets that release d41480d wrote, with their working folders, open and can be updated."""

import shutil

import numpy as np
import pytest
from helpers import ROOT, encoded, files, photo, put
from PIL import Image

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
