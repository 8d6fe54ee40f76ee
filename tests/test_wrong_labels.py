"""An audit by embeddings and predictions of the user's own, which needs no model."""

import csv
import json

import numpy as np
import pandas
import pytest
from helpers import encoded, put
from PIL import Image

import shardwright
from shardwright.auditing.by_model import outliers, scenes, vectors, wrong_labels
from shardwright.auditing.by_model.neighbours import Neighbours

NAMES = ["cat", "dog", "=bird"]
WRONG, STRAYS, SCENE = (
    {"cat/0.jpg": "dog", "dog/4.jpg": "=bird"},
    ["cat/3.jpg", "dog/7.jpg"],
    (9, 12),
)


def clustered(labels, seed=0, width=64, spread=0.5):
    chance = np.random.default_rng(seed)
    means = chance.standard_normal((max(labels) + 1, width))
    return means[labels] + spread * chance.standard_normal((len(labels), width))


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """A dataset of 90 images, and embeddings in which a few things are wrong with it."""
    folder, ids = tmp_path_factory.mktemp("world"), [f"{NAMES[n % 3]}/{n}.jpg" for n in range(90)]
    rows, grain = [], np.random.default_rng(0).integers(0, 256, (90, 32, 32, 3), np.uint8)
    for number, name in enumerate(ids):
        put(folder / name, encoded(Image.fromarray(grain[number])))
        split = "val" if number % 4 == 0 else "train"
        rows.append({"path": name, "label": NAMES[number % 3], "split": split})
    shardwright.convert(rows, folder / "out", image_root=folder, shards=2)
    truth = [NAMES.index(WRONG.get(name, name.partition("/")[0])) for name in ids]
    embeddings = clustered(truth)
    embeddings[[ids.index(name) for name in STRAYS]] = clustered([0, 0], seed=5)
    embeddings[SCENE[0]] = embeddings[SCENE[1]] + 0.02
    return folder / "out", pandas.DataFrame({"id": ids, "embedding": list(embeddings)}), truth


def of_kind(audit, kind):
    return [one for one in audit.findings if one.kind == kind]


@pytest.mark.parametrize("form", ["parquet", "json", "numpy"])
def test_own_embeddings(world, tmp_path, cli, form):
    dataset, table, _ = world
    path = tmp_path / f"e.{'parquet' if form == 'parquet' else 'csv'}"
    if form == "json":
        table = table.assign(embedding=[json.dumps(one.tolist()) for one in table["embedding"]])
    (table[::-1].to_parquet if form == "parquet" else table.to_csv)(path)
    result = cli("audit", dataset, "--embeddings", path, "--json", "--csv", tmp_path / "a.csv")
    found = json.loads(result.out)["findings"]
    by_kind = {kind: [f for f in found if f["kind"] == kind] for kind in ("wrong_label", "outlier")}
    wrong = {one["ids"][0]: one["suggested"] for one in by_kind["wrong_label"]}
    assert {name: wrong[name] for name in wrong.keys() - {*STRAYS}} == WRONG
    assert sorted(one["ids"][0] for one in by_kind["outlier"]) == STRAYS
    assert [f["ids"] for f in found if f["kind"] == "similar"] == [["cat/9.jpg", "cat/12.jpg"]]
    for own in by_kind.values():
        assert [one["score"] for one in own] == sorted((f["score"] for f in own), reverse=True)
    lines = [*csv.DictReader((tmp_path / "a.csv").open())]
    assert {line["keep"] for line in lines if line["kind"] in (*by_kind, "similar")} == {"yes"}


def test_own_predictions(world, tmp_path):
    dataset, table, truth = world
    chances = np.random.default_rng(0).dirichlet([1] * 3, 90) * 0.2 + 0.8 * np.eye(3)[truth]
    predictions = pandas.DataFrame(chances, table["id"], ["Cat", "dog", "=bird"])
    predictions.to_parquet(tmp_path / "p.parquet")
    predictions[:-1].to_csv(tmp_path / "p.csv", sep=";", decimal=",")
    for name in ("p.parquet", "p.csv"):
        audit = shardwright.audit(dataset, predictions=tmp_path / name)
        assert {one.ids[0]: one.suggested for one in of_kind(audit, "wrong_label")} == WRONG
    assert "1 image(s) have no row" in audit.warnings[0] and "89.jpg" in audit.warnings[0]
    (predictions * 9).to_csv(tmp_path / "p.csv")
    with pytest.raises(shardwright.UsageError, match="softmax"):
        shardwright.audit(dataset, predictions=tmp_path / "p.csv")


@pytest.mark.parametrize(
    ("option", "text", "said"),
    [
        ("embeddings", "id,vector\ncat/0.jpg,1\n", "needs a column embedding"),
        ("embeddings", "id,embedding\nother.jpg,1 2\n", "No id in.*'other.jpg'"),
        ("embeddings", "id,embedding\ncat/0.jpg,1 2\ncat/3.jpg,1\n", "cat/3.jpg.*2 finite"),
        ("embeddings", "id,embedding\ncat/0.jpg,[1 ... 2]\n", "finite numbers"),
        ("embeddings", "PAR1 and no more", "cannot be read as Parquet"),
        ("predictions", "id,a,b\ncat/0.jpg,1,0\n", "for each label.*cat"),
        ("save_embeddings", "", "needs --model"),
    ],
)
def test_a_wrong_table_is_named(world, tmp_path, option, text, said):
    with pytest.raises(shardwright.UsageError, match=said):
        shardwright.audit(world[0], **{option: put(tmp_path / "t.csv", text)})


def test_a_split_tells_images_of_one_id_apart(world, tmp_path):
    dataset, table, _ = world
    rows = pandas.DataFrame({"path": table["id"], "label": [n % 3 for n in range(90)]})
    rows = rows.assign(id=[n % 44 for n in range(90)], split=["train"] * 44 + ["test"] * 46)[:88]
    shardwright.convert(rows, tmp_path / "out", image_root=dataset.parent, id="id")
    chances = pandas.DataFrame(np.eye(3)[rows["label"]], columns=["0", "1", "2"])
    held_out = pandas.concat([rows[["id", "split"]], chances], axis=1)[44:]
    held_out.to_csv(path := tmp_path / "p.csv", index=False)
    assert "wrong_label" not in shardwright.audit(tmp_path / "out", predictions=path).counts
    held_out.drop(columns="split").to_csv(path, index=False)
    with pytest.raises(shardwright.UsageError, match="Add a column split"):
        shardwright.audit(tmp_path / "out", predictions=path)


def test_under_the_hostile_replay(world, bucket, dataflow, tmp_path):
    dataset, table, _ = world
    table.to_parquet(path := tmp_path / "e.parquet")
    bucket.put("e.parquet", path.read_bytes())
    dataflow.seed = 2
    options = {"embeddings": f"{bucket.url}/e.parquet", "beam_args": dataflow.flags}
    there = shardwright.audit(bucket.upload(dataset, "out"), **options)
    here = shardwright.audit(dataset, embeddings=path)
    told = [
        [(one.kind, one.ids, one.suggested) for one in audit.findings] for audit in (here, there)
    ]
    assert told[0] == told[1] != []


@pytest.mark.parametrize("seed", range(5))
def test_rare_classes_and_uniform_sets_do_not_flood(seed):
    labels = np.repeat(np.arange(6), [200, 200, 200, 6, 3, 1])
    varied = clustered(labels, seed, spread=1)
    for embeddings in map(vectors.stored, (varied, 30 + varied)):
        near = Neighbours.of(embeddings, np.arange(len(labels)) % 2)
        assert not wrong_labels.by_embeddings(embeddings, labels, near).is_flagged.any()
        assert len(outliers.find(embeddings, labels)) < 0.02 * len(labels)
        assert not [row for row in outliers.find(embeddings, labels) if labels[row] > 2]
        assert not len(scenes.shared_across_splits(embeddings, near))


@pytest.mark.parametrize("classes", [2, 12, 500])
def test_mistakes_are_found_among_any_number_of_classes(classes):
    truth = np.arange(6000) % classes
    is_wrong = np.random.default_rng(1).random(6000) < 0.1
    labels, embeddings = (truth + is_wrong) % classes, vectors.stored(clustered(truth, spread=1))
    doubts = wrong_labels.by_embeddings(embeddings, labels, Neighbours.of(embeddings))
    assert doubts.is_flagged[is_wrong].mean() > 0.9 and doubts.is_flagged[~is_wrong].mean() < 0.01


def test_labels_that_the_pictures_do_not_show_are_not_flagged():
    labels = np.arange(600) % 4
    embeddings = vectors.stored(np.random.default_rng(0).standard_normal((600, 64)))
    doubts = wrong_labels.by_embeddings(embeddings, labels, Neighbours.of(embeddings))
    assert doubts.is_flagged.mean() < 0.03


def test_cells_find_the_scenes_that_comparing_all_pairs_would():
    embeddings = clustered(np.arange(8000) % 3)  # Each class is too large for one cell.
    embeddings[:200] = embeddings[200:400] + 0.1 * clustered([0] * 200, 1, spread=1)
    embeddings = vectors.stored(embeddings)
    near = Neighbours.of(embeddings, np.arange(8000) < 200)
    found = [row for row in scenes.shared_across_splits(embeddings, near) if row < 200]
    assert len(found) >= 190 and all(near.across[row] == row + 200 for row in found)
