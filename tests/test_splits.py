import collections

import numpy as np
import pytest
from helpers import encoded, photo, put, write_csv
from sklearn.model_selection import StratifiedGroupKFold

import shardwright
from shardwright.planning import splits


def split_rows(folder, count, **options):
    put(folder / "a.jpg", encoded(photo(0, (8, 8))))
    rows = [(n, "a.jpg", "xyz"[(n % 10 > 5) + (n % 10 > 8)], n // 7) for n in range(count)]
    shardwright.convert(
        write_csv(folder / "m.csv", [("id", "path", "label", "patient"), *rows]),
        folder / "out",
        overwrite=True,
        duplicates="keep",  # All rows have one picture.
        **options,
    )
    dataset = shardwright.open(folder / "out")
    return {
        int(r["id"]): (split, int(r["label"]))
        for split in dataset.splits
        for r in dataset.records(split)
    }


@pytest.mark.parametrize("options", [{}, {"group": "patient"}])
def test_adding_rows_moves_none(tmp_path, options):
    before = split_rows(tmp_path, 700, split="train=0.8,val=0.2", **options)
    after = split_rows(tmp_path, 1000, split="train=80,val=20", **options)
    assert before.items() <= after.items()
    assert 700 < sum(split == "train" for split, _ in after.values()) < 900
    assert split_rows(tmp_path, 1000, split="train=0.8,val=0.2", seed=1, **options) != after


def test_stratified_rows_are_exact(tmp_path):
    counts = collections.Counter(
        split_rows(tmp_path, 200, split={"train": 0.75, "val": 0.25}, stratify=True).values()
    )
    assert [counts["train", n] for n in range(3)] == [90, 45, 15]
    assert [counts["val", n] for n in range(3)] == [30, 15, 5]


@pytest.mark.parametrize("stratify", [False, True])
def test_no_group_spans_two_folds(tmp_path, stratify):
    found = split_rows(tmp_path, 420, folds=3, group="patient", stratify=stratify)
    assert {split for split, _ in found.values()} == {"fold0", "fold1", "fold2"}
    assert len({(n // 7, split) for n, (split, _) in found.items()}) == 60


@pytest.mark.parametrize("group_size", [1, 2])
def test_rare_labels_do_not_starve_the_small_split(group_size):
    rows = np.arange(4000)
    assigned = splits.stratified(rows // group_size, rows // 2, [0.8, 0.2])
    assert 0.18 < assigned.mean() < 0.22


def imbalance(folds, labels):
    """scikit-learn's own measure: the spread of each label's shares over the folds."""
    table = np.zeros((5, labels.max() + 1))
    np.add.at(table, (folds, labels), 1)
    table = table[:, table.any(axis=0)]
    return (table / table.sum(axis=0)).std(axis=0).mean()


@pytest.mark.filterwarnings("ignore:The least populated")
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("rows", "groups", "classes", "pure"),
    [(300, 30, 3, 0), (2000, 200, 8, 0), (2000, 150, 5, 1), (6000, 2500, 20, 0)],
)
def test_balance_is_as_good_as_scikit_learns(seed, rows, groups, classes, pure):
    chance = np.random.default_rng(seed)
    group = chance.choice(groups, rows, p=chance.dirichlet(np.ones(groups)))
    labels = chance.choice(classes, rows, p=chance.dirichlet(np.ones(classes) * 2))
    labels = labels[group] if pure else labels
    theirs = np.empty(rows, int)
    for fold, (_, held) in enumerate(StratifiedGroupKFold(5).split(labels, labels, group)):
        theirs[held] = fold
    ours = splits.stratified(group, labels, [0.2] * 5)
    assert len(set(zip(group, ours, strict=True))) == len(set(group))
    assert imbalance(ours, labels) <= imbalance(theirs, labels) + 1e-9


def test_the_order_of_the_shares_changes_nothing(tmp_path):
    one = split_rows(tmp_path, 60, split="train=0.7,val=0.3")
    assert one == split_rows(tmp_path, 60, split="val=0.3,train=0.7")
