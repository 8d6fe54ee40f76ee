"""Wrong labels beside cleanlab, what a review gains, and the memory for a million embeddings."""

import functools
import json
import sys

import numpy as np
import pandas
import threadpoolctl
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from harness import PEERS, SHARDWRIGHT, measure, print_table
from huggingface_hub.constants import HF_HUB_CACHE
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score
from sklearn.model_selection import cross_val_predict

import shardwright
from shardwright.auditing.by_model import vectors, wrong_labels
from shardwright.auditing.by_model.neighbours import Neighbours

_SETS = {"flowers": "photos", "clothing": "clothing"}  # Class folders beside the camera photos.
_SEEDS = range(100, 120)  # The method was chosen with other seeds.


def _truth(bench, name):
    paths = sorted((bench.photos.resolve().parent / _SETS[name]).rglob("*.jpg"))
    rows = [(f"image {at}", str(path), path.parent.name) for at, path in enumerate(paths)]
    return pandas.DataFrame(rows, columns=["id", "path", "label"])


def _with_mistakes(labels, seed):
    numbers, names = pandas.factorize(labels)
    chance = np.random.default_rng(seed)
    changed = chance.choice(len(numbers), len(numbers) // 10, replace=False)
    numbers[changed] = (numbers[changed] + chance.integers(1, len(names), len(changed))) % len(
        names
    )
    return np.asarray(names)[numbers]


def _with_confusions(embeddings, labels, seed):
    """Gives a tenth of the images the label of the class that is most like their own."""
    means = vectors.unit(
        np.array([embeddings[labels == n].mean(axis=0) for n in np.unique(labels)])
    )
    likest = (means @ means.T - 9 * np.eye(len(means))).argmax(axis=1)
    return np.where(_with_mistakes(labels, seed) == labels, labels, likest[labels])


def _embeddings(bench, name):
    def make(folder):
        _truth(bench, name).to_csv(table := folder / "truth.csv", index=False)
        shardwright.audit(table, id="id", model=True, save_embeddings=folder / "all.parquet")

    path = bench.once(f"embeddings-{name}", make) / "all.parquet"
    by_id = pandas.read_parquet(path).set_index("id")["embedding"]
    return path, np.stack(by_id[_truth(bench, name)["id"]])


def _ours(embeddings, labels):
    stored = vectors.stored(embeddings)
    doubts = wrong_labels.by_embeddings(stored, labels, Neighbours.of(stored))
    return doubts.is_flagged, doubts.chance


def _cleanlab(strength, embeddings, labels):
    classifier = LogisticRegression(C=strength, max_iter=1000)
    chances = cross_val_predict(classifier, embeddings, labels, method="predict_proba")
    return find_label_issues(labels, chances, n_jobs=1), -get_label_quality_scores(labels, chances)


def _quality(bench, name):
    embeddings, truth = (
        _embeddings(bench, name)[1],
        pandas.factorize(_truth(bench, name)["label"])[0],
    )
    methods = {f"cleanlab, C={c}": functools.partial(_cleanlab, c) for c in (1, 3, 10)}
    for title, method in ({"ours": _ours} | methods).items():
        figures = []
        for spoil in (_with_mistakes, functools.partial(_with_confusions, embeddings)):
            results = []
            for labels in (spoil(truth, seed) for seed in _SEEDS):
                (flagged, scores), is_wrong = method(embeddings, labels), labels != truth
                precision = average_precision_score(is_wrong, scores)
                results.append([f1_score(is_wrong, flagged), precision])
            figures.append("{:.3f}, {:.3f}".format(*np.mean(results, axis=0)))
        yield [name, title, *figures, f"{method(embeddings, truth)[0].mean():.1%}"]


def _gain(bench, name, seed):
    """Half of a set is trained on. The review gives each flagged image its true label."""
    (path, embeddings), truth = _embeddings(bench, name), _truth(bench, name)
    folder, train, test = bench.fresh("gain"), truth[::2], truth[1::2]
    train.assign(label=_with_mistakes(train["label"], seed)).to_csv(folder / "m.csv", index=False)

    def accuracy(**options):
        shardwright.convert(folder / "m.csv", folder / "out", id="id", **options)
        labels = shardwright.open(folder / "out").to_pandas().set_index("id")["label_name"]
        classifier = LogisticRegression(C=100, max_iter=1000)
        classifier.fit(embeddings[train.index], labels[train["id"]])
        return classifier.score(embeddings[test.index], test["label"])

    before, found = accuracy(), shardwright.audit(folder / "out", embeddings=path).findings
    flagged = train[train["id"].isin([one.ids[0] for one in found if one.kind == "wrong_label"])]
    flagged[["id", "label"]].to_csv(folder / "review.csv", index=False)
    return len(train), len(flagged), 100 * before, 100 * accuracy(review=folder / "review.csv")


@threadpoolctl.threadpool_limits.wrap(1, "blas")  # Threads slow these small fits many times over.
def quality(bench):
    rows = [row for name in _SETS for row in _quality(bench, name)]
    print_table(
        ["set", "method", "random: F1, AP", "confusions: F1, AP", "flagged if unchanged"], rows
    )
    gains = {name: np.mean([_gain(bench, name, s) for s in _SEEDS[:5]], axis=0) for name in _SETS}
    rows = [[name, *(f"{value:.1f}" for value in values)] for name, values in gains.items()]
    print_table(["set", "images", "reviewed", "accuracy before, %", "after"], rows)


def speed(bench):
    """Each run starts with the model on the disk, and with no embedding in the cache."""
    truth, table = _truth(bench, "clothing"), bench.fresh("labels") / "m.csv"
    given = truth.assign(label=_with_mistakes(truth["label"], _SEEDS[0]))
    given.to_csv(table, index=False)
    _embeddings(bench, "clothing")

    def ours():
        caches = {"XDG_CACHE_HOME": str(bench.fresh("cache")), "HF_HUB_CACHE": HF_HUB_CACHE}
        return measure(*SHARDWRIGHT, "audit", table, "--id", "id", "--model", "--json", **caches)

    script = functools.partial(measure, sys.executable, PEERS / "cleanlab_script.py", table)
    results, rows = bench.interleaved({"ours": ours, "the script": script}), []
    for name, result in results.items():
        ids = json.loads(result.output)
        if name == "ours":
            ids = [one["ids"][0] for one in ids["findings"] if one["kind"] == "wrong_label"]
        f1 = f1_score(given["label"] != truth["label"], truth["id"].isin(ids))
        ratio = result.seconds / results["ours"].seconds
        rows.append(
            [name, f"{result.seconds:.0f}", f"{ratio:.2f}", f"{f1:.2f}", f"{result.megabytes:.0f}"]
        )
    print_table(["contender", "seconds", "over ours", "F1", "peak MB"], rows)


def scale(_bench):
    rows = []
    for count in (100_000, 1_000_000):
        result = measure(sys.executable, PEERS / "judge_alone.py", count, 5000)
        sizes = (count, result.seconds, result.megabytes, *map(int, result.output.split()))
        rows.append([f"{value:,.0f}" for value in sizes])
    print_table(
        ["embeddings", "seconds", "peak MB", "mistakes found", "flagged", "other findings"], rows
    )
