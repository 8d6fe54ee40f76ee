"""`convert --review`: drops and new labels, which a dataset remembers by their pictures."""

import shutil

import openpyxl
import pytest
from helpers import encoded, files, notes, photo, put, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright

SPLIT = {"split": "train=0.5,val=0.5", "stratify": True}


def animals(folder, count=12):
    for number in range(count):
        put(folder / f"{('cat', 'dog')[number % 2]}/{number}.jpg", encoded(photo(number)))
    return folder


def held(out, column="label_name"):
    return shardwright.open(out).to_pandas().set_index("id")[column].to_dict()


def review(folder, *lines):
    return write_csv(folder / "review.csv", [("id", "keep", "labels"), *lines])


@pytest.fixture
def reviewed(tmp_path):
    return review(
        tmp_path,
        ("cat/0.jpg", "yes", "dog"),
        ("dog/1.jpg", "no", "dog"),
        ("cat/2.jpg", "yes", "cat"),
    )


@pytest.mark.parametrize("format", ["tfrecord", "arrayrecord", "webdataset", "parquet"])
def test_a_review_decodes_nothing_and_lasts(tmp_path, out, reviewed, format):
    source, options = animals(tmp_path / "in"), SPLIT | {"format": format}
    shardwright.convert(source, out, **options)
    labels, splits, sources = held(out), held(out, "split"), files(source)
    del labels["dog/1.jpg"], splits["dog/1.jpg"]
    done = shardwright.convert(source, out, review=reviewed, **options)
    assert (done.decoded, done.changes.relabelled, done.changes.moved) == (0, 1, 0)
    assert held(out) == labels | {"cat/0.jpg": "dog"} and held(out, "split") == splits
    assert [(one["id"], one["reason"]) for one in notes(out, "filtered")] == [
        ("dog/1.jpg", "reviewed")
    ]
    assert shardwright.validate(out, against_sources=True, strict=True).ok
    after = files(out)
    assert not shardwright.convert(source, out, **options).warnings
    assert files(out) == after and files(source) == sources


def test_it_follows_the_picture_and_not_the_name(tmp_path, out, reviewed):
    shardwright.convert(source := animals(tmp_path / "in"), out, review=reviewed, **SPLIT)
    assert shardwright.validate(out, against_sources=True).ok
    for name in ("cat/0.jpg", "dog/1.jpg"):
        (source / name).rename(tmp_path / name[4:])
        put(source / name, encoded(photo(50 + len(name) + int(name[4]))))
    shardwright.convert(source, out, **SPLIT)
    assert (held(out)["cat/0.jpg"], held(out)["dog/1.jpg"]) == ("cat", "dog")
    assert shardwright.validate(out, against_sources=True).ok
    for name in ("0.jpg", "1.jpg"):
        (tmp_path / name).rename(source / f"cat/back-{name}")
    shutil.rmtree(out / ".shardwright")
    shardwright.convert(source, tmp_path / "next", base=out, **SPLIT)
    shardwright.convert(source, out, resize="short:20", overwrite=True, fresh=True)
    for one in (out, tmp_path / "next"):
        assert held(one)["cat/back-0.jpg"] == "dog" and "cat/back-1.jpg" not in held(one)


def test_a_later_review_says_otherwise(tmp_path, out, reviewed):
    shardwright.convert(source := animals(tmp_path / "in"), out)
    before = files(out)
    shardwright.convert(source, out, review=reviewed)
    shardwright.convert(source, out, review=review(tmp_path, ("cat/0.jpg", "no", "")))
    shardwright.convert(source, out, review=review(tmp_path, ("cat/0.jpg", "yes", "")))
    assert held(out)["cat/0.jpg"] == "dog" and "dog/1.jpg" not in held(out)
    undone = review(tmp_path, ("cat/0.jpg", "yes", "cat"), ("dog/1.jpg", "yes", "dog"))
    shardwright.convert(source, out, review=undone)
    assert files(out) == before


def test_dropping_one_of_two_copies_keeps_the_other(tmp_path, out):
    source = animals(tmp_path / "in")
    shutil.copy(source / "cat/0.jpg", source / "dog/copy.jpg")
    shardwright.convert(source, out, review=review(tmp_path, ("dog/copy.jpg", "no", "")))
    (source / "cat/0.jpg").rename(source / "cat/zz.jpg")
    shardwright.convert(source, out)
    assert len(held(out)) == 12 and "cat/zz.jpg" in held(out)


def test_a_dropped_copy_is_remembered_while_it_is_away(tmp_path, out):
    source = animals(tmp_path / "in/train").parent
    put(source / "test/cat/leak.jpg", (source / "train/cat/0.jpg").read_bytes())
    shardwright.convert(source, out, review=review(tmp_path, ("test/cat/leak.jpg", "no", "")))
    put(tmp_path / "more/cat/new.jpg", encoded(photo(99)))
    for each in (tmp_path / "more", source):
        shardwright.convert(each, out, append=True)
    assert len(held(out)) == 13 and "test/cat/leak.jpg" not in held(out)


def test_a_copy_that_nobody_saw_does_not_step_in(tmp_path, out):
    source = animals(tmp_path / "in")
    shutil.copy(source / "dog/1.jpg", source / "dog/1c.jpg")
    for path in (None, review(tmp_path, ("dog/1.jpg", "no", "dog")), None):
        shardwright.convert(source, out, duplicates="drop", review=path)
    assert len(held(out)) == 11


def test_a_review_that_stays_in_the_command_spares_a_new_picture(tmp_path, out, reviewed):
    shardwright.convert(source := animals(tmp_path / "in"), out, review=reviewed)
    (source / "cat/0.jpg").rename(source / "cat/old.jpg")
    put(source / "cat/0.jpg", encoded(photo(99)))
    for _ in range(2):
        shardwright.convert(source, out, review=reviewed)
    assert (held(out)["cat/0.jpg"], held(out)["cat/old.jpg"]) == ("cat", "dog")


def test_rows_that_share_an_id(tmp_path, out):
    rows = [("a", f"cat/{n}.jpg", "cat", split) for n, split in ((0, "train"), (2, "val"))]
    header, path = (
        ("id", "path", "label", "split"),
        put(tmp_path / "r.csv", "id,keep,split\na,no,val"),
    )
    table = write_csv(
        animals(tmp_path) / "m.csv", [header, *rows, *[("b", "dog/1.jpg", "dog", "train")] * 2]
    )
    with pytest.raises(shardwright.UsageError, match=r"2 different rows.*--id"):
        shardwright.convert(table, out, id="id", review=path, folds=2)
    assert shardwright.convert(table, out, id="id", review=path).splits == {"train": 3}
    one_of_two = review(tmp_path, ("b", "yes", ""), ("b", "no", ""))
    for path in (one_of_two, None):
        assert shardwright.convert(table, out, id="id", review=path).splits == {"train": 2}
    assert shardwright.validate(out, against_sources=True).ok


def test_no_edited_label_is_passed_over(tmp_path, out, reviewed):
    shardwright.convert(source := animals(tmp_path / "in"), out)
    put(tmp_path / "more/cat/new.jpg", encoded(photo(99)))
    with pytest.raises(shardwright.UsageError, match="as --review instead"):
        shardwright.convert(tmp_path / "more", out, append=True, exclude=reviewed)
    for option, column in (("exclude", "label"), ("review", "New Label")):
        path = put(tmp_path / "r.csv", f"id,keep,{column}\ncat/0.jpg,yes,dog\n")
        with pytest.raises(shardwright.UsageError, match=r"as 'dog'|'New Label'"):
            shardwright.convert(source, out, **{option: path})


def test_the_audits_own_table_through_a_spreadsheet(tmp_path, out):
    source = animals(tmp_path / "in")
    shutil.copy(source / "cat/0.jpg", source / "cat/copy.jpg")
    shardwright.audit(source, csv=tmp_path / "a.csv")
    book = openpyxl.Workbook()
    book.active.append(["Checked on Monday"])
    for line in (tmp_path / "a.csv").read_text().splitlines():
        if "duplicate" in line or line.startswith("id"):
            book.active.append(line.replace(",cat,", ",dog,").replace("yes", "Yes").split(","))
    book.save(path := tmp_path / "a.xlsx")
    with pytest.raises(
        shardwright.UsageError, match=r"row 3 labels 'cat/0.jpg' as 'dog'.*--review"
    ):
        shardwright.convert(source, out, exclude=path)
    shardwright.convert(source, out, review=path)
    assert held(out)["cat/0.jpg"] == "dog" and "cat/copy.jpg" not in held(out)
    shardwright.convert(source, out, exclude=path)  # It now agrees with the dataset.


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ([("cat/0.jpg", "yes", "Dogs")], "'cat/0.jpg' as 'Dogs'.*no such label.*dog"),
        ([("cat/0.jpg", "maybe", "")], "row 2: keep is 'maybe'"),
        ([("other.jpg", "no", "")], "not in the source"),
        ([("cat/0.jpg", "yes", "dog"), ("cat/0.jpg", "no", "")], "Rows 2 and 3.*disagree"),
    ],
)
def test_a_wrong_review_leaves_the_dataset(tmp_path, out, lines, said):
    shardwright.convert(source := animals(tmp_path / "in"), out)
    before = files(out)
    for dry_run in (True, False):
        with pytest.raises(shardwright.UsageError, match=said):
            shardwright.convert(source, out, review=review(tmp_path, *lines), dry_run=dry_run)
    assert files(out) == before


def test_a_remembered_label_follows_its_class_to_a_new_name(tmp_path, out, reviewed):
    shardwright.convert(source := animals(tmp_path / "in"), out, review=reviewed)
    (source / "dog").rename(source / "hound")
    with pytest.raises(shardwright.UsageError, match="--rename-label"):
        shardwright.convert(source, out)
    done = shardwright.convert(source, out, rename_label="dog=hound")
    assert done.label_names == ["cat", "hound"] and held(out)["cat/0.jpg"] == "hound"


def test_a_label_for_an_unlabelled_image_is_not_ignored(tmp_path, out):
    source = animals(tmp_path / "in") / "cat"
    for option in ("review", "exclude"):
        with pytest.raises(shardwright.UsageError, match=r"labels '0\.jpg' as 'cat'"):
            shardwright.convert(source, out, **{option: review(tmp_path, ("0.jpg", "yes", "cat"))})


def test_a_lost_memory_stops_the_job(tmp_path, out, reviewed):
    shardwright.convert(source := animals(tmp_path / "in"), out, review=reviewed)
    (out / "reviewed.csv").unlink()
    with pytest.raises(shardwright.DataError, match="reviews would be lost"):
        shardwright.convert(source, out)


@pytest.mark.parametrize(
    ("cells", "options", "written", "wanted"),
    [
        (["0", "1"], {"labels": "cat,dog"}, "dog", "dog"),
        (["cat", "dog"], {"rename_label": "dog=hound"}, "hound", "hound"),
        (["cat", "dog"], {"labels": "cat,dog,bird"}, "bird", "bird"),
        (["cat", "dog"], {"label_encoding": "one-hot"}, "dog", "dog"),
        (["cat", "dog;cat"], {"multi_label": ";"}, "cat; dog", ["cat", "dog"]),
    ],
)
def test_labels_go_by_the_datasets_names(tmp_path, out, cells, options, written, wanted):
    rows = [
        ("007", "cat/0.jpg", cells[0]),
        ("008", "dog/1.jpg", cells[1]),
        ("009", "cat/2.jpg", cells[0]),
    ]
    table = write_csv(animals(tmp_path, 3) / "m.csv", [("id", "path", "label"), *rows])
    if "labels" in options:
        options = {"labels": put(tmp_path / "names.txt", options["labels"].replace(",", "\n"))}
    shardwright.convert(table, out, id="id", review=review(tmp_path, ("7", "", written)), **options)
    assert held(out)["007"] == wanted and held(out)["009"] in ("cat", ["cat"])
    assert shardwright.validate(out, against_sources=True).ok


def test_a_dataset_whose_source_is_gone(tmp_path, out, reviewed):
    shardwright.convert(source := animals(tmp_path / "in"), out)
    wanted = held(out) | {"cat/0.jpg": "dog"}
    del wanted["dog/1.jpg"]
    shutil.rmtree(source)
    assert shardwright.convert(out, tmp_path / "b", review=reviewed).decoded == 0
    assert held(tmp_path / "b") == wanted
    assert shardwright.validate(tmp_path / "b", against_sources=True).ok
    for number, options in enumerate([{"review": reviewed}, {}]):
        put(tmp_path / f"more{number}/cat/n{number}.jpg", encoded(photo(90 + number)))
        shardwright.convert(tmp_path / f"more{number}", out, append=True, **options)
    assert held(out) == wanted | {"cat/n0.jpg": "cat", "cat/n1.jpg": "cat"}
    shardwright.convert(animals(source), out, append=True)
    assert held(out)["cat/0.jpg"] == "dog" and "dog/1.jpg" not in held(out)


def test_a_boxs_label_is_not_changed_in_silence(tmp_path, out):
    rows = [(f"{name}/{at}.jpg", name, 1, 1, 30, 30) for at, name in enumerate(("cat", "dog"))]
    table = write_csv(
        animals(tmp_path, 2) / "m.csv", [("path", "label", "xmin", "ymin", "xmax", "ymax"), *rows]
    )
    with pytest.raises(shardwright.UsageError, match="Correct the source"):
        shardwright.convert(table, out, review=review(tmp_path, ("cat/0.jpg", "yes", "dog")))
    shardwright.convert(table, out, review=review(tmp_path, ("cat/0.jpg", "no", "cat")))
    assert [*held(out, "split")] == ["dog/1.jpg"]


def test_under_the_hostile_replay(bucket, dataflow, tmp_path, out, reviewed):
    source, dataflow.seed = bucket.upload(animals(tmp_path / "in"), "in"), 3
    for options in ({"review": reviewed}, {}):
        shardwright.convert(source, f"{bucket.url}/out", beam_args=dataflow.flags, **options)
    shardwright.convert(tmp_path / "in", out, review=reviewed)
    assert bucket.files("out") == files(out)


STEP = st.tuples(st.sampled_from(["drop", "keep", "cat", "dog", "rename"]), st.integers(0, 2))


@settings(max_examples=8)
@given(st.lists(STEP, min_size=3, max_size=5))
def test_any_history_of_reviews_and_renames(tmp_path_factory, steps):
    folder = tmp_path_factory.mktemp("history")
    source, names = (
        animals(folder / "in", 5),
        {n: f"{('cat', 'dog')[n % 2]}/{n}.jpg" for n in range(5)},
    )
    labels, dropped = {number: name[:3] for number, name in names.items()}, set()
    for step, number in steps:
        path = None
        if step == "rename":
            old, names[number] = names[number], names[number].replace(".jpg", "x.jpg")
            (source / old).rename(source / names[number])
        else:
            dropped = dropped | {number} if step == "drop" else dropped - {number}
            labels[number] = step if step in ("cat", "dog") else labels[number]
            line = (names[number], "no" if step == "drop" else "yes", labels[number])
            path = review(folder, line)
        shardwright.convert(source, folder / "out", review=path)
        assert held(folder / "out") == {names[n]: labels[n] for n in names if n not in dropped}
    assert shardwright.validate(folder / "out", against_sources=True).ok
