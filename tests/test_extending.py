"""A new kind of thing is one file, and one entry in its table."""

import shutil
import sys

import numpy as np
import pytest
from helpers import (
    COMMAND,
    ROOT,
    encoded,
    meta,
    notes,
    put,
    rewrite,
    run,
    shards,
    succeed,
    write_csv,
)
from PIL import Image

import shardwright
from shardwright import features
from shardwright.features.image import ImageFeature

RECIPE = """
[features.image]
type = "image"
resize = "pad:100"
encoding = "png"
[features.nose]
type = "point"
column = "Nose"
"""


@pytest.fixture
def noses(tmp_path):
    import outside_feature

    if outside_feature.PointFeature not in features.FEATURE_TYPES:
        features.register(outside_feature.PointFeature)
    put(tmp_path / "a.png", encoded(Image.new("RGB", (200, 100)), "PNG"))
    rows = [("path", "nose"), ("a.png", "50 80"), ("a.png", "left")]
    yield write_csv(tmp_path / "m.csv", rows), put(tmp_path / "r.toml", RECIPE)
    features.FEATURE_TYPES.remove(outside_feature.PointFeature)


def test_a_feature_type_from_outside(noses, out, cli):
    source, recipe = noses
    assert shardwright.convert(source, out, recipe, max_rejected=1).written == 1
    assert [line["reason"] for line in notes(out)] == ["bad_cell"]
    assert shardwright.validate(out, against_sources=True, strict=True).ok
    dataset = shardwright.open(out)
    for read in (dataset.records(), dataset.tf(), dataset.torch()):
        assert np.asarray(next(iter(read))["nose"]) == pytest.approx([0.25, 0.65])
    assert "point" in cli("inspect", out).out
    tile = np.asarray(dataset.preview(grid="1x1"), int)[8:392, 8:392]
    ys, xs = np.nonzero(np.ptp(tile, axis=2) > 100)  # Only the mark has any colour.
    assert (xs.mean() / 384, ys.mean() / 384) == pytest.approx((0.25, 0.65), abs=0.01)

    def move_out(examples):
        examples[0].features.feature["nose"].float_list.value[0] = 2

    rewrite(shards(out)[0], move_out)
    assert [problem.kind for problem in shardwright.validate(out).problems] == ["bad_point"]


def test_a_reader_without_that_type_says_what_it_lacks(noses, out):
    shardwright.convert(noses[0], out, noses[1], max_rejected=1)
    assert meta(out)["requires"] == ["feature:point"]
    result = run(*COMMAND, "inspect", out)
    assert result.status == 1 and "requires feature:point" in result.err


@pytest.mark.usefixtures("in_this_process")
def test_a_geometry_for_each_sample(pets, out, monkeypatch):
    """Rows give 0, 1 or 2 samples, by their place in the manifest."""
    plan = ImageFeature.plan
    monkeypatch.setattr(
        ImageFeature, "plan", lambda f, key, loaded: plan(f, key, loaded) * (loaded.row.index % 3)
    )
    summary = shardwright.convert(pets, out, batch=5)
    assert (summary.written, summary.filtered, summary.splits) == (8, 4, {"train": 12})
    assert meta(out)["rows"] == {
        "read": 12,
        "written": 8,
        "rejected": 0,
        "filtered": 4,
        "samples": 12,
    }
    report = shardwright.validate(out, against_sources=True)
    assert report.ok and report.splits["train"].labels == {"dog": 4, "emu": 8}


# The package with its table, the line that opens the table, and the new entry.
ADDITIONS = {
    "layout": ("sources", "LAYOUTS", '"indexed": added.LAYOUT'),
    "store": ("storage", "STORES", '"mem": "shardwright.storage.added"'),
    "container": ("containers", "CONTAINERS", '"lines": added.Lines()'),
    "decoder": ("imaging/decoders", "DECODERS", "added"),
    "export": ("dataset/exports", "EXPORTS", "added"),
}
USE = """
import shardwright
from shardwright.storage.added import FILES

FILES |= {"mem://in/INDEX": b"a1.flat b2.flat", "mem://in/a1.flat": b"FLAT\\x10"}
FILES |= {"mem://in/b2.flat": b"FLAT\\x20", "mem://in/unlisted.flat": b"FLAT\\x30"}
shardwright.convert("mem://in", "out", "lines.toml", encoding="png")
assert shardwright.validate("out", against_sources=True, strict=True).ok
shardwright.convert("out/*.lines", "again", resize="3x2")
for name in ("out", "again"):
    found = shardwright.open(name).records()
    print(sorted((int(r["label"]), r["image"].shape, int(r["image"].mean())) for r in found))
try:
    shardwright.convert("out", "mem://out")
except shardwright.UsageError as error:
    print(error)
"""


def test_one_file_and_one_entry_for_each_table(tmp_path, cli):
    package = tmp_path / "shardwright"
    shutil.copytree(ROOT / "shardwright", package)
    for kind, (folder, table, entry) in ADDITIONS.items():
        shutil.copy(ROOT / f"tests/additions/{kind}.py", package / folder / "added.py")
        lines = (package / folder / "__init__.py").read_text().splitlines()
        at = next(n for n, line in enumerate(lines) if line.startswith(table))
        lines[at : at + 1] = ["from . import added", lines[at], f"    {entry},"]
        put(package / folder / "__init__.py", "\n".join(lines))
    put(tmp_path / "lines.toml", 'shards.format = "lines"\n' + cli("recipe", "default").out)
    assert succeed(sys.executable, put(tmp_path / "use.py", USE), cwd=tmp_path).splitlines() == [
        "[(0, (4, 6, 3), 16), (1, (4, 6, 3), 32)]",
        "[(0, (2, 3, 3), 16), (1, (2, 3, 3), 32)]",
        "mem://out: the output is a local folder or starts with gs:// or s3://.",
    ]
    assert (tmp_path / "out/names.txt").read_text() == "a b"
    assert meta(tmp_path / "out")["requires"] == ["container:lines"]
    assert "requires container:lines" in cli("validate", tmp_path / "out").out
