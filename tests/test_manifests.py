import csv
import gzip
import io
import json
import pickle

import pandas as pd
import pytest
from helpers import (
    COMMAND,
    encoded,
    examples,
    files,
    meta,
    notes,
    photo,
    put,
    run,
    shards,
    write_csv,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright
from shardwright.manifest import spreadsheet
from shardwright.sources.tables import delimited, grid

JPEG = encoded(photo(0))


def labels_by_id(out):
    dataset = shardwright.open(out)
    return {
        r["id"].decode(): dataset.labels[r["label"]] if "label" in r else None
        for r in dataset.records()
    }


def convert_text(tmp_path, text, name="m.csv", **options):
    for image in ("a.jpg", "b.jpg", "c.jpg", "my d.jpg"):
        put(tmp_path / image, JPEG)
    summary = shardwright.convert(
        put(tmp_path / name, text), tmp_path / "out", max_rejected="100%", **options
    )
    return summary, tmp_path / "out"


SAVED_AS = {
    "semicolons": lambda t: t.replace(",", ";"),
    "tabs": lambda t: t.replace(",", "\t"),
    "pipes": lambda t: t.replace(",", "|"),
    "spaces": lambda t: t.replace(",", " "),
    "padded": lambda t: t.replace(",", " , "),
    "bom": lambda t: "\ufeff" + t,
    "crlf": lambda t: t.replace("\n", "\r\n"),
    "cr": lambda t: t.replace("\n", "\r"),
    "capitals": lambda t: t.replace("path,label", "PATH,Label"),
    "title": lambda t: "My pets, 2024\nImage list\n\n" + t,
    "padded title": lambda t: "Image,\n,\n" + t,
    "excel hint": lambda t: "sep=;\n" + t.replace(",", ";"),
    "blank rows": lambda t: "\n" + t.replace("\n", "\n,\n\n"),
    "trailing separator": lambda t: t.replace("\n", ",\n"),
    "quoted": lambda t: '"' + t.rstrip().replace(",", '","').replace("\n", '"\n"') + '"',
    "quoted newline": lambda t: t.replace("label\n", "label,note\n").replace(
        "cat\n", 'cat,"a\nb"\n'
    ),
    "pasted twice": lambda t: t.replace("img/006", "path,label\nimg/006"),
    "pandas index": lambda t: pd.read_csv(io.StringIO(t)).to_csv(),
}


@pytest.mark.parametrize("saved", SAVED_AS)
def test_text_as_people_save_it(pets, tmp_path, saved):
    shardwright.convert(pets, tmp_path / "clean")
    shardwright.convert(
        put(pets.with_name("other.csv"), SAVED_AS[saved](pets.read_text())), tmp_path / "other"
    )
    assert files(tmp_path / "other") == files(tmp_path / "clean")


WRITERS = {
    "m.tsv": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
    "m.csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "m.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "m.jsonl.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "m.json": lambda frame, path: frame.to_json(path, orient="records"),
    "m.parquet": lambda frame, path: frame.to_parquet(path),
    "m.xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1),
    "m.pkl.xz": lambda frame, path: frame.to_pickle(path),
}


@pytest.mark.parametrize("name", [*WRITERS, "glob", "frame"])
def test_other_kinds_of_table(pets, tmp_path, name):
    frame, source = pd.read_csv(pets), pets.with_name(name)
    if name == "glob":
        frame[:5].to_csv(pets.with_name("part1.csv")), frame[5:].to_csv(pets.with_name("part2.csv"))
        source = pets.with_name("part*.csv")
    elif name == "frame":
        source = frame
    else:
        WRITERS[name](frame, source)
    shardwright.convert(pets, tmp_path / "clean")
    shardwright.convert(source, tmp_path / "other", allow_pickle=True, image_root=pets.parent)
    assert files(tmp_path / "other") == files(tmp_path / "clean")


def test_globs_resolve_paths_beside_each_manifest(tmp_path, out):
    for seed, part in enumerate("xy"):
        put(tmp_path / part / "a.jpg", encoded(photo(seed)))
        put(tmp_path / part / "m.csv", f"path,label\na.jpg,{part}\ngone.jpg,{part}\n")
    shardwright.convert(tmp_path / "*/m.csv", out, max_rejected=2, no_shuffle=True)
    assert [one["image"][0] for one in examples(shards(out))] == [
        encoded(photo(0)),
        encoded(photo(1)),
    ]
    assert [note["row"] for note in notes(out)] == ["x/m.csv:3", "y/m.csv:3"]


def test_pickles_need_permission(pets, out, tmp_path):
    pd.read_csv(pets).to_pickle(table := pets.with_name("m.pkl"))
    for source, options in (
        (table, {}),
        (pets, {"labels": put(tmp_path / "l.pkl", pickle.dumps({"cat": 0}))}),
    ):
        with pytest.raises(shardwright.UsageError, match=r"runs whatever code.*--allow-pickle"):
            shardwright.convert(source, out, **options)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("path,label\na.jpg,x\nb.jpg,café\n".encode("cp1252"), r"row 3.*--text-encoding"),
        ("path,label\na.jpg,x\n".encode("utf-16"), "--text-encoding utf-16"),
        ("TRAIN,a.jpg,cat\nTEST,b.jpg,dog\n", "--columns split,path,label"),
        ("a.jpg 3\nb.jpg 4\n", "--columns path,label"),
        ("path,filename,label\na.jpg,b.jpg,x\n", r"'path' and 'filename'.*--image"),
        ("path,label,class\na.jpg,x,y\n", r"'label' and 'class'.*--label"),
        ("path,label,Label\na.jpg,x,y\n", "two columns named 'label'"),
        ("picture,kind\nz,x\n", "picture, kind"),
        ('path,label\na.jpg,x\n"b.jpg,y\nc.jpg,z\n', r"row 3.*quote"),
        ("path,label\n", "no rows"),
        ("", "no rows"),
        pytest.param("path\n" + "x" * 2_000_000, r"row 2.*limit", id="long row"),
    ],
)
def test_ambiguous_or_broken_text_names_the_cause(tmp_path, text, said):
    with pytest.raises(shardwright.ShardwrightError, match=said):
        convert_text(tmp_path, text)


def test_a_gzip_bomb_is_refused_at_its_first_row(tmp_path):
    with pytest.raises(shardwright.DataError, match="limit"):
        convert_text(tmp_path, gzip.compress(b"a" * 10**7) * 2000, "m.csv.gz")


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (
            "path,label\na.jpg,café\n".encode("cp1252"),
            {"text_encoding": "cp1252"},
            {"a.jpg": "café"},
        ),
        ("path\tlabel\na.jpg\t猫\n".encode("utf-16"), {"text_encoding": "utf-16"}, {"a.jpg": "猫"}),
        ("TRAIN,a.jpg,cat\n", {"columns": "split,path,label"}, {"a.jpg": "cat"}),
        ("a.jpg 3\nmy d.jpg 40\n", {"columns": "path,label"}, {"a.jpg": "3", "my d.jpg": "40"}),
        (
            "a.jpg\nmy d.jpg\nb.jpg\n",
            {"columns": "path"},
            dict.fromkeys(["a.jpg", "my d.jpg", "b.jpg"]),
        ),
        ("id,path,label\n007,a.jpg,x\n7,b.jpg,y\n", {}, {"007": "x", "7": "y"}),
        (
            "path,label\na.jpg,NA\nb.jpg,None\nc.jpg,null\n",
            {},
            {"a.jpg": "NA", "b.jpg": "None", "c.jpg": "null"},
        ),
        ("path,label\na.jpg,3.0\nb.jpg,\nc.jpg,4.0\n", {}, {"a.jpg": "3", "c.jpg": "4"}),
        ("path,label,split\na.jpg,x,train\nb.jpg,,test\n", {}, {"a.jpg": "x", "b.jpg": None}),
        ("path,label\na.jpg,x\nb.jpg,big,cat\n", {}, {"a.jpg": "x"}),
        ("path,label\na.jpg,x\nb.jpg,x\n", {}, {"a.jpg": "x", "b.jpg": "x"}),
    ],
)
def test_cells(tmp_path, text, options, expected):
    assert labels_by_id(convert_text(tmp_path, text, **options)[1]) == expected


def test_warnings(tmp_path):
    summary, out = convert_text(tmp_path, "path,label\na.jpg,Cat\nb.jpg,cat \nb.jpg,cat\n")
    assert meta(out)["splits"]["train"]["labels"] == {"Cat": 1, "cat": 2}
    assert "'Cat' and 'cat'" in summary.warnings[0] and "'b.jpg' in row 4" in summary.warnings[1]


def test_rows_are_numbered_as_in_an_editor(tmp_path):
    _, out = convert_text(
        tmp_path, 'Title\n\npath,label,note\na.jpg,x,"two\nlines"\n\ngone.jpg,x\nb.jpg,\n'
    )
    assert [(n["row"], n["reason"]) for n in notes(out)] == [
        ("7", "missing_file"),
        ("8", "missing_label"),
    ]


def test_split_names(tmp_path):
    names = ["TRAIN", "Training", "valid", "VALIDATION", "Test", "Holdout", ""]
    _, out = convert_text(tmp_path, "path,split\n" + "".join(f"a.jpg,{name}\n" for name in names))
    assert shardwright.open(out).splits == {"train": 2, "val": 2, "test": 1, "Holdout": 1}
    assert [note["reason"] for note in notes(out)] == ["missing_split"]


def test_hostile_text_stays_text(tmp_path):
    _, out = convert_text(
        tmp_path, "id,path,label,split\n../x,a.jpg,<b>,../up\n=1+1,=gone.jpg,x,../up\n"
    )
    assert [path.parent for path in shards(tmp_path)] == [out]
    assert shardwright.open(out).splits == {"../up": 1} and shardwright.validate(out).ok
    assert (notes(out)[0]["id"], notes(out)[0]["path"]) == ("'=1+1", "'=gone.jpg")


def test_backslashes_and_other_alphabets_in_the_c_locale(tmp_path, out):
    put(tmp_path / "café/猫.jpg", JPEG), put(tmp_path / "cats/a.jpg", JPEG)
    source = put(tmp_path / "m.csv", "path,label\ncafé/猫.jpg,猫\ncats\\a.jpg,x\n")
    assert run(*COMMAND, "convert", source, out, LC_ALL="C").status == 0
    assert labels_by_id(out) == {"café/猫.jpg": "猫", "cats\\a.jpg": "x"}


def test_junk_in_folders(tmp_path, out):
    junk = [
        ".DS_Store",
        "cat/._a.jpg",
        "cat/.ipynb_checkpoints/a.jpg",
        "__MACOSX/cat/a.jpg",
        "cat/Thumbs.db",
        "LICENSE.txt",
    ]
    for name in ("cat/a.jpg", *junk):
        put(tmp_path / "in" / name, JPEG)
    (tmp_path / "in/cat/loop").symlink_to(tmp_path / "in")
    assert "Skipped 5 file" in shardwright.convert(tmp_path / "in", out).warnings[0]
    assert labels_by_id(out) == {"cat/a.jpg": "cat"}


@pytest.mark.parametrize(
    ("expected", "splits"),
    [
        (
            {"train/cat/a.JPG": "cat", "val/cat/b.jpeg": "cat", "test/c.png": None},
            ["train", "val", "test"],
        ),
        ({"bus/a.jpg": "bus", "train/b.jpg": "train"}, ["train"]),
        ({"cat/old/a.jpg": "cat", "dog/b.jpg": "dog"}, ["train"]),
        ({"a.jpg": None}, ["train"]),
    ],
)
def test_folder_layouts(tmp_path, out, expected, splits):
    for name in expected:
        put(tmp_path / "in" / name, JPEG)
    shardwright.convert(tmp_path / "in", out)
    assert (labels_by_id(out), list(shardwright.open(out).splits)) == (expected, splits)


def test_real_manifests(data, tmp_path, cli):
    manifests = data / "manifests"
    summary = shardwright.convert(manifests / "tfrecorder/data.csv", tmp_path / "a")
    assert summary.splits == {"train": 2, "val": 2, "test": 2}
    shardwright.convert(
        manifests / "imagenet_list/image_list.txt",
        tmp_path / "b",
        columns="path,label",
        max_rejected=43,
    )
    assert sorted(one["label"][0] for one in examples(shards(tmp_path / "b"))) == [
        100,
        414,
        510,
        695,
    ]
    weeds = pd.read_csv(manifests / "deepweeds/labels_slice.csv")
    for name in weeds.Filename:
        put(tmp_path / "weeds" / name, JPEG)
    shardwright.convert(
        manifests / "deepweeds/labels_slice.csv", tmp_path / "c", image_root=tmp_path / "weeds"
    )
    assert labels_by_id(tmp_path / "c") == dict(
        zip(weeds.Filename, weeds.Label.astype(str), strict=True)
    )
    assert (
        "176"
        in cli(
            "convert", manifests / "deepweeds/test_subset0_slice.csv", tmp_path / "d", "--dry-run"
        ).out
    )


VOCABULARIES = {
    "l.txt": "emu\n\ncat\r\ndog\n",
    "l.json": json.dumps({"emu": 0, "cat": 1, "dog": 2}),
    "list.json": json.dumps(["emu", "cat", "dog"]),
    "inverse.json": json.dumps({"0": "emu", "1": "cat", "2": "dog"}),
    "l.csv": "name;number\ncat;1\nemu;0\ndog;2\n",
    "wide.csv": "Pets\nLegs,ID,Name,Remarks\n2,0,emu,tall\n4,1,cat,\n,2,dog,loud\n",
    "inverse.csv": "0,emu\n1,cat\n2,dog\n",
    "l.pbtxt": "item { id: 0 name: 'emu' }\nitem {\n name: \"cat\"\n id: 1\n}\n"
    "item { id: 2 name: 'dog' }",
    "l.pkl": pickle.dumps({"emu": 0, "cat": 1, "dog": 2}),
}


@pytest.mark.parametrize("name", VOCABULARIES)
def test_outside_vocabularies(pets, out, tmp_path, name):
    shardwright.convert(
        pets,
        out,
        labels=put(tmp_path / name, VOCABULARIES[name]),
        allow_pickle=True,
        no_shuffle=True,
    )
    assert [one["label"][0] for one in examples(shards(out))] == [1, 2, 0] * 4


def test_two_number_columns_in_a_vocabulary_are_not_guessed_at(pets, out, tmp_path):
    labels = put(tmp_path / "l.csv", "index,id,name\n0,7,emu\n1,8,cat\n2,9,dog\n")
    with pytest.raises(shardwright.UsageError, match="give those two columns the headers"):
        shardwright.convert(pets, out, labels=labels)


@pytest.mark.parametrize("labels", [None, ["caf\u00e9"], ["cafe\u0301"]])
def test_an_accent_is_one_label_and_one_split_however_it_is_spelt(tmp_path, labels):
    text = "path,label,split\na.jpg,caf\u00e9,\u00e9t\u00e9\nb.jpg,cafe\u0301,e\u0301te\u0301\n"
    _, out = convert_text(tmp_path, text, labels=labels)
    assert labels_by_id(out) == {"a.jpg": "caf\u00e9", "b.jpg": "caf\u00e9"}
    assert list(shardwright.open(out).splits) == ["\u00e9t\u00e9"]


def test_a_later_run_shares_the_vocabulary(pets, out, tmp_path):
    shardwright.convert(pets, out)
    later = put(pets.with_name("test.csv"), "path,label\nimg/002.jpg,emu\nimg/000.jpg,fox\n")
    shardwright.convert(
        later, tmp_path / "test", labels=out, max_rejected=1, label_encoding="one-hot"
    )
    assert [one["label"] for one in examples(shards(tmp_path / "test"))] == [[0, 0, 1]]
    assert [note["reason"] for note in notes(tmp_path / "test")] == ["unknown_label"]


@pytest.mark.parametrize(
    ("encoding", "expected"), [("index", [[2, 0], [1]]), ("one-hot", [[1, 0, 1], [0, 1, 0]])]
)
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.csv", "path,label\na.jpg,z|x\nb.jpg,y\n"),
        ("m.jsonl", '{"path":"a.jpg","label":["z","x"]}\n{"path":"b.jpg","label":["y"]}'),
    ],
)
def test_multi_label(tmp_path, name, text, encoding, expected):
    _, out = convert_text(
        tmp_path, text, name, multi_label="|", label_encoding=encoding, no_shuffle=True
    )
    assert [one["label"] for one in examples(shards(out))] == expected
    assert shardwright.validate(out).splits["train"].labels == {"x": 1, "y": 1, "z": 1}


CELL = st.text(st.sampled_from("ab07 ,;\t|\"'=\n.é猫-"), max_size=6).map(str.strip)


@given(
    st.lists(st.tuples(CELL, CELL), min_size=1, max_size=8),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
)
def test_any_table_survives_a_save_and_a_read(tmp_path_factory, cells, separator, end):
    rows = [["path", "label", "note"], *([f"{n}.jpg", *pair] for n, pair in enumerate(cells))]
    guarded = csv.reader(io.StringIO(spreadsheet.to_csv(rows).decode(), newline=""))
    csv.writer(text := io.StringIO(), delimiter=separator, lineterminator=end).writerows(guarded)
    path = put(tmp_path_factory.getbasetemp() / "table.csv", text.getvalue())
    table = delimited.read(str(path), "utf-8", grid.Expected({"path", "label"}))
    assert [table.columns, *(list(row.cells.values()) for row in table.rows)] == rows


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(st.sampled_from(["a", "small", "bad", "gone"]), st.sampled_from(["x", "y", ""])),
        max_size=20,
    ),
    st.integers(1, 4),
)
def test_written_rejected_and_filtered_are_the_rows_read(tmp_path_factory, drawn, count):
    folder = tmp_path_factory.mktemp("rows")
    (
        put(folder / "a.jpg", JPEG),
        put(folder / "small.jpg", encoded(photo(0, (4, 4)))),
        put(folder / "bad.jpg", "?"),
    )
    rows = [(n, f"{name}.jpg", label) for n, (name, label) in enumerate([("a", "x"), *drawn])]
    out = folder / "out"
    shardwright.convert(
        write_csv(folder / "m.csv", [("id", "path", "label"), *rows]),
        out,
        min_side=8,
        shards=count,
        max_rejected="100%",
    )
    listed = [
        n["id"]
        for kind in ("rejected", "filtered")
        if (out / f"{kind}.csv").exists()
        for n in notes(out, kind)
    ]
    assert sorted(map(int, [*labels_by_id(out), *listed])) == list(range(len(rows)))
    assert set(labels_by_id(out)) == {
        str(n) for n, path, label in rows if path == "a.jpg" and label
    }
    assert shardwright.validate(out).ok


def test_an_output_inside_a_source_folder_changes_no_rerun(tmp_path):
    for name in ("train/a.jpg", "test/b.jpg"):
        put(tmp_path / name, JPEG)
    first = shardwright.convert(tmp_path, tmp_path / "records")
    again = shardwright.convert(tmp_path, tmp_path / "records")
    assert first.splits == again.splits == {"train": 1, "test": 1} and again.reused_shards == 2


def test_numbers_in_the_manifest_get_their_names(tmp_path):
    _, out = convert_text(tmp_path, "path,label\na.jpg,1\n", labels=["cat", "dog"])
    assert labels_by_id(out) == {"a.jpg": "dog"}
    source = put(tmp_path / "n.csv", "path,label\na.jpg,2\n")
    shardwright.convert(source, tmp_path / "net", "imagenet", labels=["cat", "dog"])
    (one,) = shardwright.open(tmp_path / "net").records()
    assert (one["image/class/label"], one["image/class/synset"]) == (2, b"dog")
    with pytest.raises(shardwright.UsageError, match="count from 1"):
        source = put(source, "path,label\na.jpg,0\na.jpg,1\n")
        shardwright.convert(source, tmp_path / "off", "imagenet", labels=["cat", "dog"])


@pytest.mark.parametrize("text", ["index,name\n0,30\n1,50\n", "name,index\n30,0\n50,1\n"])
def test_the_header_tells_numeric_names_from_their_numbers(tmp_path, text):
    labels = put(tmp_path / "speeds.csv", text)
    _, out = convert_text(tmp_path, "path,label\na.jpg,50\n", labels=labels)
    assert meta(out)["vocabulary"] == {"30": 0, "50": 1}


def test_a_header_under_given_columns_is_filtered(tmp_path):
    summary, out = convert_text(tmp_path, "Bild,Art\na.jpg,x\n", columns="path,label")
    assert (summary.rejected, labels_by_id(out)) == (0, {"a.jpg": "x"})
    assert [(n["row"], n["reason"]) for n in notes(out, "filtered")] == [("1", "header")]


def test_a_trial_run_ends_at_its_last_good_row(tmp_path):
    text = "path,label\na.jpg,x\nb.jpg,y\na.jpg,\n"
    summary, _ = convert_text(tmp_path, text, limit=1, no_shuffle=True)
    assert (summary.written, summary.rejected, summary.filtered) == (1, 0, 2)


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ([{"path": "a.jpg", "Label": "x", "label": "y"}], "two columns named 'label'"),
        ([{"path": "a.jpg"}] * 1000 + [{"path": "a.jpg", "label": "x"}], "row 1001: 'label'"),
    ],
)
def test_no_key_of_json_lines_is_dropped_unsaid(tmp_path, out, rows, said):
    put(tmp_path / "a.jpg", JPEG)
    source = put(tmp_path / "m.jsonl", "\n".join(map(json.dumps, rows)))
    with pytest.raises(shardwright.ShardwrightError, match=said):
        shardwright.convert(source, out)


def test_another_dataframe_is_other_settings(pets, out):
    frame = pd.read_csv(pets)
    shardwright.convert(frame, out, image_root=pets.parent)
    assert shardwright.convert(frame, out, image_root=pets.parent).reused_shards == 1
    with pytest.raises(shardwright.UsageError, match="other settings"):
        shardwright.convert(frame[:5], out, image_root=pets.parent)
    assert shardwright.validate(out, against_sources=True).ok
