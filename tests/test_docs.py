"""Runs the blocks of each page in order, in a folder with the files that they name."""

import base64
import io
import re
import shlex
import shutil
import sys
import zipfile

import numpy as np
import pytest
import videos
from helpers import ROOT, encoded, photo, put, succeed, write_csv
from PIL import Image

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"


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
    for number in range(6):
        size = (64, 48) if number % 3 else (36, 64)
        put(tmp_path / f"captioned/{number}.jpg", encoded(photo(number, size)))
        put(tmp_path / f"captioned/{number}.txt", f"blurred colours, number {number}")
    for number in range(4):
        for folder, side in (("LR", 32), ("HR", 64)):
            picture = encoded(photo(number, (side, side)), "PNG")
            put(tmp_path / f"super-resolution/{folder}/{number}.png", picture)
        videos.write(tmp_path / f"clips/{('jump', 'walk')[number % 2]}/{number}.mp4", 46 + number)
    put(tmp_path / "list.txt", "".join(f"{path} 3\n" for path in paths))
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        for name in ("train.csv", *paths):
            archive.write(tmp_path / name, name)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def follow(page, desk, cli):
    scope = {}
    for kind, block in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S):
        if kind == "toml" or re.match(r"# \w+\.py\n", block):
            put(desk / block.split()[1], block)
        elif kind == "python":
            exec(block, scope)
        elif kind == "sh":
            for line in block.replace("\\\n", "").splitlines():
                run_line(line, desk, cli)
        elif kind == "console":
            for command, shown in re.findall(
                r"^\$ shardwright (.*)\n((?:[^$].*\n|\n)+)", block, re.M
            ):
                printed = cli(*shlex.split(command)).out
                printed = printed.replace(f"{desk}/", "")
                assert re.fullmatch(as_pattern(shown), printed), f"{command}\n{printed}"
    return scope


def run_line(line, desk, cli):
    command, _, file = line.partition(" > ")
    program, *arguments = shlex.split(command, comments=True)
    if program != "shardwright":
        succeed(ROOT / program, *arguments)
        return
    result = cli(*arguments)
    said = {"convert": r"Wrote (\d+) of \d+ row|Nothing was written", "validate": r"^OK: [1-9]"}
    wanted = "" if "--json" in arguments else said.get(arguments[0], "")
    assert result.status == 0 and re.search(wanted, result.out, re.M), (line, result)
    put(desk / (file or "output.txt"), result.out)


def as_pattern(shown):
    """A line of three dots stands for any lines. Times vary, and sizes vary with the codecs."""
    lines = (
        r"(?:.*\n)*" if line == "..." else re.escape(line) + r"\n" for line in shown.splitlines()
    )
    return re.sub(r"[\d\\.]+\\ (s|kB|MB)\b", r"[\\d.]+ \1", "".join(lines))


@pytest.mark.parametrize("page", sorted({*PAGES} - {TUTORIAL}), ids=lambda page: page.name)
def test_the_documented_commands_run(page, desk, cli):
    if page.name == "README.md":
        succeed(sys.executable, ROOT / "examples/make_shapes.py", "shapes")
        put(cut := desk / "shapes/circle/07.jpg", cut.read_bytes()[:2000])
    follow(page, desk, cli)


def test_the_readmes_table(desk, cli):
    shutil.copytree(desk / "photos", desk / "scans")
    assert cli("convert", "photos", "shards").status == 0
    commands = re.findall(r"\| `(shardwright .*)` \|", (ROOT / "README.md").read_text())
    assert len(commands) > 10
    for command in commands:
        shutil.rmtree(desk / "out", ignore_errors=True)
        run_line(command, desk, cli)


def test_the_tutorial(data, tmp_path, cli, monkeypatch):
    photos, copies = (
        sorted(data.glob(f"{name}/*/*.jpg")) for name in ("photos", "near_duplicates")
    )
    first = [path for n, path in enumerate(photos) if n % 5]
    for name, held, tulips in (("flowers", first, "tulips"), ("flowers-2", photos, "tulip")):
        with zipfile.ZipFile(tmp_path / f"{name}.zip", "w") as archive:
            for inside, path in {f"{p.parent.name}/{p.name}": p for p in held + copies}.items():
                archive.write(path, f"flower_photos/{inside.replace('tulips', tulips)}")
    monkeypatch.chdir(tmp_path)
    assert follow(TUTORIAL, tmp_path, cli)["accuracy"] > 0.4  # Chance is 0.2.


def test_the_notebook_runs_in_jupyter(tmp_path):
    import nbclient
    import nbformat

    shutil.copy(ROOT / "examples/make_shapes.py", tmp_path)
    notebook = nbformat.read(ROOT / "examples/quick_start.ipynb", 4)
    nbclient.execute(notebook, cwd=str(tmp_path))
    _, converted, checked, shown, _ = (c.outputs for c in notebook.cells if c.cell_type == "code")
    bar = "".join(output.get("text", "") for output in converted)
    assert re.fullmatch(r"(\rConverting: [^\r\n]*)+\n", bar) and "100%" in bar and "180/180" in bar
    assert converted[-1].data["text/plain"] == "{'train': 144, 'val': 36}"
    assert checked[0].data["text/plain"].startswith("(True, {'circle': 12")
    assert Image.open(io.BytesIO(base64.b64decode(shown[0].data["image/png"]))).width > 600


def test_the_table_of_options_is_the_parsers():
    written = succeed(sys.executable, ROOT / "docs/make_options.py")
    assert written == (ROOT / "docs/options.md").read_text() and "`--resize MODE`" in written


@pytest.mark.parametrize(
    "page", [*PAGES, *sorted(ROOT.glob("docs/guides/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings
            ]
