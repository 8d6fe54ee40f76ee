import json
import shutil

import pytest
from helpers import encoded, make_pets, meta, photo, put, rewrite, shards, write_csv

import shardwright
from shardwright.checking import matching
from shardwright.checking.matching import Fingerprint


@pytest.fixture
def dataset(pets, out):
    shardwright.convert(pets, out, shards=3, no_shuffle=True)
    return out


def found(report):
    return [(problem.file, problem.kind) for problem in report.problems]


def test_counts_as_json_and_as_a_table(dataset, cli):
    report = json.loads(cli("validate", dataset, "--json").out)
    assert (report["ok"], report["records"], report["problems"]) == (True, 12, [])
    assert report["splits"] == {
        "train": {"records": 12, "samples": 12, "labels": {"cat": 4, "dog": 4, "emu": 4}}
    }
    assert ["dog", "4"] in [line.split() for line in cli("validate", dataset).out.splitlines()]


def _first_length(data):
    return int.from_bytes(data[:8], "little") + 16


def _flip(data, at):
    return data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("damage", "kind", "said"),
    [
        (lambda d, n: _flip(d, n + 100), "corrupt", "record 1 at offset {n}"),
        (lambda d, n: _flip(d, n + 1), "corrupt", "record 1 at offset {n}"),
        (lambda d, n: d[: n + 100], "truncated", "record 1 at offset {n}"),
        (lambda d, n: d[: n + 5], "truncated", "record 1 at offset {n}"),
        (lambda d, n: d[:n], "record_count", "offset {n} after 1 records"),
        (lambda d, n: d[n:], "record_count", "after 3 records"),
        (lambda d, n: d[n:] + d[:n], "checksum", "not the file"),
        (lambda d, n: b"", "empty_shard", "empty"),
        (
            lambda d, n: b"version https://git-lfs.github.com/spec/v1\n",
            "not_tfrecord",
            "git lfs pull",
        ),
    ],
)
def test_damage_is_found_and_placed(dataset, cli, damage, kind, said):
    shard = shards(dataset)[1]
    data = shard.read_bytes()
    shard.write_bytes(damage(data, _first_length(data)))
    result = cli("validate", dataset, "--json")
    (problem,) = json.loads(result.out)["problems"]
    assert (result.status, problem["file"], problem["kind"]) == (1, shard.name, kind)
    assert said.format(n=_first_length(data)) in problem["message"]


def test_missing_swapped_and_stray_shards(dataset):
    first, second, third = shards(dataset)
    shutil.copy(first, dataset / "train-00003-of-00004.tfrecord")
    one, other = first.read_bytes(), second.read_bytes()
    first.write_bytes(other), second.write_bytes(one), third.unlink()
    assert found(shardwright.validate(dataset)) == [
        (first.name, "swapped_shard"), (second.name, "swapped_shard"),
        (third.name, "missing_shard"), ("train-00003-of-00004.tfrecord", "stray_shard"),
    ]  # fmt: skip


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_a_lost_trailer(pets, out, compression):
    shardwright.convert(pets, out, compression=compression)
    (shard,) = shards(out)
    shard.write_bytes(shard.read_bytes()[:-3])
    assert found(shardwright.validate(out)) == [(shard.name, "truncated")]


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (lambda f: f["label"].int64_list.value.__setitem__(0, 3), "label_range"),
        (lambda f: f["label"].float_list.value.append(1), "wrong_type"),
        (lambda f: f["label"].int64_list.value.append(1), "wrong_size"),
        (lambda f: f.pop("label"), "missing_key"),
        (lambda f: f.pop("width"), "missing_key"),
        (lambda f: f["more"].int64_list.value.append(1), "extra_key"),
        (lambda f: f["height"].int64_list.value.__setitem__(0, 47), "wrong_size"),
        (
            lambda f: f["image"].bytes_list.value.__setitem__(0, encoded(photo(0))[:-150]),
            "bad_image",
        ),
        (
            lambda f: f["image"].bytes_list.value.__setitem__(0, encoded(photo(0).convert("L"))),
            "wrong_type",
        ),
    ],
)
def test_sound_framing_around_a_wrong_record(dataset, change, kind):
    rewrite(shards(dataset)[0], lambda records: change(records[2].features.feature))
    (problem,) = shardwright.validate(dataset).problems
    assert problem.kind == kind and problem.message.startswith("record 2 at offset")


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (lambda m: m["rows"].update(read=13), "row_count"),
        (lambda m: m["splits"]["train"]["labels"].update(cat=3, dog=5), "label_count"),
        (lambda m: m["files"].append("rejected.csv"), "missing_file"),
        (lambda m: m.pop("splits"), "bad_metadata"),
        (lambda m: m.update(format_version=99), "bad_metadata"),
    ],
)
def test_metadata_that_does_not_add_up(dataset, change, kind):
    change(described := meta(dataset))
    put(dataset / "dataset.json", json.dumps(described))
    assert [problem.kind for problem in shardwright.validate(dataset).problems] == [kind]


def test_unfinished(dataset, cli):
    (dataset / "dataset.json").unlink()
    result = cli("validate", dataset)
    assert result.status == 1 and "not a finished dataset" in result.out


def test_anybodys_records(tmp_path, tf, cli):
    with tf.io.TFRecordWriter(str(tmp_path / "valid-0.tfrecord"), "GZIP") as writer:
        for kind in (5, 5, 9):
            example = tf.train.Example()
            example.features.feature["kind"].int64_list.value.append(kind)
            example.features.feature["word"].bytes_list.value.append(b"n%d" % kind)
            writer.write(example.SerializeToString())
    assert shardwright.validate(tmp_path / "*.tfrecord", label_key="kind").splits["val"].labels == {
        "5": 2,
        "9": 1,
    }
    assert shardwright.validate(tmp_path / "*.tfrecord", label_key="word").splits["val"].labels == {
        "n5": 2,
        "n9": 1,
    }
    assert cli("validate", tmp_path / "*.tfrecord", "--label-key", "knd").status == 2
    assert cli("validate", tmp_path / "*.none").status == 2


def test_real_foreign_records(data):
    report = shardwright.validate(data / "tfrecords/imagenet_keys/*")
    assert report.ok and {n: s.records for n, s in report.splits.items()} == {
        "train": 64,
        "val": 128,
    }
    assert found(shardwright.validate(data / "tfrecords/damaged"))[0][1] == "corrupt"
    assert found(shardwright.validate(data / "tfrecords/ranking"))[0][1] == "not_example"


def test_leaks_warn_and_fail_only_when_strict(tmp_path, out):
    for name, seed in {"a": 0, "b": 0, "c": 1, "d": 1, "e": 2}.items():
        put(tmp_path / f"{name}.jpg", encoded(photo(seed)))
    rows = [
        "a.jpg a x train",
        "b.jpg b x test",
        "c.jpg c y train",
        "d.jpg d y train",
        "e.jpg d x train",
    ]
    source = write_csv(
        tmp_path / "m.csv", [("path", "id", "label", "split"), *map(str.split, rows)]
    )
    shardwright.convert(source, out, resize="short:20")
    report = shardwright.validate(out)
    warnings = {warning.kind: warning.message for warning in report.warnings}
    assert report.ok and set(warnings) == {"leak", "duplicate", "repeated_id", "absent_label"}
    assert "b (test-" in warnings["leak"] and "a (train-" in warnings["leak"]
    assert warnings["absent_label"] == "test lacks 1 label(s): y"
    assert not shardwright.validate(out, strict=True).ok


@pytest.mark.parametrize("has_ids", [True, False])
def test_against_sources(tmp_path, out, has_ids):
    source = make_pets(tmp_path / "in")
    recipe = put(
        tmp_path / "r.toml", '[features.image]\ntype="image"\n[features.label]\ntype="label"'
    )
    shardwright.convert(source, out, None if has_ids else recipe, resize="short:30", shards=2)
    assert shardwright.validate(out, against_sources=True).ok
    put(source.parent / "img/001.jpg", encoded(photo(99)))
    put(source.parent / "img/new.jpg", encoded(photo(98)))
    text = source.read_text().replace("000.jpg,cat", "000.jpg,dog").replace("002.jpg", "new.jpg")
    source.write_text(text)
    moved = shutil.move(source.parent, tmp_path / "moved")
    report = shardwright.validate(out, against_sources=True, source=f"{moved}/pets.csv")
    problems = {problem.kind: problem.message for problem in report.problems}
    expected = {
        "wrong_label": "000",
        "wrong_picture": "001",
        "extra_record": "002",
        "missing_row": "new",
    }
    assert len(report.problems) == 4
    for kind, name in expected.items():
        assert f"img/{name}.jpg" in problems[kind]


@pytest.mark.parametrize("new_class", ["fox", "ant"])
def test_a_new_class_folder_is_missed(tmp_path, out, new_class):
    for name in ("cat/a.jpg", "dog/b.jpg"):
        put(tmp_path / "in" / name, encoded(photo(len(name))))
    put(tmp_path / "in/dog/=broken.jpg", "no image")
    shardwright.convert(tmp_path / "in", out, max_rejected=1)
    assert shardwright.validate(out, against_sources=True).ok
    put(tmp_path / f"in/{new_class}/c.jpg", encoded(photo(3)))
    put(tmp_path / "in/cat/unlisted.jpg", "no image")
    problems = shardwright.validate(out, against_sources=True).problems
    assert {(problem.kind, *problem.ids) for problem in problems} == {
        ("missing_row", f"{new_class}/c.jpg"),
        ("missing_row", "cat/unlisted.jpg"),
    }


@pytest.mark.parametrize("same_codec", [True, False])
def test_rows_that_share_an_id_are_paired_in_linear_time(monkeypatch, same_codec):
    def side(name, numbers, codec):
        for at, n in enumerate(numbers):
            picture = bytes([n % 25 * 10 + codec, n // 25 % 25 * 10, n // 625 * 10])
            keys = (("image", picture),)
            yield Fingerprint(name, "x", "", at, str(n), digests=keys, thumbnails=keys)

    calls, difference = [], matching._difference
    monkeypatch.setattr(matching, "_difference", lambda *a: calls.append(1) or difference(*a))
    stored = [n + 5000 * (n % 20 == 0) for n in range(4000)]
    both = [*side("row", range(4000), 0), *side("record", stored, 0 if same_codec else 2)]
    problems = list(matching.compare(both))
    assert [(p.kind, int(p.message.split()[0])) for p in problems] == [
        ("wrong_picture", n) for n in stored if n >= 5000
    ]
    assert len(calls) < 33 * 4000


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data.replace(b"1", b"2", 1)])
def test_edited_exports_and_indexes(pets, out, tmp_path, damage):
    recipe = '[features.image]\ntype="image"\n[features.label]\ntype="label"\n[labels]\npbtxt=true'
    shardwright.convert(pets, out, put(tmp_path / "r.toml", recipe), name="tfds", index=True)
    assert shardwright.validate(out).ok
    names = [n for n in meta(out)["files"] if damage(data := (out / n).read_bytes()) != data]
    for name in names:
        put(out / name, damage((out / name).read_bytes()))
    assert {"label_map.pbtxt", "index/train-00000-of-00001.idx"} < set(names)
    assert sorted(found(shardwright.validate(out))) == [(name, "wrong_file") for name in names]


def _swap_values(table, one, other):
    table[one], table[other] = table[other], table[one]


@pytest.mark.parametrize("is_a_copy", [False, True])
@pytest.mark.parametrize(
    "swap", [("vocabulary", "cat", "dog"), ("splits", "fold0", "fold1")], ids=["labels", "splits"]
)
def test_names_swapped_in_the_metadata(pets, out, swap, is_a_copy):
    shardwright.convert(pets, out, folds=2, stratify=True)
    described = meta(out)
    _swap_values(described[swap[0]], *swap[1:])
    put(out / "dataset.json", json.dumps(described))
    if is_a_copy:
        shutil.rmtree(out / ".shardwright")
    moved = {("records.index", "wrong_file")} if swap[0] == "splits" else set()
    assert set(found(shardwright.validate(out))) == {("dataset.json", "edited_metadata")} | moved


def test_two_labels_exchanged_throughout_the_metadata(dataset):
    text = (dataset / "dataset.json").read_text()
    text = text.replace('"cat"', '"?"').replace('"dog"', '"cat"').replace('"?"', '"dog"')
    put(dataset / "dataset.json", text)
    assert found(shardwright.validate(dataset)) == [("dataset.json", "edited_metadata")]


def test_json_is_complete_and_the_terminal_short(tmp_path, out, cli):
    for n in range(150):
        put(tmp_path / f"{n}.jpg", encoded(photo(n, (16, 16))))
    rows = [(f"{n % 150}.jpg", f"id{n}", "x", f"s{n}") for n in range(300)]
    source = write_csv(tmp_path / "m.csv", [("path", "id", "label", "split"), *rows])
    shardwright.convert(source, out)
    problems = json.loads(cli("validate", out, "--strict", "--json").out)["problems"]
    assert {frozenset(problem["ids"]) for problem in problems} == {
        frozenset([f"id{n}", f"id{n + 150}"]) for n in range(150)
    }
    shown = cli("validate", out, "--strict").out
    assert "FAILED: 150 problems" in shown and "140 more" in shown and len(shown) < 3000


def test_every_bad_record_is_listed_with_its_id(pets, out):
    shardwright.convert(pets, out)
    rewrite(shards(out)[0], lambda records: [r.features.feature.pop("width") for r in records])
    ids = [problem.ids for problem in shardwright.validate(out).problems]
    assert sorted(ids) == [(f"img/{n:03d}.jpg",) for n in range(12)]


@pytest.mark.parametrize("text", ["", "\0" * 99, '{"format_', None])
def test_a_copy_is_never_taken_for_foreign_records(dataset, tmp_path, cli, text):
    shutil.rmtree(dataset / ".shardwright")
    put(
        dataset / "dataset.json",
        json.dumps(meta(dataset), sort_keys=True) if text is None else text,
    )
    shards(dataset)[1].unlink()
    ((_, kind),) = found(shardwright.validate(dataset))
    assert kind == ("missing_shard" if text is None else "bad_metadata")
    assert cli("convert", dataset, tmp_path / "new").status


@pytest.mark.parametrize("stratify", [False, True])
def test_a_group_that_now_spans_splits(pets, out, stratify):
    def listing(group):
        rows = ((f"img/{n:03d}.jpg", "x", group(n)) for n in range(12))
        return write_csv(pets, [("path", "label", "patient"), *rows])

    shardwright.convert(listing(str), out, folds=2, group="patient", stratify=stratify)
    assert shardwright.validate(out, against_sources=True).ok
    listing(lambda _: "one")
    report = shardwright.validate(out, against_sources=True)
    assert {problem.kind for problem in report.problems} == {"wrong_split"}


def test_the_same_picture_at_another_size(dataset, pets):
    put(pets.parent / "img/003.jpg", encoded(photo(3, (65, 48))))
    (problem,) = shardwright.validate(dataset, against_sources=True).problems
    assert (problem.kind, problem.ids) == ("wrong_picture", ("img/003.jpg",))


def test_resaved_images_of_one_id_in_many_shards(tmp_path, out):
    def save(quality):
        for n in range(200):
            put(tmp_path / f"{n}.jpg", encoded(photo(n), quality=quality, subsampling=0))

    rows = (("same", f"{n}.jpg", ("train", "val")[n % 2]) for n in range(200))
    source = write_csv(tmp_path / "m.csv", [("id", "path", "split"), *rows])
    save(98)
    shardwright.convert(source, out, shards=12, name="{split}_{shard}.tfrecord")
    save(99)
    assert shardwright.validate(out, against_sources=True).ok
