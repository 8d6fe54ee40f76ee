"""A card is read by Hugging Face's libraries, mlcroissant and a Markdown parser."""

import json
import re
import socket
import zipfile

import numpy as np
import pytest
from helpers import encoded, files, make_pets, meta, photo, put, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from PIL import Image
from test_extract import load_dataset, make_coco

import shardwright
from shardwright.dataset import licences
from shardwright.dataset.card.readme import Readme, as_code, as_text

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
SPLIT = {"split": "train=0.5,val=0.5", "stratify": True}


def card_of(folder):
    from huggingface_hub import DatasetCard

    return DatasetCard.load(folder / "README.md")


def table_rows(text):
    rows = []
    for token in MARKDOWN.parse(text):
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "inline" and token.level > 3:
            assert {child.type for child in token.children} <= {"text"}
            rows[-1].append("".join(child.content for child in token.children))
    return rows


def croissant_of(folder):
    import mlcroissant

    return mlcroissant.Dataset(folder / "croissant.json")


@pytest.mark.parametrize(
    "options",
    [{"format": name} for name in ("tfrecord", "arrayrecord", "webdataset", "parquet")]
    + [{"compression": "gzip", "batch": 4, "resize": "crop:8"}],
    ids=str,
)
def test_a_stranger_can_load_it_by_the_cards_own_lines(
    options, pets, out, tmp_path, cli, monkeypatch
):
    import datasets

    shardwright.convert(pets, out, **SPLIT, **options)
    before, citation = meta(out), put(tmp_path / "pets.bib", "@misc{pets, title={Pets}}\n")
    result = cli(
        "card", out, "--license", "CC BY 4.0", "--description", "Pets.", "--citation", citation
    )
    assert (result.status, result.err) == (0, "")
    card = card_of(out)
    assert (card.data.license, card.data.size_categories) == ("cc-by-4.0", ["n<1K"])
    assert ["dog", "1", "2", "2"] in table_rows(card.text) and "@misc{pets" in card.text
    described = croissant_of(out).metadata
    assert (described.license, described.description) == (["cc-by-4.0"], "Pets.")
    assert Image.open(out / "samples.png").width > 1000
    for name in ("README.md", "croissant.json"):
        private = rf"{tmp_path.name}|{re.escape(socket.gethostname())}\b|20\d\d-\d\d|\d:\d\d"
        assert not re.search(private, (out / name).read_text())
    assert meta(out) == before and shardwright.validate(out).ok

    monkeypatch.chdir(out)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    blocks = [t.content for t in MARKDOWN.parse(card.text) if t.info == "python"]
    assert ["shardwright" in block for block in blocks] == [True, False]
    for block in blocks:
        exec(block, scope := {})
        assert {"label", "cls"} & {*scope["sample"]}


def test_mlcroissant_loads_the_images_of_parquet(pets, out):
    shardwright.convert(pets, out, format="parquet", split="train=0.5,test-dev=0.5", shards=2)
    shardwright.card(out)
    dataset, seen = croissant_of(out), {}
    names = {
        row["label_names/number"]: row["label_names/name"] for row in dataset.records("label_names")
    }
    for split, stored in (("train", "train"), ("test_dev", "test-dev")):
        rows = list(dataset.records(split))
        assert len(rows) == meta(out)["splits"][stored]["samples"]
        seen |= {
            row[f"{split}/id"].decode(): (row[f"{split}/image"], row[f"{split}/label"])
            for row in rows
        }
    for number in range(12):
        image, label = seen[name := f"img/{number:03d}.jpg"]
        assert (np.asarray(image) == np.asarray(Image.open(pets.parent / name))).all()
        assert names[label] == ("cat", "dog", "emu")[number % 3]


def test_mlcroissant_loads_objects(tmp_path, out):
    shardwright.convert(make_coco(tmp_path / "source", 0), out, "instances", format="parquet")
    shardwright.card(out)
    rows = list(croissant_of(out).records("val"))
    assert sorted(len(row["val/image_object_mask"]) for row in rows) == [0, 0, 1, 1, 2, 3]
    assert all(row["val/image_encoded"].width == row["val/image_width"] for row in rows)


@pytest.mark.parametrize(
    "formats",
    ["tfrecord parquet", "webdataset parquet", "parquet webdataset", "webdataset tfrecord"],
)
def test_a_conversion_updates_the_figures_and_keeps_the_owners_words(formats, tmp_path, out):
    first, second = formats.split()
    shardwright.convert(make_pets(tmp_path / "pets", 6), out, format=first, **SPLIT)
    shardwright.card(out, license="mit", description="Pets.")
    text = (out / "README.md").read_text().replace("---\n", "---\n# Mine\ntags: [pets]\n", 1)
    put(out / "README.md", text.replace("Pets.", "**Fine** pets.") + "\n## Bias\n\nFew emus.\n")
    described = json.loads((out / "croissant.json").read_text())
    put(out / "croissant.json", json.dumps(described | {"version": "1.2.0"}))
    sheet = (out / "samples.png").read_bytes()

    pets = make_pets(tmp_path / "pets", 12)
    summary = shardwright.convert(pets, out, format=second, shards=2, overwrite=True, **SPLIT)
    assert not summary.warnings and shardwright.validate(out).ok
    text = (out / "README.md").read_text()
    assert all(own in text for own in ("# Mine\ntags: [pets]\n", "**Fine** pets.", "Few emus."))
    assert "has 12 samples" in text and ["emu", "2", "2", "2"] in table_rows(card_of(out).text)
    assert (out / "samples.png").read_bytes() != sheet
    assert (croissant_of(out).metadata.version, card_of(out).data.license) == ("1.2.0", "mit")
    if second == "tfrecord":
        assert "configs" not in text and "dataset_info" not in text
    else:
        assert load_dataset(out, cache=tmp_path / "cache").num_rows == {"train": 6, "val": 6}
    before = files(out)
    shardwright.card(out)
    assert files(out) == before


def test_a_webdatasets_readme_keeps_what_was_added(pets, out):
    shardwright.convert(pets, out, format="webdataset")
    put(out / "README.md", (out / "README.md").read_text() + "Mine.\n")
    shardwright.convert(pets, out, format="webdataset", shards=2, overwrite=True)
    assert card_of(out).text == "Mine.\n" and "00001-of-00002" in card_of(out).content
    shardwright.convert(pets, out, overwrite=True)
    assert (out / "README.md").read_text() == "Mine.\n"


def test_an_owners_readme_is_added_to_and_a_broken_one_is_left(pets, out, cli):
    shardwright.convert(pets, out)
    put(out / "README.md", "# Our pets\r\n\r\nAs we found them.\r\n")
    shardwright.card(out)
    assert card_of(out).text.startswith("# Our pets\n\nAs we found them.\n")
    broken = put(
        out / "README.md", (out / "README.md").read_text().replace("---\n", "---\na: [\n", 1)
    )
    before = broken.read_bytes()
    assert shardwright.convert(pets, out).warning_codes == ["card_not_updated"]
    refused = cli("card", out)
    assert refused.status == 2 and "its header is not YAML" in refused.err
    assert broken.read_bytes() == before


def test_no_licence_is_assumed(pets, out, cli):
    put(pets.parent / "LICENSE", "MIT License")
    shardwright.convert(pets, out)
    assert shardwright.card(out).warning_codes == ["no_licence"]
    assert card_of(out).data.license is None and not croissant_of(out).metadata.license
    assert (
        "No licence has been stated for this dataset. Also see [LICENSE](LICENSE)"
        in card_of(out).text
    )
    shardwright.card(out, license="Our Terms 2")
    assert (card_of(out).data.license, card_of(out).data.license_name) == ("other", "our-terms-2")
    assert cli("card", out, "--license", "mit\nviewer: false").status == 2


def test_users_text_stays_text(tmp_path, out):
    labels = ["a|b", "<script>x</script>", "[x](http://e.test)", "*b* `c`", "no", "x\n---\ny: 1"]
    for number in range(len(labels)):
        put(tmp_path / f"{number}.jpg", encoded(photo(number)))
    rows = [(f"{n}.jpg", label, "a: #b'```") for n, label in enumerate(labels)]
    source = write_csv(tmp_path / "m.csv", [("path", "label", "split"), *rows])
    shardwright.convert(source, out, format="parquet")
    description = "---\nlicense: mit\n---\n# <b>x</b>\n<!-- shardwright: end figures -->"
    citation = put(tmp_path / "c.txt", "```\n<!-- shardwright: begin figures -->\n<img src=x>")
    shardwright.card(out, description=description, citation=citation)
    shardwright.convert(source, out, format="parquet")
    card = card_of(out)
    assert card.data.license is None and not re.search(
        "<(script|b|a|hr|img src=x)", MARKDOWN.render(card.text)
    )
    assert {label.replace("\n", "\\n") for label in labels} <= {
        row[0] for row in table_rows(card.text)
    }
    assert croissant_of(out).metadata.description == description
    assert load_dataset(out, cache=tmp_path / "cache").num_rows == {"a___b____": 6}


TEXTS = st.text("ab1 \\`*_[]()<>|~&$#+=:.!-;", min_size=1, max_size=12)


@settings(max_examples=500)
@given(TEXTS.filter(str.strip))
def test_markdown_shows_any_text_as_it_is(text):
    _, line, _ = MARKDOWN.parse(as_text(text))
    assert [(child.type, child.content) for child in line.children] == [("text", text.strip())]
    (block,) = MARKDOWN.parse(as_code(text))
    assert block.content.strip() == text.strip()


@pytest.mark.parametrize(
    "header", ["{b: 1, a: 2}\n", "a:\n- 2\n# note\nb: 1\n", '"a": |\n  x\nb: 1\n']
)
def test_one_key_changes_however_the_header_is_written(header):
    changed = Readme(header).with_keys({"a": "no", "c": [3]})
    assert changed.keys() == {"a": "no", "b": 1, "c": [3]}
    assert ("# note" in changed.header) == ("# note" in header)


def test_which_names_are_licences():
    ours = "LICENSE license.txt Licence.md COPYING LICENSE-CC-BY-4.0 LICENSE_DATA.txt CITATION.cff"
    others = (
        "license_001.txt LICENSE_0001.txt license_plates.txt LICENSE-1.JPG license.jpg licenses"
    )
    assert all(map(licences.is_licence, ours.split()))
    assert not any(map(licences.is_licence, others.split()))


def test_licences_go_wherever_the_images_go(tmp_path, out, cli):
    for name, seed in (("one", 0), ("two", 10)):
        with zipfile.ZipFile(tmp_path / f"{name}.zip", "w") as archive:
            for number in range(4):
                archive.writestr(
                    f"pets/{'ab'[number % 2]}/{name}{number}.jpg", encoded(photo(seed + number))
                )
            archive.writestr("pets/LICENSE.txt", f"The terms of {name}.")
            archive.writestr("CITATION.cff", "title: Pets")
    result = cli("convert", tmp_path / "one.zip", out, "--quiet")
    assert "carried along: CITATION.cff, LICENSE.txt" in result.out and "Skipped" not in result.err
    for _ in range(2):
        shardwright.convert(tmp_path / "two.zip", out, append=True)
    shardwright.convert(out, other := tmp_path / "other", format="parquet")
    for folder in (out, other):
        texts = {content for name, content in files(folder).items() if name.startswith("LICENSE")}
        assert texts == {b"The terms of one.", b"The terms of two."}
        assert shardwright.validate(folder).ok and meta(folder)["files"] == [
            "CITATION.cff",
            "LICENSE-2.txt",
            "LICENSE.txt",
            "records.index",
        ]
    shardwright.card(other)
    assert "```yaml\ntitle: Pets" in card_of(other).text
    assert croissant_of(other).metadata.cite_as == "title: Pets"


def test_a_licence_of_the_owner_or_of_code_is_not_the_sources(pets, out, tmp_path):
    put(pets.parent / "LICENSE", "Theirs.")
    put(out / "LICENSE", "Mine.")
    assert shardwright.convert(pets, out).warning_codes == ["licence_not_carried"]
    assert (out / "LICENSE").read_text() == "Mine."
    put(pets.parent / "pyproject.toml", "")
    assert shardwright.convert(pets, tmp_path / "other").licences == []


def test_a_carried_licence_follows_its_source_until_the_owner_changes_it(pets, out):
    for text in ("First.", "Second."):
        put(pets.parent / "LICENSE", text), put(pets.parent / "CITATION.cff", f"title: {text}")
        assert not shardwright.convert(pets, out).warnings
        assert (out / "LICENSE").read_text() == text
        if text == "First.":
            shardwright.card(out, license="mit")
    assert "title: Second." in card_of(out).text and "First" not in card_of(out).text
    assert croissant_of(out).metadata.cite_as == "title: Second."
    put(out / "LICENSE", "Second, and mine.")
    assert shardwright.convert(pets, out).warning_codes == ["licence_not_carried"]
    (pets.parent / "LICENSE").unlink(), (pets.parent / "CITATION.cff").unlink()
    assert shardwright.convert(pets, out).warning_codes == ["licence_removed"]
    assert (out / "LICENSE").read_text() == "Second, and mine." and shardwright.validate(out).ok
    put(out / "README.md", (out / "README.md").read_text().replace("license: mit\n", ""))
    shardwright.card(out)
    assert not croissant_of(out).metadata.license


def test_the_terms_on_a_card_go_with_its_images(pets, tmp_path, out):
    shardwright.convert(pets, theirs := tmp_path / "theirs", range="0:6")
    shardwright.card(theirs, license="cc-by-nc-4.0", citation=put(tmp_path / "c.bib", "@misc{x}"))
    shardwright.convert(pets, out, range="6:12")
    shardwright.card(out, license="mit")
    assert "licences_differ" in shardwright.convert(theirs, out, append=True).warning_codes
    shardwright.extract(theirs, tmp_path / "files")
    for folder in (out, tmp_path / "files"):
        text = (folder / "LICENSE-stated.txt").read_text()
        assert "Licence: cc-by-nc-4.0" in text and "@misc{x}" in text
    assert "[LICENSE-stated.txt]" in card_of(out).text


def test_the_classes_of_masks_are_named(tmp_path, out):
    put(tmp_path / "in/images/a.jpg", encoded(photo(0)))
    put(tmp_path / "in/masks/a.png", encoded(Image.new("L", (64, 48), 1), "PNG"))
    shardwright.convert(tmp_path / "in", out, labels=["sky", "road"])
    shardwright.card(out)
    assert ["road", "1"] in table_rows(card_of(out).text)


def test_a_card_in_a_bucket_follows_a_job_on_dataflow(pets, bucket, replayed, tmp_path):
    put(pets.parent / "LICENSE", "Theirs.")
    source, output = bucket.upload(pets.parent, "pets") + "/pets.csv", f"{bucket.url}/out"
    shardwright.convert(source, output, limit=6)
    shardwright.card(output, license="mit")
    shardwright.convert(source, output, overwrite=True, beam_args=replayed)
    shardwright.convert(pets, here := tmp_path / "out")
    shardwright.card(here, license="mit")
    assert bucket.files("out") == files(here)
