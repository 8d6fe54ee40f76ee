import inspect
import pickle
import sys

import pytest
from helpers import examples, files, meta, put, run, shards, write_csv

import shardwright
from shardwright.recipe.option_table import RECIPE_OPTIONS


def test_every_option_is_a_typed_keyword(pets, out):
    keywords = inspect.signature(shardwright.convert).parameters
    assert all(keywords[name].annotation is not inspect.Parameter.empty for name in RECIPE_OPTIONS)
    with pytest.raises(shardwright.UsageError, match="Did you mean 'resize'"):
        shardwright.convert(pets, out, resise="short:8")


def dicts(pets):
    return [{"Path": pets.parent / f"img/00{n}.jpg", "label": n % 2} for n in range(4)]


def test_a_list_of_dicts(pets, out):
    assert shardwright.convert(dicts(pets), out).splits == {"train": 4}
    assert shardwright.validate(out, against_sources=True).splits["train"].labels == {
        "0": 2,
        "1": 2,
    }
    with pytest.raises(shardwright.UsageError, match="Row 1 is a int"):
        shardwright.convert([7], out)
    with pytest.raises(shardwright.UsageError, match="each row as a dict"):
        shardwright.convert(["a.jpg"], out)


def test_a_dry_run_gives_the_plan_and_writes_nothing(pets, out):
    for source in (pets, dicts(pets)):
        assert shardwright.convert(source, out, dry_run=True).labels in (2, 3)
    planned = shardwright.convert(pets, out, dry_run=True, folds=2, limit=10)
    assert not out.exists() and isinstance(planned, shardwright.Summary)
    done = shardwright.convert(pets, out, folds=2, limit=10)
    for name in ("output", "read", "written", "filtered", "splits", "labels", "shards", "reasons"):
        assert getattr(planned, name) == getattr(done, name)


@pytest.mark.parametrize(("given", "shown"), [({}, False), ({"quiet": False}, True)])
def test_progress_is_shown_on_request(pets, out, capsys, given, shown):
    shardwright.convert(pets, out, **given)
    assert ("Converting" in capsys.readouterr().err) == shown


def test_an_error_comes_with_no_traceback_from_beam(pets, out):
    (pets.parent / "img/007.jpg").unlink()
    script = f"""
import shardwright
try:
    shardwright.convert({str(pets)!r}, {str(out)!r})
except shardwright.DataError as error:
    print(error)
"""
    result = run(sys.executable, "-W", "ignore::FutureWarning", "-c", script)
    assert result.out.startswith("1 of 12 rows were rejected") and "while running" not in result.out
    assert result.err == ""


def test_no_column_name_is_special(pets, out, tmp_path):
    names = ["@record", "@labels", "@boxes", "@folder", "@group", "@split", "@path"]
    rows = [("img/000.jpg", "cat"), ("img/001.jpg", "dog")]
    plain = write_csv(pets.with_name("plain.csv"), [("path", "label"), *rows])
    odd = write_csv(
        pets.with_name("odd.csv"), [("path", "label", *names), *((*r, *"abcdefg") for r in rows)]
    )
    shardwright.convert(plain, tmp_path / "plain"), shardwright.convert(odd, out)
    assert files(out) == files(tmp_path / "plain")
    shardwright.convert(odd, out, keep=names[:5], overwrite=True)
    assert [b"".join(one[name][0] for name in names[:5]) for one in examples(shards(out))] == [
        b"abcde"
    ] * 2


def test_pickled_labels_beside_a_folder(pets, out, tmp_path):
    put(tmp_path / "in/cat/0.jpg", (pets.parent / "img/000.jpg").read_bytes())
    labels = put(tmp_path / "labels.pkl", pickle.dumps({"cat": 5}))
    with pytest.raises(shardwright.UsageError, match="allow-pickle"):
        shardwright.convert(tmp_path / "in", out, labels=labels)
    shardwright.convert(tmp_path / "in", out, labels=labels, allow_pickle=True)
    assert meta(out)["vocabulary"] == {"cat": 5}
