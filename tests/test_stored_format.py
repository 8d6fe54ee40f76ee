"""What a release stored stays readable, and the same input keeps giving the same bytes."""

import hashlib
import importlib.metadata
import json
import shutil

import pytest
import samples
from helpers import ROOT, files, files_but_the_index, put

import shardwright

STORED = ROOT / "tests/format_1"
PINS = json.loads((STORED / "hashes.json").read_text())


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return samples.make(tmp_path_factory.mktemp("sources"))


def hashes(folder):
    held = files_but_the_index(folder)
    return {name: hashlib.sha256(data).hexdigest() for name, data in held.items()}


@pytest.mark.parametrize("case", [*samples.CASES, "converted again"])
def test_the_bytes_are_those_of_the_first_release(sources, tmp_path, out, case):
    for codec, version in PINS["codecs"].items():
        if importlib.metadata.version(codec) != version:
            pytest.skip(f"the hashes were taken with {codec} {version}")
    if case == "converted again":
        shardwright.convert(sources / "coco.json", tmp_path / "first", "detection")
        shardwright.convert(tmp_path / "first/*.tfrecord", out, resize="crop:24")
    else:
        source, recipe, options = samples.CASES[case]
        shardwright.convert(sources / source, out, recipe, **options)
    assert hashes(out) == PINS["files"][case]


def test_every_packaged_recipe_is_pinned(cli):
    names = {line.split()[0] for line in cli("recipe").out.splitlines()}
    later = {"crops", "instances", "arrays", "labelled-masks", "pairs"}  # Not in the first release.
    assert names - PINS["files"].keys() == later


@pytest.fixture
def old_output(tmp_path):
    """An output of the first release with its working folder, and a copy of its source."""
    shutil.copytree(STORED / "source", tmp_path / "source")
    shutil.copytree(STORED / "working", tmp_path / "old")
    for path in (tmp_path / "old/.shardwright").rglob("*.json"):
        put(path, path.read_text().replace("/data/", f"{tmp_path}/"))
    return tmp_path / "source/manifest.csv", tmp_path / "old"


def test_an_output_of_the_first_release_can_be_run_again(old_output, out):
    source, old = old_output
    assert shardwright.validate(old, against_sources=True).ok
    with pytest.raises(shardwright.UsageError, match=r"settings: seed was 0 and is now 1\. "):
        shardwright.convert(source, old, STORED / "recipe.toml", max_rejected=1, seed=1)
    for folder in (old, out):
        shardwright.convert(source, folder, STORED / "recipe.toml", max_rejected=1)
    assert files(old) == files(out)


def test_overwriting_an_output_of_the_first_release_leaves_none_of_it(old_output, pets):
    _, old = old_output
    shardwright.convert(pets, old, name="kaggle", overwrite=True)
    assert set(files(old)) == {"dataset.json", "records.index", "train-00000-of-00001-12.tfrec"}
    assert {path.name for path in old.glob(".shardwright/*")} == {"lock", "runs", "settings.json"}


def edit(path, change):
    held = json.loads(path.read_text())
    change(held)
    path.write_text(json.dumps(held))


def add_everywhere(held):
    recipe = held["recipe"]
    for table in (held, recipe, recipe["shards"], recipe["features"]["image"]):
        table["from_a_later_release"] = 1


def test_keys_that_a_reader_does_not_know_are_ignored(pets, out):
    shardwright.convert(pets, out)
    edit(out / "dataset.json", add_everywhere)
    edit(out / "dataset.json", lambda held: held["features"]["label"].update(later=1))
    edit(out / ".shardwright/settings.json", add_everywhere)
    assert shardwright.validate(out).ok and len(list(shardwright.open(out).records())) == 12
    assert shardwright.convert(pets, out).reused_shards == 1


def test_settings_are_compared_with_their_defaults(pets, out):
    shardwright.convert(pets, out)
    edit(
        out / ".shardwright/settings.json",
        lambda s: s["recipe"]["features"]["image"].pop("optimize"),
    )
    assert shardwright.convert(pets, out).reused_shards == 1


def test_a_dataset_names_what_its_reader_must_understand(pets, out):
    shardwright.convert(pets, out)
    edit(out / "dataset.json", lambda held: held.update(requires=["tiles"]))
    with pytest.raises(shardwright.DataError, match=r"requires tiles\. Upgrade"):
        shardwright.open(out)


def test_working_state_is_not_offered_as_recipe_keys(pets, out, tmp_path):
    recipe = put(tmp_path / "r.toml", '[features.image]\ntype = "image"\nfoun = 1')
    with pytest.raises(shardwright.UsageError, match="no such key") as caught:
        shardwright.convert(pets, out, recipe)
    assert (
        "max_pixels" in str(caught.value) and "found" not in str(caught.value).partition("key.")[2]
    )
