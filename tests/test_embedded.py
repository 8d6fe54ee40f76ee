"""Images that lie inside Parquet, WebDataset's tars and DataFrames."""

import io
import json
import tarfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import encoded, examples, files, meta, notes, photo, put, shards
from PIL import Image

import shardwright
from shardwright.preparing.dry_run import plan_here
from shardwright.preparing.prepare import make_job
from shardwright.sources.table import Source
from shardwright.storage import archives
from shardwright.storage.gcs import GcsStore

PICTURES = [encoded(photo(n)) for n in range(6)]
NAMES = {"_type": "ClassLabel", "names": ["zebra", "2", "ant"]}


def hub_file(path, numbers, features=None, **columns):
    cells = [{"bytes": PICTURES[n], "path": None if n % 2 else f"{n}.jpg"} for n in numbers]
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    table = pa.table({"image": pa.array(cells, kind), **columns})
    stated = json.dumps({"info": {"features": features or {"label": NAMES}}})
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table.replace_schema_metadata({"huggingface": stated}), path, row_group_size=2)
    return path


@pytest.fixture
def hub(tmp_path):
    hub_file(tmp_path / "hub/data/train-00000-of-00002.parquet", [0, 1, 2], label=[2, 1, 0])
    hub_file(tmp_path / "hub/data/train-00001-of-00002.parquet", [3], label=[2])
    hub_file(tmp_path / "hub/data/validation-00000-of-00001.parquet", [4], label=[0])
    hub_file(tmp_path / "hub/data/unsupervised-00000-of-00001.parquet", [5], label=[-1])
    return put(tmp_path / "hub/README.md", "# Pets").parent


def labels(out):
    return {PICTURES.index(one["image"][0]): one.get("label") for one in examples(shards(out))}


@pytest.mark.parametrize("below", ["", "/data/*.parquet"])
def test_a_hugging_face_dataset(hub, out, below):
    summary = shardwright.convert(f"{hub}{below}", out)
    assert summary.splits == {"train": 4, "val": 1, "unsupervised": 1}
    assert labels(out) == {0: [2], 1: [1], 2: [0], 3: [2], 4: [0], 5: None}
    assert shardwright.open(out).labels == NAMES["names"]
    assert shardwright.validate(out, against_sources=True).ok
    assert shardwright.convert(f"{hub}{below}", out).reused_shards == 3


def test_plain_bytes_empty_cells_and_paths_in_place_of_bytes(tmp_path, out):
    pq.write_table(
        pa.table({"jpg": [PICTURES[0], None], "label": [b"a", b"b"]}), tmp_path / "a.parquet"
    )
    assert shardwright.convert(tmp_path / "a.parquet", out, max_rejected=1).label_names == [
        "a",
        "b",
    ]
    assert labels(out) == {0: [0]} and "empty cell" in notes(out)[0]["detail"]
    put(tmp_path / "1.jpg", PICTURES[1])
    cells = [{"bytes": PICTURES[0], "path": "1.jpg"}, {"bytes": None, "path": "1.jpg"}]
    pq.write_table(pa.table({"image": cells}), tmp_path / "a.parquet")
    shardwright.convert(tmp_path / "a.parquet", out, overwrite=True)
    assert labels(out).keys() == {0, 1}


def test_boxes_and_masks_in_parquet(tmp_path, out):
    features = {"objects": {"_type": "Sequence", "feature": {"category": NAMES}}}
    objects = [{"bbox": [[0.0, 0, 32, 24]], "category": [0]}]
    shardwright.convert(
        hub_file(tmp_path / "a.parquet", [0], features, objects=objects), out, box_format="xywh"
    )
    (one,) = examples(shards(out))
    assert (one["image/object/class/text"], one["image/object/class/label"]) == ([b"zebra"], [1])
    masks = [{"bytes": encoded(Image.new("L", (64, 48), 3), "PNG"), "path": None}]
    shardwright.convert(
        hub_file(tmp_path / "b.parquet", [0], label=masks), out, "segmentation", overwrite=True
    )
    assert shardwright.validate(out).splits["train"].pixels == {"3": 64 * 48}


def test_the_planner_reads_no_pixels(tmp_path, bucket, monkeypatch):
    chance = np.random.default_rng(0)
    cells = [{"bytes": chance.bytes(50_000), "path": f"{n}.jpg"} for n in range(100)]
    pq.write_table(pa.table({"image": cells, "label": range(100)}), tmp_path / "a.parquet")
    job = make_job(
        Source(bucket.put("a.parquet", (tmp_path / "a.parquet").read_bytes())), None, {}
    ).job
    archives.forget()
    asked, read_range = [], GcsStore.read_range
    monkeypatch.setattr(GcsStore, "open", None)
    monkeypatch.setattr(GcsStore, "read_range", lambda *a: asked.append(a[3]) or read_range(*a))
    assert plan_here(job).plan.rows == 100 and sum(asked) < 500_000


def test_on_dataflow(hub, out, bucket, replayed):
    shardwright.convert(bucket.upload(hub, "in"), f"{bucket.url}/out", beam_args=replayed)
    shardwright.convert(hub, out)
    assert bucket.files("out") == files(out)


def write_tar(path, numbers, **fields):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for n in numbers:
            for field, data in {
                "jpg": PICTURES[n],
                **{k: v(n).encode() for k, v in fields.items()},
            }.items():
                entry = tarfile.TarInfo(f"{n:04d}.{field}")
                entry.size = len(data)
                tar.addfile(entry, io.BytesIO(data))


@pytest.mark.parametrize(
    ("below", "splits"),
    [("", {"train": 3, "val": 1}), ("/*.tar", {"train": 3, "val": 1}), ("/val-0.tar", {"val": 1})],
)
def test_webdataset(tmp_path, out, below, splits):
    fields = {"cls": str, "txt": "photo {}".format, "json": '{{"url": "x", "score": {}.5}}'.format}
    for name, numbers in {"train-0": [0, 1], "train-1": [2], "val-0": [3]}.items():
        write_tar(tmp_path / f"in/{name}.tar", numbers, **fields)
    summary = shardwright.convert(f"{tmp_path}/in{below}", out, keep="txt,score:float")
    assert (summary.layout, summary.splits) == ("webdataset", splits)
    for one in examples(shards(out)):
        n = PICTURES.index(one["image"][0])
        assert (one["label"], one["id"], one["txt"], one["score"]) == (
            [n], [b"%04d" % n], [b"photo %d" % n], [n + 0.5]
        )  # fmt: skip
    assert shardwright.validate(out, against_sources=True).ok


def test_images_in_a_dataframe(out):
    cells = [
        PICTURES[0],
        {"bytes": PICTURES[1], "path": None},
        photo(2),
        Image.open(io.BytesIO(PICTURES[3][:700])),
    ]
    frame = pd.DataFrame({"picture": cells, "label": list("abcd")})
    options = {"no_shuffle": True, "max_rejected": 1, "encoding": "png"}
    assert shardwright.convert(frame, out, **options).written == 3
    pixels = [record["image"] for record in shardwright.open(out).records()]
    assert np.array_equal(pixels[1], Image.open(io.BytesIO(PICTURES[1])))
    assert np.array_equal(pixels[2], photo(2)) and meta(out)["rows"]["rejected"] == 1
    assert shardwright.validate(out, against_sources=True).ok
    assert shardwright.convert(frame, out, **options).reused_shards == 1


def test_tars_that_would_lose_samples_or_classes(tmp_path, out):
    write_tar(tmp_path / "a.tar", [0, 1, 0], cls=str)
    with pytest.raises(shardwright.DataError, match="twice"):
        shardwright.convert(tmp_path / "a.tar", out)
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(put(tmp_path / "0.jpg", PICTURES[0]), "cat/0.jpg")
    with pytest.raises(shardwright.UsageError, match="Give one tar"):
        shardwright.convert(f"{tmp_path}/*.tar", out)


def test_partitions_and_a_row_for_each_box(tmp_path, out):
    frame = pd.DataFrame(
        {"image": PICTURES[n // 2], "image_id": n // 2, "label": "a",
         "split": ("train", "val")[n // 2], "x": n, "y": 1, "w": 9, "h": 9}
        for n in range(4)
    )  # fmt: skip
    frame.to_parquet(tmp_path / "in", partition_cols=["split"])
    for source in (frame, tmp_path / "in"):
        assert shardwright.convert(source, out, "detection", dry_run=True).splits == {
            "train": 1,
            "val": 1,
        }
