import json

import numpy as np
import pytest
from helpers import encoded, examples, files, make_pets, photo, put, shards, write_csv
from PIL import Image
from test_boxes_and_masks import boxes_of, coco

import shardwright
from shardwright.checking.report import Report, SplitReport
from shardwright.views import page


def test_inspect_agrees_with_tensorflow_on_real_files(data, cli):
    for name, expected in json.loads((data / "tfrecords/expected.json").read_text())[
        "files"
    ].items():
        result = cli("inspect", data / "tfrecords" / name, "--json")
        found = json.loads(result.out)
        assert result.status == (expected["payload"] == "unreadable")
        for key in ("compression", "records", "payload"):
            assert found[key] == expected[key], name
        for ours, theirs in (
            ("features", "context" if "context" in expected else "features"),
            ("feature_lists",) * 2,
        ):
            described = {
                key: {k: v for k, v in one.items() if k != "meaning"}
                for key, one in found.get(ours, {}).items()
            }
            assert described == expected.get(theirs, {}), name
        if "snippet" in found:
            exec(found["snippet"], scope := {})
            assert sum(1 for _ in scope["dataset"]) == expected["records"]


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("torchdata/seq*", "SequenceExamples"),
        ("grain", "not tf.train.Examples"),
        ("damaged", "Damaged"),
    ],
)
def test_inspect_speaks_plainly(data, cli, name, said):
    assert said in cli("inspect", data / "tfrecords" / name).out


@pytest.mark.parametrize(
    ("encoding", "meaning"), [("jpeg", "image: JPEG"), ("tensor", "image: tensor uint8[48, 64, 3]")]
)
def test_inspect_gives_a_snippet_that_runs(pets, out, cli, encoding, meaning):
    shardwright.convert(pets, out, shards=5, encoding=encoding, compression="gzip")
    found = json.loads(cli("inspect", out, "--json").out)
    assert found["features"]["image"]["meaning"] == meaning
    exec(found["snippet"], scope := {})
    assert [one["image"].shape for one in scope["dataset"]] == [(48, 64, 3)] * 12


def test_preview_shows_the_samples_with_captions(tmp_path, out, cli):
    for number in range(120):
        put(
            tmp_path / f"in/c{number % 2}/{number:03d}.png",
            encoded(Image.new("RGB", (9, 9), (2 * number, 0, 99)), "PNG"),
        )
    shardwright.convert(tmp_path / "in", out, encoding="png")
    assert cli("preview", out, "-o", tmp_path / "a.png", "--grid", "10x10").status == 0
    sheet = np.asarray(Image.open(tmp_path / "a.png"))
    assert len(np.unique(sheet[(sheet[..., 1] == 0) & (sheet[..., 2] == 99)][:, 0])) == 100
    assert (sheet.max(axis=2) < 60).sum() > 500  # The captions' ink.
    assert shardwright.open(out).preview()._repr_png_().startswith(b"\x89PNG")
    assert cli("preview", out, "-o", tmp_path / "a.png", "--grid", "0x3").status == 2


def test_preview_puts_the_source_beside_the_record(tmp_path, out, cli):
    path = put(tmp_path / "in/a.png", encoded(Image.new("RGB", (9, 9), "blue"), "PNG"))
    shardwright.convert(tmp_path / "in", out, encoding="png")
    put(path, encoded(Image.new("RGB", (9, 9), "red"), "PNG"))
    assert cli("preview", out, "-o", tmp_path / "a.png", "--against-sources").status == 0
    sheet = Image.open(tmp_path / "a.png")
    assert [sheet.getpixel((sheet.width * n // 4, 100)) for n in (1, 3)] == [
        (255, 0, 0),
        (0, 0, 255),
    ]


def test_extract_and_convert_back(pets, out, tmp_path, cli):
    shardwright.convert(pets, out, folds=2)
    assert cli("extract", out, tmp_path / "back").status == 0
    (path,) = tmp_path.glob("back/fold?/dog/004.jpg")
    assert path.read_bytes() == (pets.parent / "img/004.jpg").read_bytes()
    shardwright.convert(tmp_path / "back/manifest.csv", tmp_path / "again")
    assert [p.read_bytes() for p in shards(tmp_path / "again")] == [
        p.read_bytes() for p in shards(out)
    ]
    assert cli("extract", out, tmp_path / "back").status == 2


def test_extract_boxes_and_convert_back(tmp_path, out, cli):
    before = coco(tmp_path, (200, 100))
    assert cli("extract", out, tmp_path / "back").status == 0
    shardwright.convert(
        tmp_path / "back/manifest.csv",
        tmp_path / "again",
        "detection",
        labels=tmp_path / "back/labels.json",
        no_shuffle=True,
    )
    for one, other in zip(before, examples(shards(tmp_path / "again")), strict=True):
        assert (boxes_of(one), one["image/object/class/label"]) == (
            boxes_of(other),
            other["image/object/class/label"],
        )


def test_extract_keeps_hostile_ids_inside(tmp_path, out, cli):
    names = ["../../x", "/etc/x", "x", "x", "X", "..", "x~2", "a" * 400, "=1+1", "c:\\x"]
    for seed in range(len(names)):
        put(tmp_path / f"{seed}.jpg", encoded(photo(seed)))
    rows = [
        (name, f"{seed}.jpg", "../=up" if seed % 2 else "=cmd()", "..")
        for seed, name in enumerate(names)
    ]
    shardwright.convert(
        write_csv(tmp_path / "m.csv", [("id", "path", "label", "split"), *rows]), out
    )
    before = set(files(tmp_path))
    assert cli("extract", out, tmp_path / "deep/back").status == 0
    written = {name: data for name, data in files(tmp_path).items() if name not in before}
    assert (
        all(name.startswith("deep/back/") for name in written)
        and len(set(written.values())) == len(names) + 2
    )
    assert b",=" not in written["deep/back/manifest.csv"]
    shardwright.convert(tmp_path / "deep/back/manifest.csv", tmp_path / "again")
    assert sorted(map(str, examples(shards(tmp_path / "again")))) == sorted(
        map(str, examples(shards(out)))
    )


def look(browser, expression):
    return browser.execute_script(f"return {expression}")


def test_the_report_in_a_browser(tmp_path, out, browser):
    hostile = '"><script>document.title="x"</script><img src=x>{{7*7}}'
    source = make_pets(tmp_path / "in")
    rows = [
        (hostile + str(n), f"img/{n % 12:03d}.jpg", (hostile, "W" * 500)[n % 2]) for n in range(13)
    ]
    write_csv(source, [("id", "path", "label"), *rows, ("z", "gone.jpg", hostile)])
    shardwright.convert(source, out, max_rejected=1)
    shardwright.validate(out, report=tmp_path / "r.html")
    browser.get((tmp_path / "r.html").as_uri())
    text = look(browser, "document.body.innerText")
    for said in ("Valid", hostile, "missing_file", "identical images", "64x48", "train-00000"):
        assert said in text
    assert (
        browser.title == "out: validation report" and look(browser, "document.scripts.length") == 0
    )
    assert look(browser, "[...document.images].map(i => i.naturalWidth)") == [128] * 8
    assert look(browser, "performance.getEntriesByType('resource').length") == 0
    assert look(browser, "document.documentElement.scrollWidth <= innerWidth")
    shards(out)[0].write_bytes(b"")
    shardwright.validate(out, report=tmp_path / "r.html")
    browser.refresh()
    assert look(browser, "document.querySelector('#verdict').innerText") == "Not valid"


def test_the_report_stays_small_with_81313_labels(tmp_path, browser):
    labels = {f"landmark {n}": 1 + 2000 // (n + 1) for n in range(81_313)}
    split = SplitReport(sum(labels.values()), sum(labels.values()), labels)
    path = put(
        tmp_path / "r.html",
        page.render(
            "x", Report(True, split.records, split.samples, {"train": split}, [], []), None
        ),
    )
    browser.get(path.as_uri())
    assert path.stat().st_size < 30_000 and look(browser, "document.body.scrollHeight") < 2000
    assert "81,283 more" in look(browser, "document.body.innerText")


def test_the_report_pictures_a_label_that_never_comes_alone(tmp_path, out, cli):
    put(tmp_path / "a.jpg", encoded(photo(0)))
    source = put(tmp_path / "m.csv", "id,path,label\n1,a.jpg,cat;emu\n2,a.jpg,cat\n3,a.jpg,cat\n")
    shardwright.convert(source, out, multi_label=";")
    cli("validate", out, "--report", tmp_path / "report.html")
    gallery = (tmp_path / "report.html").read_text().partition(">Samples<")[2].partition("<h2")[0]
    assert ">emu<" in gallery
    assert gallery.count("<img") == 3
