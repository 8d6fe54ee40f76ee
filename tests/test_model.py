"""An audit with the real model. Fetching it by name is the only request that leaves loopback."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas
import platformdirs
import pytest
from helpers import encoded, photo, put
from PIL import Image
from sklearn.metrics import average_precision_score, f1_score

import shardwright
from shardwright.auditing.by_model import network, outliers, vectors, wrong_labels
from shardwright.auditing.by_model.neighbours import Neighbours


@pytest.fixture(scope="module")
def first_audit(tmp_path_factory):
    """Runs the command as on a new machine, and gives what it printed and the model's folder."""
    home = tmp_path_factory.mktemp("home")
    for number in range(4):
        put(home / f"in/{'ab'[number % 2]}/{number}.jpg", encoded(photo(number)))
    variables = {"HF_HUB_CACHE": str(home / "hub"), "XDG_CACHE_HOME": str(home / "cache")}
    command = [sys.executable, "-m", "shardwright", "audit", home / "in", "--model", "--json"]
    runs = [
        subprocess.run(command, env=os.environ | variables | own, capture_output=True, text=True)
        for own in ({"HF_HUB_OFFLINE": "0"}, {"HF_HUB_OFFLINE": "1"})
    ]
    assert [run.returncode for run in runs] == [0, 0], runs[0].stderr + runs[1].stderr
    return runs, next(home.glob("hub/models--*/snapshots/*"))


@pytest.fixture(scope="module")
def model(first_audit, tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(platformdirs, "user_cache_path", lambda _: cache)
        yield first_audit[1]


def of_kind(audit, kind):
    return [one for one in audit.findings if one.kind == kind]


def test_the_download_is_announced_and_a_second_audit_needs_neither_it_nor_the_model(first_audit):
    (first, second), folder = first_audit
    assert "facebook/dinov2-small: 88 MB" in first.stderr and "Download" not in second.stderr
    assert [json.loads(run.stdout)["embedded"] for run in (first, second)] == [4, 0]
    assert {path.suffix for path in folder.iterdir()} == {".json", ".safetensors"}


@pytest.fixture(scope="module")
def real(data, model, tmp_path_factory):
    """The flowers and half of the garments, each with its embeddings and its labels' numbers."""
    found = {}
    for name, source in (("flowers", data / "photos"), ("clothing", data / "clothing/test")):
        path = tmp_path_factory.mktemp(name) / "e.parquet"
        audit = shardwright.audit(source, model=model, save_embeddings=path)
        assert len(of_kind(audit, "wrong_label")) < 0.03 * audit.images
        assert shardwright.audit(source, embeddings=path).counts == audit.counts
        table = pandas.read_parquet(path).sort_values("id")
        labels = pandas.factorize(table["id"].str.split("/").str[0])[0]
        found[name] = vectors.stored(np.stack(table["embedding"])), labels
    return found


@pytest.mark.parametrize("name", ["flowers", "clothing"])
def test_planted_mistakes_are_found_better_than_by_cleanlab(real, name):
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    (embeddings, truth), ours, theirs = real[name], [], []
    for chance in map(np.random.default_rng, range(10)):
        labels, classes = truth.copy(), truth.max() + 1
        changed = chance.choice(len(truth), len(truth) // 10, replace=False)
        labels[changed] = (labels[changed] + chance.integers(1, classes, len(changed))) % classes
        doubts = wrong_labels.by_embeddings(embeddings, labels, Neighbours.of(embeddings))
        is_wrong = labels != truth
        chances = cross_val_predict(
            LogisticRegression(C=3), embeddings.astype(float), labels, method="predict_proba"
        )
        issues = find_label_issues(labels, chances, n_jobs=1)
        for results, flagged, scores in (
            (ours, doubts.is_flagged, doubts.chance),
            (theirs, issues, -get_label_quality_scores(labels, chances)),
        ):  # fmt: skip
            results.append([f1_score(is_wrong, flagged), average_precision_score(is_wrong, scores)])
        found = doubts.is_flagged & is_wrong
        assert (doubts.suggested[found] == truth[found]).mean() > 0.8
    assert (np.mean(ours, axis=0) > np.mean(theirs, axis=0)).all(), (ours, theirs)


@pytest.mark.parametrize(("host", "guest"), [("flowers", "clothing"), ("clothing", "flowers")])
@pytest.mark.parametrize("planted", [[0] * 10, [0, 1, 2, 3, 4] * 2, None])
def test_planted_images_of_one_other_kind_are_among_the_worst(real, host, guest, planted):
    (embeddings, labels), (others, their_labels) = real[host], real[guest]
    embeddings = np.vstack([others[their_labels == 2][:10], embeddings])
    labels = np.r_[planted, labels] if planted else np.full(len(embeddings), -1)
    assert sum(row < 10 for row in [*outliers.find(embeddings, labels)][:20]) >= 8


def test_only_new_pictures_meet_the_model(data, model, real, tmp_path, out):
    shutil.copytree(data / "photos/roses", tmp_path / "in/renamed")
    put(tmp_path / "in/new/a.jpg", encoded(photo(77)))
    shardwright.convert(tmp_path / "in", out, format="parquet")
    assert shardwright.audit(tmp_path / "in", model=model).embedded == 1
    assert shardwright.audit(out, model=model).embedded == 0


def test_shots_of_one_scene_add_to_the_hash(data, model, real, tmp_path):
    import videos

    for name in ("book", "walk", "eat"):
        for number, (pixels, _) in enumerate(videos.by_opencv(data / f"videos/{name}.mkv")[:12:6]):
            # The second shot is framed otherwise, by more than the hash allows.
            shot = Image.fromarray(pixels[:, 90 * number :][:, :550])
            put(tmp_path / f"in/{('train', 'val')[number]}/people/{name}.jpg", encoded(shot))
    for at, path in enumerate(sorted(data.glob("photos/*/*.jpg"))):
        put(
            tmp_path / f"in/{('train', 'val')[at % 2]}/{path.parent.name}/{path.name}",
            path.read_bytes(),
        )
    assert "leak" not in shardwright.audit(tmp_path / "in").counts
    groups = [
        one.ids for one in of_kind(shardwright.audit(tmp_path / "in", model=model), "similar")
    ]
    assert len(groups) >= 2 and all("people" in name for group in groups for name in group)


def test_the_model_withdraws_false_copies_and_keeps_turned_ones(data, model, real, tmp_path):
    garments = sorted(data.glob("clothing/test/*/*.jpg"))
    for path in garments:
        put(tmp_path / f"in/{path.name}", path.read_bytes())
    for path in garments[::60]:
        put(tmp_path / f"in/turned-{path.name}", encoded(Image.open(path).rotate(90, expand=True)))

    def count(**options):
        groups = of_kind(shardwright.audit(tmp_path / "in", **options), "duplicate")
        are_copies = [len({name[-40:] for name in one.ids}) == 1 for one in groups]
        return are_copies.count(True), are_copies.count(False)

    (copies, false), (copies_by_model, false_by_model) = count(), count(model=model)
    assert copies == copies_by_model == 7 and false_by_model < false


def test_boxes_are_judged_by_their_crops(data, model, tmp_path, out):
    photos, boxes = [sorted(data.glob(f"photos/{n}/*.jpg")) for n in ("daisy", "sunflowers")], []
    for number in range(15):
        sheet = Image.new("RGB", (400, 200))
        for side, name in enumerate(("daisy", "sunflower")):
            sheet.paste(Image.open(photos[side][number]).resize((200, 200)), (200 * side, 0))
            label = "daisy" if number == 3 else name
            boxes.append((f"{number}.jpg", label, 200 * side, 0, 200 * side + 200, 200))
        put(tmp_path / f"{number}.jpg", encoded(sheet))
    table = pandas.DataFrame(boxes, columns=["path", "label", "xmin", "ymin", "xmax", "ymax"])
    table.to_csv(tmp_path / "boxes.csv", index=False)
    shardwright.convert(tmp_path / "boxes.csv", out, "detection")
    for target, options in ((out, {}), (tmp_path / "boxes.csv", {}), (out, {"limit": 99})):
        audit = shardwright.audit(target, model=model, report=tmp_path / "a.html", **options)
        worst = of_kind(audit, "wrong_label")[0]
        assert (worst.ids, worst.labels, worst.suggested) == (["3.jpg"], ["daisy"], "sunflower")
        assert worst.members[0].box.corners == (0.5, 0, 1, 1)


@pytest.mark.parametrize("kind", ["ResNet", "ViT", "Swin", "CLIP"])
def test_other_vision_models_load_from_a_folder(model, tmp_path, kind):
    import transformers

    small = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    settings = {
        "ResNet": {"hidden_sizes": [32], "depths": [1]},
        "ViT": small,
        "Swin": {"embed_dim": 32, "depths": [1], "num_heads": [2]},
        "CLIP": {"vision_config": small, "text_config": small},
    }
    config = getattr(transformers, f"{kind}Config")(**settings[kind])
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    shutil.copy(model / "preprocessor_config.json", tmp_path)
    found = network.find(str(tmp_path))
    pictures = np.stack([photo(number, (found.side,) * 2) for number in (0, 1, 0)])
    first, other, again = network.embed(found, pictures)
    assert first.shape == (32,) and np.allclose(first, again, atol=1e-4) != np.allclose(
        first, other
    )


def test_no_code_of_a_model_is_run(model, pets, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    put(folder / "own.py", f"open({str(tmp_path / 'ran')!r}, 'w')")
    names = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    put(folder / "config.json", json.dumps({"model_type": "own", "auto_map": names}))
    with pytest.raises(shardwright.UsageError, match="no code that comes with a model"):
        shardwright.audit(pets, model=folder)
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(shardwright.UsageError, match="safetensors"):
        shardwright.audit(pets, model=folder)
    assert not (tmp_path / "ran").exists()


def test_embeddings_never_replace_another_file(model, pets):
    with pytest.raises(shardwright.UsageError, match="left alone"):
        shardwright.audit(pets, model=model, save_embeddings=pets)
