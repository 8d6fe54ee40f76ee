import collections
import csv
import io
import json
import random

import numpy as np
import pytest
from helpers import encoded, examples, files, meta, notes, put, shards, write_csv
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

import shardwright
from shardwright.auditing import clustering, search, signature
from shardwright.auditing.image_metrics import ImageMetrics
from shardwright.auditing.measuring import Seen
from shardwright.auditing.report import Audit, Finding, Member
from shardwright.checking.shards import Checker
from shardwright.dataset.stored import StoredDataset
from shardwright.views import audit_page


def scene(seed, size=(160, 120)):
    """Detail at every scale, and sharp edges, as a photo has."""
    chance = np.random.default_rng(seed)
    layers = (
        np.asarray(
            Image.fromarray(chance.integers(0, 256, (n, n, 3), np.uint8)).resize(size, kernel),
            float,
        )
        for n, kernel in ((3, Image.BICUBIC), (7, Image.BICUBIC), (17, Image.NEAREST))
    )
    return Image.fromarray((sum(layers) / 3).astype(np.uint8))


def cropped(image, left, top, right, bottom):
    width, height = image.size
    return image.crop((left * width, top * height, (1 - right) * width, (1 - bottom) * height))


CHANGES = {
    "resaved": lambda image: Image.open(io.BytesIO(encoded(image, quality=30))),
    "resized": lambda image: image.resize((image.width * 2 // 3, image.height * 2 // 3)),
    "grey": ImageOps.grayscale,
    "mirrored": ImageOps.mirror,
    "turned": lambda image: image.transpose(Image.Transpose.ROTATE_270),
    "recoloured": lambda image: ImageEnhance.Color(image.point(lambda v: v * 1.2)).enhance(1.6),
    "cropped": lambda image: cropped(image, *[0.05] * 4),
    "cropped askew": lambda image: cropped(image, 0.05, 0, 0, 0.04),
}


def groups(found, *kinds):
    return sorted(
        sorted(one.ids) for one in found.findings if one.kind in (kinds or ("leak", "duplicate"))
    )


@pytest.fixture
def src(tmp_path):
    """Forty scenes, and in val a copy of each of the first eight."""
    for n in range(40):
        split = "train" if n < 30 else "val"
        put(tmp_path / f"src/{split}/{'ab'[n % 2]}/{n}.jpg", encoded(scene(n)))
    for n, change in enumerate(CHANGES.values()):
        put(tmp_path / f"src/val/{'ab'[n % 2 or n == 4]}/copy{n}.jpg", encoded(change(scene(n))))
    return tmp_path / "src"


LEAKS = sorted(
    [f"train/{'ab'[n % 2]}/{n}.jpg", f"val/{'ab'[n % 2 or n == 4]}/copy{n}.jpg"] for n in range(8)
)


@pytest.mark.parametrize("target", ["source", "dataset", "padded batches", "records"])
def test_each_kind_of_copy_is_a_leak(src, out, target):
    options = {"resize": "pad:128", "batch": 5} if target == "padded batches" else {}
    shardwright.convert(src, out, **options)
    found = shardwright.audit({"source": src, "records": f"{out}/*.tfrecord"}.get(target, out))
    assert groups(found) == LEAKS and found.counts == {"leak": 8, "label_conflict": 1}
    assert found.splits == {"train": 30, "val": 18} and found.findings[0].splits == ["train", "val"]
    assert found.findings[8].labels == (["0", "1"] if target == "records" else ["a", "b"])
    best = {one.ids[0] for one in found.findings}
    assert best >= {"train/b/1.jpg", "train/a/2.jpg", "train/a/6.jpg"} or target == "records"


def test_real_pairs_made_copies_and_clean_photos(data, tmp_path):
    in_pairs = {path.name for path in data.glob("near_duplicates/*/*")}
    photos = [path for path in sorted(data.glob("photos/*/*.jpg")) if path.name not in in_pairs]
    made = {kind: [] for kind in CHANGES}
    for n, path in enumerate(photos):
        kind = [*CHANGES][n % 8]
        copy = put(tmp_path / f"{n}.jpg", encoded(CHANGES[kind](Image.open(path))))
        made[kind].append(sorted([str(path), str(copy)]))
    with open(data / "near_duplicates/pairs.csv") as file:
        real = [
            sorted(f"{data}/near_duplicates/{row[k]}" for k in "ab") for row in csv.DictReader(file)
        ]
    pairs = [*real, *(pair for own in made.values() for pair in own)]
    found = shardwright.audit(
        write_csv(tmp_path / "m.csv", [["path"], *([p] for pair in pairs for p in pair)])
    )
    linked = groups(found)
    assert all(group in pairs for group in linked) and sum(pair in linked for pair in real) >= 13
    for kind, own in made.items():
        assert sum(pair in linked for pair in own) >= len(own) * (
            0.9 if "crop" in kind else 0.98
        ), kind
    flagged = {name for one in found.findings if len(one.ids) == 1 for name in one.ids}
    assert len(flagged & {*map(str, photos)}) < 0.02 * len(photos)


def test_bad_images_and_labels(tmp_path, out):
    noise = np.random.default_rng(0).integers(120, 130, (120, 160, 3), np.uint8)
    bad = {
        "blank": [Image.new("RGB", (160, 120), c) for c in ("black", "black", "white", "red")]
        + [Image.fromarray(noise)],
        "blurry": [scene(90).filter(ImageFilter.GaussianBlur(3))],
        "tiny": [scene(91, (24, 20))],
        "odd_aspect": [scene(92, (600, 90))],
    }
    rows = [(f"{n}.jpg", "ab"[n >= 36], "train") for n in range(40)]
    rows += [(f"{n}.jpg", "b", "val") for n in range(40, 70)] + [("70.jpg", "c", "train")]
    for n in range(71):
        put(tmp_path / f"{n}.jpg", encoded(scene(n)))
    for kind, images in bad.items():
        for n, image in enumerate(images):
            rows.append(
                (put(tmp_path / f"{kind}{n}.png", encoded(image, "PNG")).name, "a", "train")
            )
    source = write_csv(
        tmp_path / "m.csv", [("path", "label", "split"), *rows, ("gone.jpg", "a", "val")]
    )
    shardwright.convert(source, out, resize="128x128", max_rejected=1)
    for target in (source, out):
        found = shardwright.audit(target)
        for kind, images in bad.items():
            assert groups(found, kind) == [[f"{kind}{n}.png"] for n in range(len(images))]
        assert not groups(found) and groups(found, "unreadable") == [["gone.jpg"]] * (
            target == source
        )
        of_labels = [(one.kind, *one.labels) for one in found.findings if not one.ids]
        assert of_labels == [
            ("rare_label", "c"),
            ("imbalance", "a", "c"),
            ("label_shift", "b"),
            ("label_shift", "a"),
        ]


def hashes_of(images):
    terms = (signature.transform(np.asarray(image.convert("L"), np.float32)) for image in images)
    return np.frombuffer(b"".join(map(signature.of, terms)), np.int8)


def linked(hashes, images):
    """The groups, by number, that the steps of an audit find, and how many pairs that took."""

    def step(work, keyed):
        by_key = collections.defaultdict(list)
        for key, value in keyed:
            by_key[key].append(value)
        return [one for key, values in by_key.items() for one in work(key, values)]

    plain = ImageMetrics((99, 99), 1, 9, 99, False)
    rows = enumerate(hashes.reshape(-1, signature.TERMS**2))
    measured = ((Seen(str(n), "train", (), plain), hashed.tobytes()) for n, hashed in rows)
    values = [
        v
        for _, v in step(
            clustering.pick, step(clustering.link, clustering.file_away(0, measured, images, ""))
        )
    ]
    found = sorted(sorted(map(int, one.ids)) for one in clustering.conclude(values).findings)
    return found, sum(len(value[0]) for value in values if isinstance(value, tuple))


@pytest.mark.parametrize("kind", ["identical", "each cropped anew"])
def test_a_thousand_copies_are_one_group(kind):
    chance, image = random.Random(0), scene(1)
    most = 0.05 * (kind != "identical")
    copies = [cropped(image, *(chance.uniform(0, most) for _ in range(4))) for _ in range(1000)]
    found, pairs = linked(hashes_of([*copies, scene(2)]), 1001)
    assert found == [[*range(1000)]] and pairs < 3000


def test_copies_meet_among_the_cells_of_a_million_images():
    copies = (change(scene(n)) for n, change in enumerate([*CHANGES.values()] * 8))
    found, _ = linked(hashes_of([*map(scene, range(64)), *copies]), 10**6)
    assert len(found) >= 62 and all(other == one + 64 for one, other in found)


def test_images_that_all_look_alike_are_no_copies(monkeypatch):
    monkeypatch.setattr(search, "_BLOCK", 150)
    alike = [Image.blend(scene(0), scene(n), 0.4) for n in range(1, 300)]
    assert linked(hashes_of([*alike, CHANGES["resaved"](alike[7])]), 300)[0] == [[7, 299]]


def test_the_table_goes_through_a_spreadsheet_and_back(src, out, tmp_path, cli):
    result = cli("audit", src, "--json", "--csv", table := tmp_path / "a.csv")
    assert result.status == 0 and cli("audit", src, "--strict").status == 1
    assert json.loads(result.out)["findings"][0].keys() >= {"kind", "ids", "splits", "labels"}
    rows = list(csv.reader(io.StringIO(table.read_text())))
    assert [row[1] for row in rows[1:]] == ["yes", "no"] * 8 and rows[2][3] == rows[1][3] != rows[
        3
    ][3]
    rows[1][1], rows[2][1] = "FALSE", " Yes"
    dropped = sorted(row[0] for row in rows if row[1] in ("no", "FALSE"))
    rows[0] = [name.upper() for name in rows[0]]
    saved = "\ufeffMy review;;\r\n" + "".join(";".join(row[:5]) + "\r\n" for row in rows) + ";;\r\n"
    for text in (saved, "\r\n".join(dropped), "\n".join(["id", *dropped, "", "unknown.jpg"])):
        done = shardwright.convert(src, out, exclude=put(tmp_path / "edited.csv", text))
        assert sorted(line["id"] for line in notes(out, "filtered")) == dropped
        assert ("unknown.jpg" in text) == any("not in the source" in said for said in done.warnings)
    assert (
        not shardwright.audit(out).findings and shardwright.validate(out, against_sources=True).ok
    )
    for text, said in (
        ("id,keep\nx,perhaps", "row 2: keep is 'perhaps'"),
        ("x.jpg", "No id matches"),
    ):
        result = cli("convert", src, out, "--exclude", put(tmp_path / "bad.csv", text))
        assert result.status == 2 and said in result.err
    assert "left alone" in cli("audit", src, "--csv", tmp_path / "bad.csv").err


def test_repeated_and_padded_ids_are_excluded_one_by_one(tmp_path, out):
    rows = [("007", "0.jpg", "train"), ("=1", "1.jpg", "train"), ("=1", "1.jpg", "val")]
    rows += [("x", "2.jpg", "train"), ("x", "gone.jpg", "val")]
    for n in range(3):
        put(tmp_path / f"{n}.jpg", encoded(scene(n)))
    source = write_csv(tmp_path / "m.csv", [("id", "path", "split"), *rows])
    shardwright.audit(source, csv=(table := tmp_path / "a.csv"))
    assert "'=1" in table.read_text()
    put(table, table.read_text() + "7,no\n")
    assert shardwright.convert(source, out, exclude=table).splits == {"train": 2}
    assert [line["row"] for line in notes(out, "filtered")] == ["2", "4", "6"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"split": "train=0.5,val=0.5", "resize": "crop:96"},
        {"folds": 3, "stratify": True, "group": "who"},
    ],
    ids=str,
)
def test_together_leaves_no_leak(src, out, options):
    paths = sorted(src.glob("*/*/*"))
    rows = [(path, path.parent.name, path.parts[-3], n // 2) for n, path in enumerate(paths)]
    source = write_csv(src / "m.csv", [("path", "label", "split", "who"), *rows])
    done = shardwright.convert(source, out, duplicates="together", keep="who", **options)
    found = shardwright.audit(out)
    assert (
        (done.written, done.decoded) == (48, 48)
        and "leak" not in found.counts
        and len(groups(found)) >= 7
    )
    places = {(one["who"][0], path.name[:5]) for path in shards(out) for one in examples([path])}
    assert (
        len(places) == 24
        if "group" in options
        else options or done.splits == {"train": 38, "val": 10}
    )
    assert (
        shardwright.validate(out, against_sources=True).ok
        and not (out / ".shardwright/draft").exists()
    )
    before = files(out)
    again = shardwright.convert(source, out, duplicates="together", keep="who", **options)
    assert again.decoded == 0 and files(out) == before


def test_together_with_a_base(src, out):
    shardwright.convert(src, out, split="train=0.5,val=0.5")
    leaks = groups(shardwright.audit(out), "leak")
    before = {
        one["id"][0].decode(): path.name[:3] for path in shards(out) for one in examples([path])
    }
    known = next(
        name for name, split in before.items() if split == "val" and name.startswith("val/a/3")
    )
    put(src / "train/a/new.jpg", encoded(ImageOps.mirror(Image.open(src / known))))
    done = shardwright.convert(src, out, base=out, duplicates="together", split="train=0.5,val=0.5")
    assert (done.changes.moved, done.decoded) == (len(leaks), 1) and leaks
    (group,) = (one for one in shardwright.audit(out).findings if "train/a/new.jpg" in one.ids)
    assert (group.kind, group.splits) == ("duplicate", ["val"])


def test_drop_keeps_the_best_and_a_cap_holds(src, out):
    done = shardwright.convert(
        src, out, duplicates="drop", max_per_label=15, folds=2, stratify=True
    )
    assert done.reasons == {"filtered": {"duplicate": 8, "max_per_label": 10}}
    details = {line["id"]: line["detail"] for line in notes(out, "filtered")}
    assert details["val/b/copy1.jpg"] == "It is a copy of train/b/1.jpg."
    assert [
        sum(split["labels"][label] for split in meta(out)["splits"].values()) for label in "ab"
    ] == [15, 15]
    assert (
        not shardwright.audit(out).findings and shardwright.validate(out, against_sources=True).ok
    )


def test_on_dataflow(src, bucket, replayed, out):
    source = bucket.upload(src, "src")
    shardwright.convert(source, f"{bucket.url}/out", duplicates="drop", beam_args=replayed)
    shardwright.convert(src, out, duplicates="drop")
    assert bucket.files("out") == files(out) and len(notes(out, "filtered")) == 8


def test_preview_chooses(src, out, tmp_path, cli):
    shardwright.convert(src, out)
    dataset = shardwright.open(out)
    assert dataset.preview(grid="1x30", label="a").height < dataset.preview(grid="1x30").height
    assert cli("preview", out, "-o", tmp_path / "p.png", "--ids", ",".join(LEAKS[0])).status == 0
    assert Image.open(tmp_path / "p.png").size == dataset.preview(grid="6x1", ids=LEAKS[0]).size
    assert Image.open(tmp_path / "p.png").width < 500
    for flags, said in ((["--ids", "none.jpg"], "none.jpg"), (["--label", "z"], "no label 'z'")):
        assert said in cli("preview", out, "-o", tmp_path / "p.png", *flags).err


def test_the_pages_in_a_browser(src, out, tmp_path, browser):
    def look(expression):
        return browser.execute_script(f"return {expression}")

    def show(name):
        browser.get((tmp_path / name).as_uri())
        assert look("document.documentElement.scrollWidth") <= 360
        assert look("document.scripts.length") == (0 if name == "v.html" else 2)  # Data and code.
        assert look("[...document.images].every(image => image.naturalWidth > 0)")

    hostile = "<script>alert(1)<b>{{7*7}}" + "W" * 150
    put(src / f"val/a/{hostile}.jpg", (src / "train/a/10.jpg").read_bytes())
    shardwright.convert(src, out)
    metrics = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    for target in (src, out):
        shardwright.audit(target, report=tmp_path / "a.html")
        show("a.html")
        assert look("document.querySelector('#verdict').innerText") == "9 leaks"
        assert look("document.querySelectorAll('#leak img').length") == 18
        assert "<script>alert(1)<b>{{7*7}}" in look("document.body.innerText")
        one, other = look("[...document.querySelectorAll('#leak img')].map(i => i.y)")[:2]
        assert one == other
    shardwright.validate(out, report=tmp_path / "v.html")
    show("v.html")
    assert look("document.querySelector('#verdict').innerText") == "Valid, with 1 warning"
    assert look("document.querySelectorAll('#leaks img').length") == 2
    members = [
        Member(str(n), "train", ("a",), False, (9, 9), None, (0, n % 30)) for n in range(101)
    ]
    findings = [Finding.about("duplicate", members[n : n + 2], "") for n in range(100)]
    many = Audit(101, {"train": 101}, {}, {"duplicate": 100}, findings)
    page = audit_page.render("many", many, Checker.of(StoredDataset.of(str(out)), None))
    put(tmp_path / "many.html", page)
    show("many.html")
    assert "first 60 of 100" in look("document.body.innerText")
