"""A new kind of thing is one file, and one entry in its table."""

import shutil
import sys

import numpy as np
import pytest
from helpers import (
    COMMAND,
    ROOT,
    encoded,
    files,
    meta,
    notes,
    put,
    rewrite,
    run,
    shards,
    succeed,
    write_csv,
)
from outside_brightness import BrightnessFeature
from outside_frames import FrameFeature
from PIL import Image

import shardwright
from shardwright import features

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


@pytest.fixture
def recipe_with(tmp_path, cli):
    """Registers a feature type for one test, and gives the default recipe with such a feature."""
    built_in = list(features.FEATURE_TYPES)

    def make(kind, settings=""):
        if kind not in features.FEATURE_TYPES:
            features.register(kind)
        table = f'\n[features.own]\ntype = "{features.tag_of(kind)}"\n{settings}'
        return put(tmp_path / "own.toml", cli("recipe", "default").out + table)

    yield make
    features.FEATURE_TYPES[:] = built_in


def gif(*greys):
    first, *others = (Image.new("L", (12, 8), grey) for grey in greys)
    return encoded(first, "GIF", save_all=True, append_images=others)


@pytest.mark.parametrize("options", [{}, {"format": "parquet"}, {"batch": 2}], ids=str)
def test_a_splitter_is_one_file(tmp_path, out, recipe_with, options):
    def convert(target=out, fresh=False):
        return shardwright.convert(
            source, target, recipe, encoding="png", records_per_shard=3, fresh=fresh, **options
        )

    def stored():
        dataset = shardwright.open(out)
        return sorted(
            (
                one["id"].decode(),
                int(one["own"]),
                int(one["image"].mean()),
                dataset.labels[one["label"]],
            )
            for one in dataset.records()
        )

    def frames(name, label, greys):
        put(tmp_path / name, gif(*greys))
        return [(name, number, grey, label) for number, grey in enumerate(greys)]

    recipe = recipe_with(FrameFeature)
    a, b = frames("a.gif", "cat", range(10, 90, 10)), frames("b.gif", "dog", [200, 210, 220])
    source = write_csv(tmp_path / "m.csv", [("path", "label"), ("a.gif", "cat"), ("b.gif", "dog")])
    summary = convert()
    assert (summary.written, summary.splits) == (2, {"train": 11}) and stored() == a + b
    assert shardwright.validate(out, against_sources=True, strict=True).ok

    write_csv(source, [("path", "label"), ("a.gif", "emu"), ("b.gif", "dog")])
    summary, a = convert(), [(*one[:3], "emu") for one in a]
    assert (summary.decoded, summary.changes.relabelled) == (0, 1) and stored() == a + b

    b = frames("b.gif", "dog", [201, 211, 221, 231])
    assert not shardwright.validate(out, against_sources=True).ok
    changes = convert().changes
    assert (changes.changed, changes.added, changes.removed) == (1, 0, 0) and stored() == a + b
    assert shardwright.validate(out, against_sources=True, strict=True).ok
    assert meta(out)["vocabulary"] == {"emu": 0, "dog": 1}
    convert(fresh=True), convert(tmp_path / "fresh")
    assert files(out) == files(tmp_path / "fresh")


def test_a_splitter_meets_the_guards_that_tiles_do(tmp_path, out, recipe_with):
    put(tmp_path / "a.gif", gif(10, 20, 30, 40, 50)), put(tmp_path / "b.gif", "no GIF")
    source = write_csv(tmp_path / "m.csv", [("path",), ("a.gif",), ("b.gif",)])
    recipe = recipe_with(FrameFeature)
    summary = shardwright.convert(source, out, recipe, max_rejected=1)
    assert summary.splits == {"train": 5} and summary.reasons == {"rejected": {"undecodable": 1}}
    assert shardwright.audit(source, recipe=recipe).images == 1
    with pytest.raises(shardwright.UsageError, match="compares whole images"):
        shardwright.convert(source, tmp_path / "other", recipe, duplicates="drop")
    put(recipe, recipe.read_text() + '\n[features.second]\ntype = "image"\nfrom = "path"\n')
    with pytest.raises(shardwright.UsageError, match="Frames need a recipe with one image"):
        shardwright.convert(source, tmp_path / "other", recipe)


def test_a_feature_that_reads_pixels_survives_an_update(tmp_path, out, recipe_with):
    def convert(rows, settings=""):
        source = write_csv(tmp_path / "m.csv", [("path", "label", "gain"), *rows])
        recipe = recipe_with(BrightnessFeature, f'gain = "gain"\n{settings}')
        summary = shardwright.convert(source, out, recipe, overwrite=True)
        assert shardwright.validate(out, against_sources=True).ok
        return summary.decoded, sorted(float(one["own"]) for one in shardwright.open(out).records())

    for grey in (10, 20, 30):
        put(tmp_path / f"{grey}.png", encoded(Image.new("RGB", (8, 8), (grey,) * 3), "PNG"))
    assert convert([("10.png", "a", 1), ("20.png", "b", 1)]) == (2, [10, 20])
    rows = [("10.png", "b", 1), ("20.png", "b", 1), ("30.png", "a", 1)]
    assert convert(rows) == (1, [10, 20, 30])
    rows[0] = ("10.png", "b", 5)
    assert convert(rows) == (1, [20, 30, 50])
    assert convert(rows, "offset = 1.0") == (3, [21, 31, 51])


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
