"""Once a picture has been in a split, no copy enters another, and labels keep their numbers."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import encoded, files, meta, notes, photo, put, write_csv
from PIL import Image
from spelling import SHARES, all_splits, fill, picture, records, splits
from test_audit import scene
from test_web import Site

import shardwright
from shardwright.features.image import ImageFeature
from shardwright.planning import history

MODES = {
    "plain": {},
    "stratified": {"stratify": True},
    "base": {"base": True},
    "folds": {"split": None, "folds": 3},
}
BLANK = encoded(Image.new("RGB", (32, 32), "white"))


@pytest.fixture
def src(tmp_path):
    fill(tmp_path / "src/cat", range(20))
    return fill(tmp_path / "src/dog", range(20, 40)).parent


@pytest.fixture(params=MODES)
def convert(request, src, out):
    options = {"split": SHARES} | MODES[request.param]
    if options.get("base"):
        options["base"] = out
    return lambda **others: shardwright.convert(src, out, **options | others)


def said(summary, code):
    return dict(zip(summary.warning_codes, summary.warnings, strict=True))[code]


def rename_all(src, prefix):
    for path in list(src.rglob("*.jpg")):
        path.rename(path.with_name(prefix + path.name))


def test_a_new_class_and_new_names_change_no_split_and_no_number(src, out, convert):
    convert()
    before = splits(out)
    fill(src / "ant", range(40, 60))
    rename_all(src, "x")
    done = convert()
    assert before.items() < splits(out).items() and done.decoded == 20
    assert meta(out)["vocabulary"] == {"cat": 0, "dog": 1, "ant": 2}
    assert not done.changes.moved and not done.changes.renumbered
    first = files(out)
    assert convert().decoded == 0 and files(out) == first
    assert shardwright.validate(out, against_sources=True).ok


@pytest.mark.parametrize("change", [{"resize": "16x16"}, {"format": "parquet"}], ids=str)
@pytest.mark.parametrize("has_working_folder", [True, False])
def test_overwriting_with_another_size_or_format_keeps_both(src, out, change, has_working_folder):
    shardwright.convert(src, out, split=SHARES)
    before = splits(out)
    if not has_working_folder:
        shutil.rmtree(out / ".shardwright")
    rename_all(fill(src / "ant", [50]).parent, "x")
    fill(src / "cat", range(40), "copy of {}.jpg")
    shardwright.convert(src, out, split=SHARES, overwrite=True, **change)
    assert before.items() < splits(out).items() and meta(out)["vocabulary"]["ant"] == 2


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"fresh": True}, "With --fresh"),
        ({"seed": 1}, "With another seed"),
        ({"split": "train=0.5,val=0.5"}, "With other shares"),
        ({"split": None, "folds": 2}, "With other shares or folds"),
        ({"group": "{path|parent}"}, "With another --group"),
    ],
)
def test_the_user_can_have_the_splits_decided_afresh(src, out, tmp_path, change, why):
    shardwright.convert(src, out, split=SHARES)
    rename_all(fill(src / "ant", [50]).parent, "x")
    options = {"split": SHARES} | change
    done = shardwright.convert(src, out, overwrite=True, **options)
    shardwright.convert(src, tmp_path / "fresh", **options)
    assert said(done, "decided_afresh").startswith(why) and done.changes.moved
    assert splits(out) == splits(tmp_path / "fresh")
    assert meta(out)["vocabulary"]["ant"] == (0 if "fresh" in change else 2)
    assert ("labels_renumbered" in done.warning_codes) == ("fresh" in change)


def test_the_source_wins_where_it_moves_a_row_or_gives_numbers(tmp_path, out, cli):
    fill(tmp_path / "src/train/cat", range(4)), fill(tmp_path / "src/val/dog", range(4, 8))
    names = put(tmp_path / "names.txt", "cat\ndog\n")
    cli("convert", src := tmp_path / "src", out, "--labels", names)
    put(src / "train/dog/moved.jpg", picture(4)), (src / "val/dog/4.jpg").unlink()
    result = cli("convert", src, out, "--labels", put(names, "cat\ndog\nemu\n"))
    assert splits(out)[4] == "train" and "1 moved to another split" in result.out
    assert "1 known image(s) moved to another split, since the source" in result.err
    put(names, "dog\ncat\n")
    assert "labels.cat was 0 and is now 1" in cli("convert", src, out, "--labels", names).err
    result = cli("convert", src, out, "--labels", names, "--overwrite")
    assert "labels renumbered: cat 0 to 1, dog 1 to 0" in result.out


@pytest.mark.parametrize("absence", ["removed", "excluded", "rejected"])
def test_rows_return_to_their_splits_under_any_name(src, out, convert, absence, tmp_path):
    convert()
    before, paths = splits(out), sorted(src.glob("*/*"))[::2]
    options = {"max_removed": 20, "max_rejected": 20}
    for path in paths if absence != "excluded" else ():
        path.unlink() if absence == "removed" else put(path, "damaged")
    if absence == "excluded":
        listed = "\n".join(path.relative_to(src).as_posix() for path in paths)
        options = {"exclude": put(tmp_path / "bad.txt", listed)}
    for week in range(2):
        fill(src / "cat", range(100 + 10 * week, 110 + 10 * week))
        convert(**options)
    assert len(splits(out)) == 40
    for path in paths:
        path.unlink(missing_ok=True)
        put(path.with_name(f"back {path.name}"), picture(int(path.stem)))
    done = convert()
    assert before.items() < splits(out).items()
    assert ("exclusion_ended" in done.warning_codes) == (absence == "excluded")


def test_a_class_that_returns_has_its_old_number(src, out):
    shardwright.convert(src, out)
    shutil.rmtree(src / "cat")
    shardwright.convert(fill(src / "ant", [50]).parent, out, max_removed="50%")
    shardwright.convert(fill(src / "cat", [60]).parent, out)
    assert meta(out)["vocabulary"] == {"cat": 0, "dog": 1, "ant": 2}


def test_an_absent_row_takes_under_40_bytes(tmp_path, out):
    def history(count):
        rows = [(f"{n}.jpg", n) for n in range(count)]
        source = write_csv(fill(tmp_path / "src", range(count)) / "a.csv", [("path", "who"), *rows])
        shardwright.convert(source, out, split=SHARES, group="who", max_removed="100%")
        (path,) = out.rglob("history")
        return path.stat().st_size

    alone = history(10)
    history(210)
    assert 200 * 8 < history(10) - alone < 200 * 40


def test_a_rejected_row_changes_nothing_in_the_next_run(src, out, convert):
    for number in range(4):
        put(src / f"cat/bad{number}.jpg", f"damaged {number}")
    convert(max_rejected=4, records_per_shard=5)
    first = files(out)
    convert(max_rejected=4, records_per_shard=5)
    assert files(out) == first


@pytest.mark.parametrize("has_working_folder", [True, False])
@pytest.mark.parametrize("way", ["merged", "reformatted", "resized"])
def test_a_picture_is_known_through_other_datasets(src, out, tmp_path, way, has_working_folder):
    options = {"split": SHARES, "resize": "16x16"}
    shardwright.convert(src, one := tmp_path / "one", **options)
    other = fill(tmp_path / "more/emu", range(40, 60)).parent
    shardwright.convert(other, two := tmp_path / "two", **options)
    sources, change = {
        "merged": ([one, two], {}),
        "reformatted": (one, {"format": "webdataset"}),
        "resized": (one, {"resize": "8x8"}),
    }[way]
    shardwright.convert(sources, base := tmp_path / "base", **change)
    if not has_working_folder:
        shutil.rmtree(base / ".shardwright")
    rename_all(shutil.copytree(other, src, dirs_exist_ok=True), "x")
    if way == "resized" and not has_working_folder:  # Nothing says how its pixels were made.
        with pytest.raises(shardwright.DataError, match="40 of the 40 rows"):
            shardwright.convert(src, out, base=base, **options)
        return
    shardwright.convert(src, out, base=base, **options)
    assert splits(base).items() <= splits(out).items()


def test_a_merge_remembers_what_its_parts_have_lost(src, out, tmp_path):
    shardwright.convert(src, one := tmp_path / "one", split=SHARES)
    before = splits(one)
    shutil.rmtree(src / "cat"), fill(src / "emu", [50])
    shardwright.convert(src, one, split=SHARES, max_removed=20)
    shardwright.convert(one, out, format="parquet")
    fill(src / "cat", range(20), "back {}.jpg")
    shardwright.convert(src, out, split=SHARES, overwrite=True)
    assert before.items() < splits(out).items()


@pytest.mark.parametrize("has_ids", [False, True])
def test_rows_that_are_put_in_front_move_no_picture(tmp_path, out, has_ids):
    def convert(numbers):
        rows = [{"image": picture(number), "label": "ab"[number % 2]} for number in numbers]
        rows = [row | {"id": at} for at, row in enumerate(rows)] if has_ids else rows
        pq.write_table(pa.Table.from_pylist(rows), source := tmp_path / "a.parquet")
        return shardwright.convert(source, out, split=SHARES)

    convert(range(20))
    before, done = splits(out), convert([31, 30, 32, *range(20)])
    assert before.items() < splits(out).items() and done.decoded == 3
    if not has_ids:
        changes = done.changes
        assert (changes.added, changes.renamed, changes.changed, changes.moved) == (3, 20, 0, 0)


@pytest.mark.parametrize("base", [False, True])
def test_a_better_copy_takes_the_split_of_the_one_that_it_replaces(tmp_path, out, base):
    def convert(size, name):
        for n in range(12):
            put(tmp_path / f"src/{'ab'[n % 2]}/{name}-{n}.jpg", encoded(scene(n, size)))
        options = {"split": SHARES, "duplicates": "drop", "base": out if base else None}
        shardwright.convert(tmp_path / "src", out, **options)
        table = shardwright.open(out).to_pandas()
        assert all(name in one for one in table["id"])
        return dict(
            zip((one.partition("-")[2] for one in table["id"]), table["split"], strict=True)
        )

    assert (
        convert((128, 96), "small") == convert((256, 192), "large") == convert((256, 192), "large")
    )


@pytest.mark.usefixtures("in_this_process")
def test_identical_files_share_a_split_and_are_decoded_once_each(src, out, convert, monkeypatch):
    fill(src / "cat", range(20), "{} (1).jpg")
    for number in range(20, 30):  # These files differ, and their stored pictures do not.
        put(src / f"dog/{number} (1).jpg", picture(number, comment=b"a caption"))
    opened, open_image = [], ImageFeature._open
    monkeypatch.setattr(ImageFeature, "_open", lambda *a: opened.append(1) or open_image(*a))
    done = convert()
    assert len(splits(out)) == 40 and (done.written, done.decoded, len(opened)) == (70, 70, 75)
    assert not {*done.warning_codes} - {"base_is_empty"} and done.changes is None
    assert shardwright.validate(out, against_sources=True).ok
    first = files(out)
    assert convert().reused_shards == done.shards and files(out) == first
    assert len(list((out / ".shardwright/runs").iterdir())) == 1


def test_stratified_copies_keep_the_shares(src, out):
    fill(src / "cat", range(20), "{} (1).jpg")
    shardwright.convert(src, out, split=SHARES, stratify=True)
    assert meta(out)["splits"]["val"]["labels"] == {"cat": 16, "dog": 8} and splits(out)


def test_copies_give_the_same_bytes_whatever_was_there(src, out, tmp_path):
    options = {"split": SHARES, "stratify": True}
    shardwright.convert(fill(src / "cat", range(9), "{} (1).jpg").parent, out, **options)
    fill(src / "dog", range(20, 29), "{} (1).jpg")
    shardwright.convert(src, out, fresh=True, **options)
    shardwright.convert(src, tmp_path / "first", **options)
    assert files(out) == files(tmp_path / "first")


def test_without_copies_the_default_changes_no_shard(src, out, tmp_path, monkeypatch):
    from shardwright.update import versions

    monkeypatch.delattr(versions, "with_uncommitted_run")
    for number in range(12):
        put(src / f"cat/blank{number}.jpg", BLANK)
    shardwright.convert(src, out, split=SHARES)
    shardwright.convert(src, tmp_path / "kept", split=SHARES, duplicates="keep")
    ours, kept = files(out), files(tmp_path / "kept")
    assert b"duplicates" not in ours.pop("dataset.json") and ours.items() < kept.items()
    assert all_splits(out)[0xFFFE] == {"train", "val"}


@pytest.mark.parametrize("size", [(8, 8), (33, 47), (640, 480)], ids=str)
@pytest.mark.parametrize("encoding", ["jpeg", "png", "webp", "raw", "tensor", "base64"])
def test_blank_pictures_are_told_in_every_encoding(encoding, size):
    feature = ImageFeature(encoding=encoding, resize="{}x{}".format(*size))

    def is_blank(image):
        data = feature._bytes(np.array(image))
        return feature.is_blank("image", {"image": shardwright.containers.fields.blobs(data)})

    for colour in ("black", "white", (90, 160, 30)):
        image = Image.new("RGB", size, colour)
        assert is_blank(image)
        image.paste("red", (0, 0, 4, 4))
        assert not is_blank(image)
    assert not is_blank(photo(0, size))


def test_keep_lets_copies_fall_where_they_may(src, out):
    shardwright.convert(src, out, split=SHARES, duplicates="keep")
    done = shardwright.convert(
        fill(src / "cat", range(20), "{} (1).jpg").parent, out, split=SHARES, duplicates="keep"
    )
    assert {"train", "val"} in all_splits(out).values() and not done.warnings
    before = list(records(out))
    done = shardwright.convert(src, out, split=SHARES)
    assert list(records(out)) == before and "an earlier version" in said(done, "splits_leak")


def test_identical_downloads_share_a_split_and_are_fetched_once(tmp_path, out):
    site = Site()
    site.special = {f"/{n}": (200, {}, picture(n % 10)) for n in range(30)}

    def convert(count):
        rows = [(n, f"{site.url}/{n}", "a") for n in range(count)]
        source = write_csv(tmp_path / "a.csv", [("id", "url", "label"), *rows])
        shardwright.convert(source, out, split=SHARES, allow_private_hosts=True)
        return splits(out)

    assert convert(20) == convert(30) and len(site.asked) == 30
    site.close()


def test_parts_of_one_file_are_no_copies(tmp_path, out):
    put(tmp_path / "a.png", encoded(photo(0, (400, 40)), "PNG"))
    rows = [(n, "a.png", "ab"[n % 2], 20 * n, 0, 20 * n + 20, 40) for n in range(20)]
    source = write_csv(tmp_path / "a.csv", [("id", "path", "label", "x0", "y0", "x1", "y1"), *rows])
    assert len(shardwright.convert(source, out, split=SHARES, crop="x0,y0,x1,y1").splits) == 2


def test_the_tiles_of_identical_files_share_a_split(src, out):
    shardwright.convert(
        fill(src / "cat", range(20), "{} (1).jpg").parent, out, split=SHARES, tile=16
    )
    table = shardwright.open(out).to_pandas()
    found = {
        (name.replace(" (1)", ""), split)
        for name, split in zip(table["id"], table["split"], strict=True)
    }
    assert len(found) == 40


def test_a_pipeline_of_the_user_s_own_keeps_the_guarantee(src, out):
    import apache_beam as beam

    from shardwright import transforms

    def run():
        job = transforms.prepare(src, output=out, split=SHARES)
        with beam.Pipeline("FnApiRunner") as pipeline:
            _ = (
                pipeline
                | transforms.PlanShards(job)
                | transforms.EncodeShards(job)
                | transforms.WriteDataset(job)
            )
        return splits(out)

    fill(src / "cat", range(20), "{} (1).jpg")
    before = run()
    rename_all(fill(src / "ant", [50]).parent, "x")
    assert before.items() < run().items() and meta(out)["vocabulary"]["ant"] == 2


@pytest.fixture
def named(tmp_path):
    fill(tmp_path / "named/train/cat", range(10))
    return fill(tmp_path / "named/val/cat", range(10, 20)).parents[1]


@pytest.mark.parametrize("options", [{}, {"base": True}, {"duplicates": "together"}], ids=str)
def test_a_newcomer_that_copies_another_split_is_left_out(tmp_path, out, options):
    def file(number):
        return encoded(scene(number))

    named, options = tmp_path / "named", options | ({"base": out} if "base" in options else {})
    for number in range(8):
        put(named / f"{('train', 'val')[number // 4]}/cat/{number}.jpg", file(number))
    shardwright.convert(named, out, **options)
    for name, number in [
        ("train/cat/4", 4),
        ("val/cat/b", 0),
        ("train/cat/c", 9),
        ("val/cat/c", 9),
    ]:
        put(named / f"{name}.jpg", file(number))
    put(named / "val/cat/again.jpg", file(5))
    for split in ("train", "val"):
        put(named / f"{split}/cat/blank.jpg", BLANK)
    for _ in range(2):
        done = shardwright.convert(named, out, **options)
        assert done.splits == {"train": 5, "val": 7} and not done.changes.moved
        assert {
            line["id"]: line["detail"].partition(". ")[0] for line in notes(out, "filtered")
        } == {
            "train/cat/4.jpg": "It is a copy of val/cat/4.jpg in val",
            "val/cat/b.jpg": "It is a copy of train/cat/0.jpg in train",
            "train/cat/c.jpg": "It is a copy of val/cat/c.jpg in val",
        }
        assert said(done, "copies_left_out").startswith(
            "3 row(s) were left out, because each is a copy"
        )
    assert shardwright.validate(out, against_sources=True).ok


def test_a_copy_stays_out_while_its_original_is_away(named, out):
    shardwright.convert(named, out)
    shardwright.convert(fill(named / "train/cat", [10]).parents[1], out)
    (named / "val/cat/10.jpg").unlink(), (named / "val/cat/11.jpg").unlink()
    shardwright.convert(named, out)
    shardwright.convert(fill(named / "train/cat", [11]).parents[1], out)
    assert not {10, 11} & splits(out).keys()
    shardwright.convert(named, out, duplicates="keep")
    assert splits(out)[10] == splits(out)[11] == "train"


def test_a_source_s_own_leak_is_kept_and_named(named, out):
    fill(named / "train/cat", [10, 11], "copy{}.jpg")
    for split in ("train", "val"):
        put(named / f"{split}/cat/blank.jpg", BLANK)
    for _ in range(2):
        done = shardwright.convert(named, out)
        assert done.splits == {"train": 13, "val": 11}
        assert said(done, "splits_leak").startswith(
            "2 picture(s) lie in several splits: train/cat/copy10.jpg (train) = val/cat/10.jpg "
            "(val), "
        )


@pytest.mark.parametrize("flags", [[], ["--overwrite"], ["--fresh"], ["--base", "out"]], ids=str)
def test_a_bad_night_leaves_the_dataset(src, out, cli, flags, monkeypatch):
    monkeypatch.chdir(out.parent)
    fill(src / "emu", range(40, 52)), fill(src / "fox", range(52, 60))
    cli("convert", src, out)
    before = files(out)
    shutil.rmtree(src / "dog"), shutil.rmtree(src / "fox")
    tried, result = (cli("convert", src, out, *flags, *more) for more in (["--dry-run"], []))
    assert tried.status == result.status and result.err.endswith(tried.err)
    assert result.status == 1 and files(out) == before
    assert "28 of the 60 rows" in result.err and "20 in dog/, 8 in fox/" in result.err
    assert cli("convert", src, out, "--max-removed", "27", *flags).status == 1
    assert cli("convert", src, out, *result.err.rstrip(".\n").split()[-2:], *flags).status == 0


@pytest.mark.parametrize(
    ("rows", "gone", "stops"), [(20, 10, 0), (20, 11, 1), (60, 12, 0), (60, 13, 1)]
)
def test_both_limits_must_be_passed(tmp_path, out, cli, rows, gone, stops):
    cli("convert", src := fill(tmp_path / "src", range(rows)), out)
    for number in range(gone):
        (src / f"{number}.jpg").unlink()
    assert cli("convert", src, out).status == stops


def test_files_that_a_table_still_lists_count_as_gone(src, out):
    rows = [(n, path.relative_to(src).as_posix()) for n, path in enumerate(sorted(src.glob("*/*")))]
    source = write_csv(src / "a.csv", [("id", "path"), *rows])
    shardwright.convert(source, out)
    before = files(out)
    shutil.rmtree(src / "dog")
    with pytest.raises(shardwright.DataError, match="20 in dog/"):
        shardwright.convert(source, out, max_rejected="100%")
    assert files(out) == before


def test_rows_that_are_asked_to_go_may_go(src, out, tmp_path):
    for options in ({}, {"limit": 5}, {}, {"max_per_label": 2}, {}, {"range": ":3"}, {}):
        shardwright.convert(src, out, overwrite=True, **options)
    other = fill(tmp_path / "other/yak", [70, 71]).parent
    shardwright.convert(fill(other / "elk", [72]).parent, out, overwrite=True)
    assert meta(out)["vocabulary"] == {"elk": 0, "yak": 1}


def test_a_dataset_as_the_source_may_gain_a_class(src, out, tmp_path):
    parts = [tmp_path / "one", tmp_path / "two"]
    shardwright.convert(fill(tmp_path / "more/yak", [70]).parent, parts[1], layout="folders")
    for _ in range(2):
        shardwright.convert(src, parts[0])
        shardwright.convert(parts[0], tmp_path / "copy"), shardwright.convert(parts, out)
        fill(src / "ant", [50])
    assert meta(tmp_path / "copy")["vocabulary"] == {"cat": 0, "dog": 1, "ant": 2}
    assert meta(out)["vocabulary"] == {"cat": 0, "dog": 1, "yak": 2, "ant": 3}
    assert {label for number, _, _, label in records(out) if number == 50} == {3}


def test_a_merged_class_leaves_no_empty_one_and_its_number_stays_free(src, out):
    shardwright.convert(src, out)
    shardwright.convert(src, out, rename_label="dog=cat")
    assert meta(out)["vocabulary"] == {"cat": 0}
    shardwright.convert(fill(src / "ant", [50]).parent, out, rename_label="dog=cat")
    assert meta(out)["vocabulary"] == {"cat": 0, "ant": 2}
    with pytest.raises(shardwright.UsageError, match=r"rename\.dog"):
        shardwright.convert(src, out)
    shardwright.convert(src, out, overwrite=True)
    assert meta(out)["vocabulary"] == {"cat": 0, "dog": 1, "ant": 2}


@pytest.fixture
def videos(tmp_path):
    for video in range(15):
        frames = range(10 * video, 10 * video + 4 + video % 5)
        fill(tmp_path / f"videos/{'abc'[video % 3]}/v{video}", frames)
    return tmp_path / "videos"


BY_FOLDER = {"split": "train=70,val=15,test=15", "group": "{path|parent}"}


def splits_of_videos(out):
    return {(name.split("/")[1], split) for _, split, name, _ in records(out)}


def test_few_groups_are_reported_with_a_remedy_that_works(videos, out):
    done = shardwright.convert(videos, out, **BY_FOLDER)
    assert len(splits_of_videos(out)) == 15
    for code in ("shares_missed", "split_lacks_label"):
        assert "--stratify balances them" in said(done, code)
    done = shardwright.convert(videos, out, stratify=True, fresh=True, overwrite=True, **BY_FOLDER)
    assert "shares_missed" not in done.warning_codes and len(splits_of_videos(out)) == 15


def test_a_group_comes_before_copies(videos, out):
    shardwright.convert(fill(videos / "a/v0", [10, 20]).parents[1], out, **BY_FOLDER)
    before = splits_of_videos(out)
    assert len(before) == 15 and splits(out)
    for folder in videos.glob("*/*"):
        fill(folder, [500], "title.jpg")
    for fresh in (False, True):
        done = shardwright.convert(videos, out, fresh=fresh, **BY_FOLDER)
        assert len(splits_of_videos(out)) == 15 and len(done.splits) > 1
        assert fresh or splits_of_videos(out) == before
        assert "--group" in said(done, "splits_leak")


def test_a_group_is_remembered_while_it_is_away(videos, out, tmp_path):
    shardwright.convert(videos, out, stratify=True, **BY_FOLDER)
    before = splits_of_videos(out)
    shutil.rmtree(videos / "b")
    shardwright.convert(videos, out, stratify=True, max_removed="50%", **BY_FOLDER)
    for video in range(1, 15, 3):
        fill(videos / f"b/v{video}", [300 + video])
    shardwright.convert(videos, out, stratify=True, **BY_FOLDER)
    assert splits_of_videos(out) == before


@pytest.mark.parametrize("has_working_folder", [True, False])
def test_validation_finds_a_group_in_two_splits(videos, out, cli, has_working_folder):
    shardwright.convert(videos, out, **BY_FOLDER)
    assert shardwright.validate(out).ok
    by_split = {split: name for _, split, name, _ in records(out)}
    moved = videos / by_split["val"]
    moved.rename((videos / by_split["train"]).with_name("moved.jpg"))
    shardwright.convert(videos, out, base=out, **BY_FOLDER)
    if not has_working_folder:
        shutil.rmtree(out / ".shardwright")
    (problem,) = json.loads(cli("validate", out, "--json").out)["problems"]
    assert problem["kind"] == "group_leak" and "moved.jpg in val" in problem["message"]
    done = shardwright.convert(videos, out, overwrite=True, **BY_FOLDER)
    assert shardwright.validate(out).ok and said(done, "images_moved").startswith("1 known")


def test_other_pictures_under_known_ids_rename_no_class_and_move_nothing(tmp_path, out):
    def table(numbers, labels):
        rows = [(f"r{at}", f"{n}.jpg", labels[n // 10]) for at, n in enumerate(numbers)]
        return write_csv(fill(tmp_path, numbers) / "t.csv", [("id", "path", "label"), *rows])

    labels, old = ["cat", "dog", "ant"], tmp_path / "old"
    shardwright.convert(table(range(20), labels), old, split=SHARES)
    shardwright.convert(table([*range(20, 30), *range(10, 20)], labels), out, base=old)
    assert meta(out)["vocabulary"] == {"cat": 0, "dog": 1, "ant": 2}
    done = shardwright.convert(table([20, 21, *range(20)], labels), out, base=old)
    assert splits(old).items() < splits(out).items()
    assert not done.changes.moved and not shardwright.diff(old, out).moved


def test_together_moves_no_known_image_for_a_newcomer(tmp_path, out):
    for number, split in enumerate(["train", "val"]):
        put(tmp_path / f"in/{split}/cat/{number}.jpg", encoded(photo(number)))
    shardwright.convert(tmp_path / "in", tmp_path / "old")
    put(tmp_path / "in/train/cat/copy.jpg", encoded(photo(1)))
    done = shardwright.convert(tmp_path / "in", out, base=tmp_path / "old", duplicates="together")
    assert done.splits == {"train": 1, "val": 1} and not done.changes.moved


@pytest.mark.parametrize("night", ["thumbnails", "placeholders"])
def test_files_that_go_bad_in_place_count_as_gone(tmp_path, out, night):
    fill(tmp_path / "in/train/cat", range(20))
    source = fill(tmp_path / "in/val/cat", range(20, 40)).parents[1]
    shardwright.convert(source, out, min_side=20)
    for number in range(20, 40):
        bad = picture(number, side=16) if night == "thumbnails" else picture(0)
        put(source / f"val/cat/{number}.jpg", bad)
    with pytest.raises(shardwright.DataError, match="20 of the 40 rows"):
        shardwright.convert(source, out, min_side=20)
    done = shardwright.convert(source, out, min_side=20, max_removed=20)
    assert "val" in said(done, "split_gone")


def test_no_group_is_taken_for_an_id():
    names = [str(number) for number in range(20_000)]
    assert {*map(history.id_key, names)}.isdisjoint(map(history.group_key, names))
