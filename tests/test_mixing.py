"""Mixes, balanced classes, and one order that any number of ranks can go on with."""

import collections
import itertools
import json
import pickle

import numpy as np
import pytest
from helpers import encoded, photo, put, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import DataLoader
from torch.utils.data._utils import fetch
from torchdata.stateful_dataloader import StatefulDataLoader

import shardwright
from shardwright.readers import drawing, shard_records, shuffling

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader", "ignore:.*set_vital")


def make(folder, labels, **options):
    """Sorted and unshuffled. Each id starts with the folder's name, and holds the label."""
    rows = [
        {"image": photo(number, (8, 8)), "label": label, "id": f"{folder.name}/{label}/{number}"}
        for number, label in enumerate(labels)
    ]
    shardwright.convert(rows, folder, no_shuffle=True, duplicates="keep", **options)
    return shardwright.open(folder)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return make(
        tmp_path_factory.mktemp("d") / "large",
        ["cat"] * 150 + ["dog"] * 40 + ["emu"] * 10,
        shards=3,
    )


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return make(tmp_path_factory.mktemp("d") / "small", ["ant"] * 6 + ["emu"] * 7, format="parquet")


@pytest.fixture(params=["freely", "in lanes"])
def either_shuffle(request, monkeypatch):
    if request.param == "in lanes":  # As if the datasets were large.
        monkeypatch.setattr(shuffling, "_BYTES_SHUFFLED_FREELY", 0)
        monkeypatch.setattr(shard_records, "BLOCK_BYTES", 2500)


def ids(samples):
    return [one["id"].decode() for one in samples]


def in_batches(batches):
    return [[name.decode() for name in batch["id"]] for batch in batches]


def flat(lists):
    return [*itertools.chain.from_iterable(lists)]


def at_epoch(reader, epoch):
    reader.set_epoch(epoch)
    return reader


def spread(names):
    counts = collections.Counter(names).values()
    return max(counts) - min(counts)


def test_a_mix_draws_in_its_shares_with_labels_matched_by_name(large, small, either_shuffle):
    mixed = shardwright.mix([(large, 1), (small, 3)])
    assert (mixed.labels, mixed.splits) == (["cat", "dog", "emu", "ant"], {"train": 213})
    epochs = [list(mixed.records(epoch=epoch)) for epoch in range(4)]
    for samples in epochs:
        assert all(
            mixed.labels[one["label"]] == one["id"].decode().split("/")[1] for one in samples
        )
        own = [name for name in ids(samples) if name.startswith("small")]
        assert (len(samples), len(own), len({*own}), spread(own)) == (213, 160, 13, 1)
        assert 38 < sum(name.startswith("small") for name in ids(samples[:64])) < 58
    of_large = [name for samples in epochs for name in ids(samples) if name.startswith("large")]
    assert len({*of_large}) == 200 and spread(of_large) == 1 and len({*of_large[:159]}) == 159


@pytest.mark.parametrize("what", ["mix", "balance", "both"])
def test_all_readers_follow_one_plan(what, large, small):
    dataset = large if what == "balance" else shardwright.mix([(large, 0.5), (small, 0.5)])
    options = {"balance": what != "mix", "seed": 3}
    graph = dataset.tf(shuffle=True, **options)
    for epoch in range(2):
        expected = ids(dataset.records(epoch=epoch, **options))
        assert ids(at_epoch(dataset.torch(shuffle=True, **options), epoch)) == expected
        assert (
            ids(pickle.loads(pickle.dumps(at_epoch(dataset.source(**options), epoch)))) == expected
        )
        assert ids(graph.as_numpy_iterator()) == expected and len(graph) == len(expected)
    assert ids(dataset.records(**options | {"seed": 4})) != ids(dataset.records(**options))


def test_tf_resumes_a_mix_from_a_checkpoint(large, small, tf, tmp_path):
    def batches():
        return iter(shardwright.mix([(large, 1), (small, 1)]).tf(shuffle=True, repeat=3, batch=50))

    first = batches()
    for _ in range(6):
        next(first)
    path = tf.train.Checkpoint(batches=first).save(str(tmp_path / "saved"))
    tf.train.Checkpoint(batches=(second := batches())).restore(path)
    rest = [batch["id"].numpy().tolist() for batch in first]
    assert len(flat(rest)) == 3 * 213 - 300 and [b["id"].numpy().tolist() for b in second] == rest


def test_balance_draws_classes_evenly_throughout(large, either_shuffle):
    epochs = [ids(large.records(balance=True, epoch=epoch)) for epoch in range(3)]
    for names in epochs:
        assert sorted(collections.Counter(name.split("/")[1] for name in names).values()) == [
            66,
            67,
            67,
        ]
        assert spread(name for name in names if "emu" in name) == 1
        assert all(15 < sum(label in name for name in names[:100]) < 52 for label in ("cat", "emu"))
    assert len({*flat(epochs)}) == 200


def test_balance_by_the_rarest_of_several_labels_and_without_an_index(tmp_path, out):
    dataset = make(out, ["a"] * 18 + ["a;b"] * 2, multi_label=";")
    assert sum(";" in name for name in ids(dataset.records(balance=True))) == 10
    theirs = shardwright.open(next(out.glob("*.tfrecord")))
    assert sum(";" in name for name in ids(theirs.records(balance=True))) == 10
    with pytest.raises(shardwright.UsageError, match="needs labels"):
        make(tmp_path / "bare", ["a"] * 2, no_label=True).torch(balance=True)


@settings(max_examples=200)
@given(st.lists(st.integers(0, 3), min_size=1, max_size=30), st.integers(1, 70), st.randoms())
def test_samples_and_classes_take_turns_in_every_epoch_and_over_all(labels, quota, chance):
    classes = np.unique(labels, return_inverse=True)[1]
    turns, so_far = np.array(chance.sample(range(len(labels)), len(labels))), 0
    for epoch in range(5):
        counts = drawing.counts(turns, classes, quota, epoch)
        so_far = so_far + counts
        assert counts.sum() == quota
        for own in (counts, so_far):
            assert np.ptp(np.bincount(classes, own)) <= 1
            assert all(np.ptp(own[classes == number]) <= 1 for number in {*classes})


def test_boxes_masks_and_further_columns_are_matched_too(tmp_path):
    put(tmp_path / "a.jpg", encoded(photo(0)))
    put(tmp_path / "m.png", encoded(Image.new("L", (64, 48), 1), "PNG"))
    header = ("image", "label", "xmin", "ymin", "xmax", "ymax")
    for name, other in (("cat", "dog"), ("dog", "cat")):
        boxes = write_csv(tmp_path / f"{name}.csv", [header, ("a.jpg", name, 1, 2, 30, 20)])
        shardwright.convert(boxes, tmp_path / f"boxes-{name}")
        masks = write_csv(tmp_path / "m.csv", [("image", "mask", "size"), ("a.jpg", "m.png", name)])
        shardwright.convert(
            masks, tmp_path / f"masks-{name}", labels=["ground", name, other], keep="size:label"
        )
    mixed = shardwright.mix([(tmp_path / "boxes-cat", 1), (tmp_path / "boxes-dog", 1)])
    found = {
        (*one["image/object/class/text"], *one["image/object/class/label"])
        for one in mixed.records()
    }
    assert found == {(b"cat", 1), (b"dog", 2)} and mixed.preview().width
    mixed = shardwright.mix([(tmp_path / "masks-cat", 1), (tmp_path / "masks-dog", 1)])
    sizes, key = mixed.vocabularies["size"], "image/segmentation/class/encoded"
    assert {(sizes[one["size"]], mixed.labels[one[key].max()]) for one in mixed.records()} == {
        ("cat", "cat"),
        ("dog", "dog"),
    }


def test_what_cannot_be_mixed_is_refused(large, tmp_path):
    numbered = make(tmp_path / "numbered", [0, 1])
    for pairs, message in (
        ([(large, 1), (numbered, 1)], "cannot be matched"),
        ([(large, 1), (large, 0)], "above 0"),
        ([large, large], "pairs of a dataset and its weight"),
    ):
        with pytest.raises(shardwright.UsageError, match=message):
            shardwright.mix(pairs)


def test_a_split_that_only_one_part_has_comes_once(large, tmp_path):
    mixed = shardwright.mix([(large, 1), (make(tmp_path / "held", ["dog", "fox"], split="val"), 9)])
    assert [mixed.labels[one["label"]] for one in mixed.records("val")] == ["dog", "fox"]
    assert len({*ids(mixed.records("train"))}) == 200 and len(mixed.to_pandas()) == 202


@pytest.mark.parametrize("whole_batches", [False, True])
def test_one_order_on_any_ranks_and_workers(large, whole_batches, either_shuffle):
    def steps(ranks, workers):
        size, found = 24 // ranks, []
        for rank in range(ranks):
            data = large.torch(
                shuffle=True, rank=rank, world_size=ranks, batch=size if whole_batches else None
            )
            loader = DataLoader(data, None if whole_batches else size, num_workers=workers)
            found.append(in_batches(loader))
            assert len(found[-1]) == len(loader)
        return [flat(zip(*batches, strict=True)) for batches in zip(*found, strict=True)]

    assert steps(1, 0) == steps(2, 3) == steps(4, 0) == steps(1, 2)
    assert flat(steps(1, 0)) == ids(large.torch(shuffle=True)) and len({*flat(steps(1, 0))}) == 200


@pytest.mark.parametrize(
    ("workers", "whole_batches"), [(0, False), (0, True), (2, False), (2, True)]
)
def test_saved_on_two_ranks_and_resumed_on_four_and_then_on_three(
    large, small, workers, whole_batches
):
    mixed = shardwright.mix([(large, 2), (small, 1)])

    def loader(rank, ranks, size):
        data = mixed.torch(
            shuffle=True,
            flip=True,
            rank=rank,
            world_size=ranks,
            batch=size if whole_batches else None,
        )
        return StatefulDataLoader(
            at_epoch(data, 5), None if whole_batches else size, num_workers=workers
        )

    def contents(batches):
        return [
            (name, image.numpy().tobytes())
            for b in batches
            for name, image in zip(b["id"], b["image"], strict=True)
        ]

    seen, state = [], None
    for ranks, size, steps in ((2, 8, 3), (4, 5, 2), (3, 4, None)):
        for rank in range(ranks):
            own = loader(rank, ranks, size)
            own.load_state_dict(pickle.loads(state) if state else {})
            seen += contents(itertools.islice(own, steps))
        state = pickle.dumps(own.state_dict())
    assert sorted(seen) == sorted(contents(loader(0, 1, 7))) and len(seen) == 213


def test_a_plain_loader_with_workers_resumes_by_its_count_of_batches(large):
    data = at_epoch(large.torch(shuffle=True, batch=10, rank=1, world_size=2), 2)
    next(iter(DataLoader(data, None, num_workers=2)))
    with pytest.raises(shardwright.UsageError, match="does not know how far"):
        data.state_dict()
    state, rest = json.loads(json.dumps(data.state_dict(batches=3))), []
    for rank in range(4):
        (resumed := large.torch(shuffle=True, batch=5, rank=rank, world_size=4)).load_state_dict(
            state
        )
        rest += flat(in_batches(DataLoader(at_epoch(resumed, 2), None, num_workers=rank % 3)))
    assert sorted(rest) == sorted(ids(at_epoch(large.torch(shuffle=True), 2))[60:])
    assert len(list(at_epoch(resumed, 3))) == 10
    with pytest.raises(shardwright.UsageError, match="another seed"):
        large.torch(shuffle=True, seed=1).load_state_dict(state)


def test_the_loaders_length_does_not_rest_on_pytorchs_variables(large, monkeypatch):
    def renamed(self, wanted):
        if not (samples := list(itertools.islice(self.dataset_iter, len(wanted)))):
            raise StopIteration
        return self.collate_fn(samples)

    monkeypatch.setattr(fetch._IterableDatasetFetcher, "fetch", renamed)
    loader = DataLoader(large.torch(), 16, num_workers=3)
    assert [len(batch["id"]) for batch in loader] == [16] * 12 + [8] and len(loader) == 13


def test_ranks_in_lanes_share_few_blocks_and_mix_a_sorted_dataset(tmp_path, monkeypatch):
    monkeypatch.setattr(shuffling, "_BYTES_SHUFFLED_FREELY", 0)
    dataset = make(
        tmp_path / "sorted",
        [f"c{number // 200}" for number in range(2000)],
        encoding="raw",
        shards=1,
    )
    monkeypatch.setattr(shard_records, "BLOCK_BYTES", 1500)
    plan = dataset.torch(shuffle=True)._plan
    blocks = plan.chosen.blocks_of(order := plan.epoch(0))
    assert 300 < blocks.max() < 1000 and sorted(order) == [*range(2000)]
    assert sum(len({*blocks[rank::4]}) for rank in range(4)) <= blocks.max() + shuffling.LANES
    assert np.mean([len({*batch}) for batch in (order[:1984] // 200).reshape(-1, 32)]) > 9


def test_workers_agree_on_the_epoch_although_it_is_set_late(large):
    running = iter(DataLoader(data := large.torch(shuffle=True, batch=10), None, num_workers=2))
    data.set_epoch(7)
    assert flat(in_batches(running)) == ids(large.torch(shuffle=True))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_state_serves_one_pass_and_not_a_later_epoch(large, workers):
    data = large.torch(batch=10, seed=np.int64(1))
    data.load_state_dict(data.state_dict(batches=17))
    loader = DataLoader(data, None, num_workers=workers)
    assert [len(list(loader)) for _ in range(2)] == [3, 20]
    assert at_epoch(data, 1).state_dict(batches=0)["epoch"] == 1

    first, second = (
        StatefulDataLoader(at_epoch(large.torch(batch=50), n), None, num_workers=workers)
        for n in (0, 1)
    )
    list(itertools.islice(first, 4))
    second.load_state_dict(first.state_dict())
    assert len(list(second)) == 4


def test_a_state_cannot_reach_workers_that_have_started(large):
    loader = DataLoader(data := large.torch(batch=50), None, num_workers=1, persistent_workers=True)
    list(loader)
    data.load_state_dict(data.state_dict(batches=1))
    with pytest.raises(shardwright.UsageError, match="Make a new loader"):
        list(loader)


def test_buckets_resume_under_a_resize_and_too_short_a_rest_is_named(tmp_path, large):
    sizes = [(64, 32), (32, 64), (48, 48)]
    rows = [{"image": photo(n, sizes[n % 3]), "id": str(n)} for n in range(30)]
    shardwright.convert(rows, tmp_path / "out", resize="buckets:64", upscale=True)
    dataset = shardwright.open(tmp_path / "out")
    seen = flat(in_batches(itertools.islice(before := dataset.torch(shuffle=True, batch=4), 3)))
    (after := dataset.torch(shuffle=True, batch=4, resize="crop:8")).load_state_dict(
        before.state_dict()
    )
    assert sorted(seen + flat(in_batches(after)), key=int) == [row["id"] for row in rows]

    resumed = large.torch(batch=9, rank=0, world_size=4)
    resumed.load_state_dict(large.torch(batch=9).state_dict(batches=22))
    with pytest.warns(UserWarning, match="The last 2 sample"):
        assert list(resumed) == []


def test_a_slice_of_a_mix_is_that_of_each_part(large, small):
    mixed = shardwright.mix([(large, 1), (small, 1)])
    assert sorted(ids(mixed.records("train[:10]"))) == sorted(mixed.to_pandas("train[:10]")["id"])
