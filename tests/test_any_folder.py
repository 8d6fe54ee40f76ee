"""Folders of a known truth convert to it, or stop with advice that gives it."""

import io
import os
import re
import shlex

import numpy as np
import pytest
from folder_maker import LAYOUTS, SIDE, Folder, classes, masks, table
from helpers import examples, meta, shards
from PIL import Image
from spelling import spelled

SEEDS = int(os.environ.get("SHARDWRIGHT_TEST_FOLDERS", "6"))


def stored(out, layout):
    names = {number: name for name, number in meta(out)["vocabulary"].items()}
    for shard in shards(out):
        for one in examples([shard]):
            number, split = (
                spelled((one.get("image") or one["image/encoded"])[0]),
                shard.name.split("-")[0],
            )
            if layout in (classes, table):
                yield number, split, names[one["label"][0]]
            elif layout is masks:
                mask = Image.open(io.BytesIO(one["image/segmentation/class/encoded"][0]))
                yield number, split, np.asarray(mask).tolist()
            else:
                sides = (
                    one[f"image/object/bbox/{side}"] for side in ("xmin", "ymin", "xmax", "ymax")
                )
                box = tuple(round(value * SIDE) for (value,) in sides)
                yield number, split, names[one["image/object/class/label"][0]], box


def expected(sample, layout):
    if layout is masks:
        return *sample[:2], sample.mask().tolist()
    return tuple(sample[:3] if layout in (classes, table) else sample)


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_folder_converts_to_its_truth(tmp_path, out, cli, layout, seed):
    layout(folder := Folder(tmp_path / "in", f"{layout.__name__} {seed}"))
    result = cli("convert", tmp_path / "in", out)
    if result.status:
        advice = re.search(r"--(layout|mask|annotations|image-root) ('.*?'|[\w/-]+)", result.err)
        assert result.status == 2 and advice, result.err
        result = cli("convert", tmp_path / "in", out, *shlex.split(advice[0]))
    assert result.status == 0, result.err
    assert sorted(stored(out, layout)) == [expected(one, layout) for one in folder.truth]
