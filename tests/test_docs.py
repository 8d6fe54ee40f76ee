"""Runs the `sh` and `python` blocks of each page in order, in a folder with the files they name."""

import re
import shlex
import zipfile

import numpy as np
import pytest
from helpers import ROOT, encoded, photo, put, succeed, write_csv
from PIL import Image

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture
def desk(tmp_path, monkeypatch):
    rows = [(f"photos/{name}/{n}.jpg", name, n // 2) for name in ("cat", "dog") for n in range(12)]
    for seed, (path, _, _) in enumerate(rows):
        put(tmp_path / path, encoded(photo(seed)))
    paths = [path for path, _, _ in rows]
    put(tmp_path / "mask.png", encoded(Image.new("L", (64, 48), 1), "PNG"))
    np.save(tmp_path / "tile.npy", np.arange(8 * 8 * 5, dtype=np.uint16).reshape(8, 8, 5))
    for name, table in {
        "train.csv": [("path", "label", "patient"), *rows],
        "test.csv": [("path", "label"), (paths[-1], "dog")],
        "ids.csv": [("id", "label"), (0, "cat")],
        "tiles.csv": [("tile", "cover"), *[("tile.npy", "forest")] * 6],
        "masks.csv": [("image", "mask"), (paths[0], "mask.png")],
        "boxes.csv": [("image", "label", "x", "y", "w", "h"), (paths[0], "cat", 1, 2, 30, 20)],
    }.items():
        write_csv(tmp_path / name, table)
    put(tmp_path / "list.txt", "".join(f"{path} 3\n" for path in paths))
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        for name in ("train.csv", *paths):
            archive.write(tmp_path / name, name)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_documented_commands_run(page, desk, cli):
    scope = {}
    for kind, block in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S):
        if kind == "toml" or re.match(r"# \w+\.py\n", block):
            put(desk / block.split()[1], block)
        elif kind == "python":
            exec(block, scope)
        elif kind == "sh":
            for line in block.replace("\\\n", "").splitlines():
                command, _, file = line.partition(" > ")
                program, *arguments = shlex.split(command, comments=True)
                if program == "shardwright":
                    result = cli(*arguments)
                    assert result.status == 0, (line, result)
                    put(desk / (file or "output.txt"), result.out)
                else:
                    succeed(ROOT / program, *arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings
            ]
