"""Captions from files, tables, COCO and WebDataset, and their way into training."""

import json
import shutil
import tarfile

import pytest
import videos
import webdataset
from helpers import encoded, files, meta, notes, photo, put, write_csv
from torch.utils.data import DataLoader

import shardwright

TEXTS = ["a cat, on a mat", "猫が好き 🐈", 'قطة "صغيرة"', "[sketch] two\nlines", "=1+1", "7 dwarfs"]


def captions(out):
    def text(value):
        return value.decode() if isinstance(value, bytes) else [one.decode() for one in value]

    return {one["id"].decode(): text(one["caption"]) for one in shardwright.open(out).records()}


def images(folder, count=6, name="{}.jpg"):
    for number in range(count):
        put(folder / name.format(number), encoded(photo(number)))
    return folder


def captioned(folder, text="{}.txt", image="{}.jpg"):
    for number, caption in enumerate(TEXTS):
        put(folder / text.format(number), f"\ufeff{caption}\n".replace("\n", "\r\n"))
    return images(folder, name=image)


def wanted(name="{}.jpg"):
    return {name.format(number): text for number, text in enumerate(TEXTS)}


@pytest.mark.parametrize(
    ("text", "image"),
    [
        ("{}.txt", "{}.jpg"),
        ("{}.caption", "{}.jpg"),
        ("{}.jpg.txt", "{}.jpg"),
        ("{}.TXT", "{}.JPG"),
        ("captions/{}.txt", "images/{}.jpg"),
        ("my set/00000/{}.txt", "my set/00000/{}.jpg"),
        ("train/{}.txt", "train/{}.jpg"),
    ],
)
def test_caption_files(tmp_path, out, text, image):
    done = shardwright.convert(captioned(tmp_path / "in", text, image), out)
    assert captions(out) == wanted(image) and (done.layout, done.labels) == ("captions", 0)
    assert set(done.warning_codes) <= {"wrapper_folder", "folders_are_no_classes"}
    assert shardwright.validate(out, against_sources=True, strict=True).ok


def test_kohyas_folders_are_repeats_and_no_classes(data, out):
    done = shardwright.convert(source := data / "cases/caption-files/data", out)
    table = shardwright.open(out).to_pandas().set_index("id")
    assert done.labels == 0 and "label" not in table
    for name, row in table.iterrows():
        assert row["caption"] == (source / name).with_suffix(".txt").read_text().strip()
        assert row["repeats"] == int(name.partition("_")[0])


def test_only_kohyas_own_folders_are_repeats(tmp_path):
    for name in ("cat", "dog"):
        captioned(tmp_path / "dated/2023_summer" / name)
        captioned(tmp_path / f"years/2024_{name}")
        captioned(tmp_path / f"kohya/{len(name) + (name == 'dog')}_{name}")
    for source, labels in (("dated", ["cat", "dog"]), ("years", ["2024_cat", "2024_dog"])):
        assert (
            shardwright.convert(tmp_path / source, tmp_path / f"{source}-out").label_names == labels
        )
    done = shardwright.convert(tmp_path / "kohya", tmp_path / "a", label="label")
    assert done.label_names == ["3_cat", "4_dog"]
    images(tmp_path / "kohya/sample", 1)
    done = shardwright.convert(tmp_path / "kohya", tmp_path / "b")
    assert done.labels == 0 and "--label label" in " ".join(done.warnings)
    assert sorted(shardwright.open(tmp_path / "b").to_pandas()["repeats"]) == [
        1,
        *[3] * 6,
        *[4] * 6,
    ]


def test_notes_beside_a_few_images_are_no_captions(tmp_path, out):
    for name in ("cat", "dog"):
        for number in range(2):
            put(images(tmp_path / "in" / name) / f"{number}.txt", "check this one again")
    done = shardwright.convert(tmp_path / "in", out)
    assert (done.layout, done.written) == ("folders", 12) and "0.txt" in " ".join(done.warnings)


def test_class_folders_keep_their_labels_beside_captions(tmp_path, out):
    for name in ("cat", "dog"):
        captioned(tmp_path / "in" / name)
    (tmp_path / "in/dog/0.txt").unlink()
    put(tmp_path / "in/dog/notes.txt", "stray")
    done = shardwright.convert(tmp_path / "in", out)
    assert done.label_names == ["cat", "dog"]
    assert captions(out) == wanted("cat/{}.jpg") | wanted("dog/{}.jpg") | {"dog/0.jpg": ""}
    assert "'dog/0.jpg'" in " ".join(done.warnings) and "notes.txt" in " ".join(done.warnings)
    dataset = shardwright.open(out)
    assert dataset.source(pairs=True)["cat/1.jpg"][1] == 0
    assert dataset.source(pairs="caption")["cat/1.jpg"][1].decode() == TEXTS[1]


@pytest.mark.parametrize(
    "line",
    [
        "Car 0.00 0 -1.58 587.01 173.33 614.12 200.12 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59",
        "377,117,463,117,465,130,378,130,Genaxis Theatre",
        "imagesource:GoogleEarth\ngsd:0.14\n1 2 3 4 5 6 7 8 plane 0",
        "3",
    ],
)
def test_annotations_are_not_taken_for_captions(tmp_path, out, line):
    for number in range(6):
        put(images(tmp_path / "in") / f"{number}.txt", line)
    with pytest.raises(shardwright.UsageError, match="not supported"):
        shardwright.convert(tmp_path / "in", out)


def test_yolo_stays_yolo_beside_empty_files_and_captions(tmp_path, out):
    source = captioned(tmp_path / "in", "captions/{}.txt", "images/{}.jpg")
    for number in range(6):
        put(source / f"labels/{number}.txt", "0 0.5 0.5 0.2 0.2" if number < 2 else "")
    assert shardwright.convert(source, out).layout == "yolo"


def test_sentences_and_tags_must_be_chosen_between(tmp_path, out):
    source = captioned(tmp_path / "in", "{}.caption")
    for number in range(6):
        put(source / f"{number}.txt", "tag one, tag two")
    with pytest.raises(
        shardwright.UsageError, match=r"--annotations \.caption or --annotations \.txt"
    ):
        shardwright.convert(source, out)
    shardwright.convert(source, out, annotations=".caption")
    assert captions(out) == wanted()


def test_captions_in_another_encoding(tmp_path, out):
    for number in range(3):
        put(images(tmp_path / "in", 3) / f"{number}.txt", "un café".encode("cp1252"))
    with pytest.raises(shardwright.UsageError, match="--text-encoding cp1252"):
        shardwright.convert(tmp_path / "in", out)
    shardwright.convert(tmp_path / "in", out, text_encoding="cp1252", overwrite=True)
    assert set(captions(out).values()) == {"un café"}


def test_a_recipe_without_captions_does_not_pass_over_them(tmp_path, out):
    with pytest.raises(shardwright.UsageError, match="--recipe default keeps them"):
        shardwright.convert(captioned(tmp_path / "in"), out, "flowers")


@pytest.mark.parametrize("column", ["text", "caption", "prompt"])
def test_metadata_jsonl(tmp_path, out, column):
    lines = (json.dumps({"file_name": name, column: text}) for name, text in wanted().items())
    put(images(tmp_path / "in/train") / "metadata.jsonl", "\n".join(lines))
    done = shardwright.convert(tmp_path / "in", out)
    assert (
        sorted(captions(out).values()) == sorted(TEXTS)
        and "no_label_column" not in done.warning_codes
    )
    assert ("caption_column_inferred" in done.warning_codes) == (column != "caption")


def test_a_tables_column(tmp_path):
    rows = [(name, "x", text, "other") for name, text in wanted().items()]
    table = write_csv(images(tmp_path) / "m.csv", [("path", "label", "Alt Text", "text"), *rows])
    shardwright.convert(table, tmp_path / "a", caption="alt text")
    assert captions(tmp_path / "a") == wanted()
    shardwright.convert(table, tmp_path / "b")  # Beside labels, `text` may be anything.
    assert "caption" not in meta(tmp_path / "b")["features"]
    with pytest.raises(shardwright.UsageError, match=r"no column 'alt'.*--caption"):
        shardwright.convert(table, tmp_path / "c", caption="alt")
    write_csv(table, [("path", "caption"), *wanted().items()])
    shardwright.convert(table, tmp_path / "d", keep="caption")
    assert meta(tmp_path / "d")["features"]["caption"]["type"] == "column"


def test_flickrs_rows_become_one_record_an_image(tmp_path, out):
    rows = [(f"{n}.jpg", text) for n in range(3) for text in TEXTS[n : n + 2]]
    write_csv(
        images(tmp_path / "in/Images", 3).parent / "captions.txt", [("image", "caption"), *rows]
    )
    shardwright.convert(tmp_path / "in", out)
    assert sorted(captions(out).values()) == sorted(TEXTS[n : n + 2] for n in range(3))
    assert shardwright.validate(out, against_sources=True, strict=True).ok


def test_rows_are_joined_only_if_nothing_but_a_counter_tells_them_apart(tmp_path):
    lines = [f"{n // 2}.jpg| {n % 2}| {'Two' if n % 2 else 'One'} , here" for n in range(6)]
    table = put(
        images(tmp_path) / "m.csv", "\n".join(["image_name| comment_number| comment", *lines])
    )
    shardwright.convert(table, tmp_path / "a")
    assert [*captions(tmp_path / "a").values()] == [["One , here", "Two , here"]] * 3
    write_csv(
        table, [("path", "language", "caption"), ("0.jpg", "en", "cat"), ("0.jpg", "fr", "chat")]
    )
    assert shardwright.convert(table, tmp_path / "b").written == 2


def test_one_caption_that_looks_like_a_list_is_text(tmp_path, out):
    rows = {"0.jpg": "a shop", "1.jpg": '["sale"]'}
    shardwright.convert(
        write_csv(images(tmp_path) / "m.csv", [("path", "caption"), *rows.items()]), out
    )
    assert captions(out) == rows


@pytest.fixture
def coco(data, tmp_path):
    from pycocotools.coco import COCO

    path = tmp_path / "coco/annotations/captions_val2017.json"
    judge = COCO()
    judge.dataset = json.loads(put(path, (data / "captions" / path.name).read_bytes()).read_text())
    judge.dataset.pop("categories", None)
    judge.createIndex()
    for number, image in judge.imgs.items():
        put(tmp_path / "coco/val2017" / image["file_name"], encoded(photo(number)))
    truth = {str(n): [one["caption"].strip() for one in judge.imgToAnns[n]] for n in judge.imgs}
    return path, truth


def test_cocos_captions(coco, tmp_path):
    path, truth = coco
    for number, source in enumerate(
        [path, path.parents[1], shutil.copy(path, path.with_name("a.json"))]
    ):
        options = {"annotations": path.name} if number == 1 else {}
        shardwright.convert(source, out := tmp_path / f"{number}", **options)
        assert captions(out) == truth
        assert shardwright.validate(out, against_sources=True).ok
    path.with_name("a.json").unlink()
    assert shardwright.convert(path.parents[1], tmp_path / "plain").splits == {"val": 50}

    boxes = json.loads(path.read_text()) | {
        "annotations": [],
        "categories": [{"id": 1, "name": "a"}],
    }
    boxes["images"] = [{"id": one["id"], "file_name": one["file_name"]} for one in boxes["images"]]
    put(path.with_name("instances_val2017.json"), json.dumps(boxes))
    assert shardwright.convert(path.parents[1], tmp_path / "boxes", dry_run=True).layout == "coco"
    for choice in ({"caption": "caption"}, {"annotations": path.name}, {"layout": "coco-captions"}):
        assert (
            shardwright.convert(path.parents[1], tmp_path / "x", dry_run=True, **choice).layout
            == "coco-captions"
        )


def test_pairs_draws_one_of_several_by_seed(coco, out):
    path, truth = coco
    shardwright.convert(path, out, resize="crop:16", no_shuffle=True)
    dataset = shardwright.open(out)

    def by_torch(seed, epoch=0):
        (reader := dataset.torch(pairs=True, seed=seed)).set_epoch(epoch)
        return [text for _, text in reader]

    def by_batches(seed):
        loader = DataLoader(dataset.torch(pairs=True, seed=seed, batch=8), batch_size=None)
        return [text for _, texts in loader for text in texts]

    readers = [
        by_torch,
        by_batches,
        lambda seed: [text for _, text in dataset.source(pairs=True, seed=seed)],
        lambda seed: [t for _, b in dataset.tf(pairs=True, seed=seed, batch=8) for t in b.numpy()],
    ]
    for read in readers:
        drawn = [
            own.index(text.decode()) for own, text in zip(truth.values(), read(1), strict=True)
        ]
        assert set(drawn) >= {0, 1, 2, 3, 4} and read(1) == read(1) != read(2)
    assert by_torch(1, epoch=1) != by_torch(1)


@pytest.mark.parametrize("several", [False, True])
def test_other_formats_and_their_own_readers(tmp_path, several):
    import datasets

    truth = {name: [text, "more"] if several else text for name, text in wanted().items()}
    rows = [{"path": name, "caption": text} for name, text in truth.items()]
    for format in ("tfrecord", "arrayrecord", "parquet", "webdataset"):
        shardwright.convert(
            rows, out := tmp_path / format, image_root=images(tmp_path / "in"), format=format
        )
        assert captions(out) == truth and shardwright.validate(out, strict=True).ok
    tars = [str(path) for path in out.glob("*.tar")]
    pairs = webdataset.WebDataset(tars, shardshuffle=False).decode("pil").to_tuple("jpg", "txt")
    assert sorted((image.size, text) for image, text in pairs) == [
        ((64, 48), t) for t in sorted(TEXTS)
    ]
    cache = str(tmp_path / "cache")
    assert sorted(datasets.load_dataset(str(out), cache_dir=cache)["train"]["txt"]) == sorted(TEXTS)
    table = datasets.load_dataset(str(tmp_path / "parquet"), cache_dir=cache)["train"]
    assert dict(zip(table["id"], table["caption"], strict=True)) == truth
    shardwright.convert(shutil.copy(tars[0], tmp_path / "alone.tar"), tmp_path / "again")
    assert captions(tmp_path / "again") == truth


def test_anybodys_webdataset(tmp_path, out):
    source = captioned(tmp_path / "in")
    with tarfile.open(tmp_path / "00000.tar", "w") as tar:
        for number, text in enumerate(TEXTS):
            put(source / f"{number}.txt", text)
            put(source / f"{number}.json", '{"caption": "the old one"}')
            for suffix in ("jpg", "json", "txt"):
                tar.add(source / f"{number}.{suffix}", f"{number}.{suffix}")
    shardwright.convert(tmp_path / "00000.tar", out)
    assert captions(out) == wanted("{}")


def test_an_edited_caption_decodes_nothing(tmp_path, out, cli):
    shardwright.convert(source := captioned(tmp_path / "in"), out, resize="buckets:32")
    shutil.copytree(out, tmp_path / "before")
    put(source / "2.txt", "a new caption")
    assert not shardwright.validate(out, against_sources=True).ok
    done = shardwright.convert(source, out, resize="buckets:32")
    assert (done.decoded, done.changes.changed) == (0, 1)
    assert captions(out) == wanted() | {"2.jpg": "a new caption"}
    assert "a new caption" in cli("diff", tmp_path / "before", out).out
    shardwright.convert(source, tmp_path / "fresh", resize="buckets:32")
    assert files(out) == files(tmp_path / "fresh")


def test_captions_merge_append_and_come_out_again(tmp_path, out, cli):
    shardwright.convert(captioned(tmp_path / "in"), out)
    assert cli("extract", out, tmp_path / "x").status == 0
    shardwright.convert(tmp_path / "x", tmp_path / "again")
    assert captions(tmp_path / "again") == wanted()

    put(tmp_path / "bare/z.jpg", encoded(photo(99)))
    shardwright.convert(tmp_path / "bare", bare := tmp_path / "without")
    shardwright.convert([out, bare], tmp_path / "merged")
    shardwright.convert(tmp_path / "in", bare, append=True)
    shardwright.convert(tmp_path / "bare", out, append=True)
    for result in (tmp_path / "merged", bare, out):
        assert captions(result) == wanted() | {"z.jpg": ""} and shardwright.validate(result).ok


def test_the_audit_finds_empty_and_repeated_captions(tmp_path, out):
    texts = [
        "",
        " ",
        *["Stock  photo"] * 3,
        *["stock photo"] * 3,
        *(f"own {n // 2}" for n in range(22)),
    ]
    rows = [(f"{number}.jpg", text) for number, text in enumerate(texts)]
    table = write_csv(images(tmp_path, len(texts)) / "m.csv", [("path", "caption"), *rows])
    shardwright.convert(table, out, shards=3)
    for target in (out, table):
        audit = shardwright.audit(target, report=tmp_path / "a.html", csv=tmp_path / "a.csv")
        found = [(one.kind, one.ids) for one in audit.findings if "caption" in one.kind]
        assert found == [
            ("empty_caption", ["0.jpg"]),
            ("empty_caption", ["1.jpg"]),
            ("repeated_caption", [f"{number}.jpg" for number in range(2, 8)]),
        ]


def test_a_videos_caption_is_on_each_frame_and_counts_once(tmp_path, out):
    videos.write(tmp_path / "in/a.mp4", 25)
    put(tmp_path / "in/a.txt", "squares blink")
    assert shardwright.convert(tmp_path / "in", out, frames="all").splits == {"train": 25}
    assert captions(out) == {"a.mp4": "squares blink"}
    assert "repeated_caption" not in shardwright.audit(out).counts


def test_previews_show_captions(tmp_path, out):
    import numpy as np

    put(captioned(tmp_path / "in") / "0.txt", "<b>a long caption</b> " * 30)
    shardwright.convert(tmp_path / "in", out)
    ink = [
        (np.asarray(shardwright.open(out).preview(ids=name).convert("L"))[190:] < 60).sum()
        for name in ("0.jpg", "5.jpg")
    ]
    assert ink[0] > 8 * ink[1] > 0
    shardwright.validate(out, report=tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert TEXTS[1] in page and "&lt;b&gt;a long" in page and "<b>a long" not in page


def test_a_huge_caption_costs_its_row(tmp_path, out):
    put(captioned(tmp_path / "in") / "0.txt", "word " * 300_000)
    shardwright.convert(tmp_path / "in", out, max_rejected=1)
    assert [(line["id"], line["reason"]) for line in notes(out)] == [("0.jpg", "too_large")]
