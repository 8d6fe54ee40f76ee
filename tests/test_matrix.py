"""A seeded matrix of sources, options and formats, each converted fresh and then updated.

Every picture spells its own number and label, and the shards are read with each format's own
library. So a record is judged without our code. `matrix_hashes.json` pins the bytes as well.
"""

import hashlib
import importlib.metadata
import io
import json
import os
import random
import shutil
import tarfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import encoded, examples, files, files_but_the_index, meta, notes, put, write_csv
from PIL import Image
from servers import Mock

import shardwright
from shardwright.sources import blocks

HASHES = Path(__file__).with_name("matrix_hashes.json")
CODECS = ["pillow", "simplejpeg", "cykooz.resizer", "protobuf", "pyarrow", "array-record"]
LABELS = ["ant", "bee", "cat", "dog"]
SOURCES = ["csv", "large csv", "folders", "zip", "tar.gz", "parquet", "urls", "python", "dataset"]
FORMATS = ["tfrecord", "arrayrecord", "webdataset", "parquet"]
SHARES = "train=0.7,val=0.3"
OPTIONS = {
    "plain": {},
    "resized": {"resize": "short:16", "encoding": "png", "shards": 3},
    "in order": {"no_shuffle": True, "records_per_shard": 7},
    "stratified": {"split": SHARES, "stratify": True, "seed": 5},
    "folds": {"folds": 3, "shards": 2},
    "base": {"split": SHARES, "base": True},
    "limit": {"limit": 15, "split": SHARES},
    "exclude": {"exclude": True, "split": SHARES, "stratify": True},
    "capped": {"max_per_label": 5},
    "together": {"duplicates": "together", "split": SHARES},
    "tiles": {"tile": 32, "shards": 2},
}
BROKEN, EXCLUDED = 13, 5


class Case(NamedTuple):
    source: str
    options: str
    format: str

    def __str__(self):
        return ", ".join(self)


def cases():
    """Gives each source four sets of options, and each set of options three or four sources."""
    chance, names = random.Random(0), list(OPTIONS)
    chance.shuffle(names)
    for number in range(4 * len(SOURCES)):
        source, options = SOURCES[number // 4], names[number % len(names)]
        if (source, options) == ("dataset", "tiles"):  # Stored records are not cut into tiles.
            options = "plain"
        yield Case(source, options, chance.choice(FORMATS))


def picture(number, label):
    """Returns a JPEG of two equal halves. Each has 16 squares, one for each bit."""
    if number == BROKEN:
        return b"\xff\xd8\xff\0 is no JPEG"
    bits = np.unpackbits(np.array([number, LABELS.index(label)], np.uint8)).reshape(4, 4)
    half = np.kron(bits * 200 + 25, np.ones((8, 8))).astype(np.uint8)
    return encoded(Image.fromarray(np.hstack([half, half])).convert("RGB"))


def spelled(data):
    pixels = np.asarray(Image.open(io.BytesIO(data)).convert("L"))
    step = len(pixels) // 4
    number, label = np.packbits(pixels[step // 2 :: step, step // 2 : 4 * step : step] > 127)
    return int(number), LABELS[label]


def versions():
    """Yields the labels by number. The second version adds, removes and repaints some pictures."""
    first = {number: LABELS[1 + number % 3] for number in range(30)}
    yield first
    kept = {number: label for number, label in first.items() if number % 10 != 1}
    yield {40: "ant", 41: "ant", 42: "cat"} | kept | {2: "bee", 7: "dog"}


def make_source(kind, folder, labels, site):
    """Returns the source, in which the id of picture 7 ends in `007.jpg`."""
    images = folder / "images"
    shutil.rmtree(images, ignore_errors=True)
    rows = [
        {"id": f"{number:03d}.jpg", "image": picture(number, label), "label": label}
        for number, label in labels.items()
    ]
    if kind == "python":
        return rows
    if kind == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), put(folder / "a.parquet", ""), row_group_size=8)
        return folder / "a.parquet"
    names = [f"{row['label']}/{row['id']}" for row in rows]
    for name, row in zip(names, rows, strict=True):
        put(images / name, row["image"])
    if kind == "folders":
        return images
    site.folder, start = images, f"{site.url}/get?sku=" if kind == "urls" else ""
    lines = [(row["id"], start + name, row["label"]) for name, row in zip(names, rows, strict=True)]
    table = write_csv(images / "a.csv", [("id", "path", "label"), *lines])
    if kind in ("zip", "tar.gz"):
        return (
            shutil.make_archive(folder / "a", "zip" if kind == "zip" else "gztar", images)
            + "/a.csv"
        )
    if kind == "dataset":
        shardwright.convert(table, folder / "stored", max_rejected=1, overwrite=True)
        return folder / "stored"
    return table


def read_shard(path, format):
    """Returns each record's id, label number and image."""
    if format == "parquet":
        rows = pq.read_table(path).to_pylist()
        return [(row["id"], row["label"], row["image"]["bytes"]) for row in rows]
    if format == "webdataset":
        with tarfile.open(path) as tar:
            samples = {}
            for member in tar:
                key, _, suffix = member.name.partition(".")
                samples.setdefault(key, {})[suffix] = tar.extractfile(member).read()
        return [
            (json.loads(one["json"])["id"], int(one["cls"]), one.get("jpg") or one["png"])
            for one in samples.values()
        ]
    if format == "arrayrecord":
        import tensorflow as tf
        from grain.sources import ArrayRecordDataSource

        source = ArrayRecordDataSource([str(path)])
        with tf.io.TFRecordWriter(str(path := path.parent.parent / "copy")) as writer:
            for number in range(len(source)):
                writer.write(source[number])
    return [(one["id"][0].decode(), one["label"][0], one["image"][0]) for one in examples([path])]


def images_of(out, case):
    entries = (shard for split in meta(out)["splits"].values() for shard in split["shards"])
    found = (one for shard in entries for one in read_shard(out / shard["name"], case.format))
    return {name: image for name, _, image in found}


def judge(out, case, labels):
    """Holds every record against what its picture spells. Returns each picture's split."""
    dataset, splits, uses = meta(out), {}, {}
    for split, held in dataset["splits"].items():
        for shard in held["shards"]:
            for name, label, image in read_shard(out / shard["name"], case.format):
                number, painted = spelled(image)
                assert name.endswith(f"{number:03d}.jpg") and painted == labels[number]
                assert label == dataset["vocabulary"][painted]
                assert splits.setdefault(number, split) == split
                uses[number] = uses.get(number, 0) + 1
    assert set(uses.values()) == {2 if case.options == "tiles" else 1}
    kinds = (kind for kind in ("rejected", "filtered") if (out / f"{kind}.csv").exists())
    listed = [int(line["id"][-7:-4]) for kind in kinds for line in notes(out, kind)]
    expected = set(labels) - ({BROKEN} if case.source == "dataset" else set())
    assert sorted([*splits, *listed]) == sorted(expected)
    if case.options not in ("limit", "capped"):
        assert {*listed, BROKEN} == {BROKEN, *([EXCLUDED] if case.options == "exclude" else [])}
    return splits


@pytest.fixture
def site():
    def answer(request):
        return 200, {}, (server.folder / request.path.partition("=")[2]).read_bytes()

    (server := Mock()).answer = answer
    yield server
    server.close()


def digest(out, site):
    """The server's port differs from run to run, and stands only in the lists of rows."""
    state = hashlib.sha256()
    for name, data in files_but_the_index(out).items():
        state.update(name.encode() + data.replace(site.url.encode(), b""))
    return state.hexdigest()[:16]


@pytest.mark.parametrize("case", list(cases()), ids=str)
def test_each_record_is_what_its_picture_spells(case, tmp_path, out, site, monkeypatch):
    if case.source == "large csv":
        monkeypatch.setattr(blocks, "ROWS", 7)
    options = OPTIONS[case.options] | {"format": case.format, "max_rejected": 1}
    options |= {"allow_private_hosts": True, "overwrite": case.source in ("python", "dataset")}
    if "base" in options:
        options["base"] = out
    if "exclude" in options:
        folder = "dog/" if case.source == "folders" else ""
        options["exclude"] = put(tmp_path / "exclude.txt", f"{folder}{EXCLUDED:03d}.jpg\n")
    splits, numbers, digests = [], [], []
    for labels in versions():
        source = make_source(case.source, tmp_path / "in", labels, site)
        shardwright.convert(source, out, **options)
        splits.append(judge(out, case, labels))
        numbers.append(meta(out)["vocabulary"])
        digests.append(digest(out, site))
    unchanged = splits[0].keys() & splits[1].keys() - {2, 7}
    assert all(splits[0][number] == splits[1][number] for number in unchanged)
    assert numbers[0].items() <= numbers[1].items()
    if "base" not in options:
        updated = images_of(out, case)
        shardwright.convert(source, out, fresh=True, **options)
        shardwright.convert(source, tmp_path / "fresh", **options)
        assert files(out) == files(tmp_path / "fresh")
        decoded = images_of(out, case)
        assert all(updated[name] == decoded[name] for name in updated.keys() & decoded.keys())
        digests[1] = digest(out, site)
    codecs = {name: importlib.metadata.version(name) for name in CODECS}
    pinned = json.loads(HASHES.read_text()) if HASHES.exists() else {"codecs": codecs, "cases": {}}
    if os.environ.get("SHARDWRIGHT_TEST_RECORD"):
        pinned["cases"][str(case)] = digests
        HASHES.write_text(json.dumps(pinned, indent=1) + "\n")
    elif pinned["codecs"] != codecs:
        pytest.skip(f"the records are right, but the hashes were taken with {pinned['codecs']}")
    assert digests == pinned["cases"][str(case)]
