import collections
import sys

import numpy as np
import pytest
import torch
from helpers import ROOT, make_pets, notes, put, shards, succeed
from PIL import Image

import shardwright

IDS = [b"img/%03d.jpg" % n for n in range(23)]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return make_pets(tmp_path_factory.mktemp("pets"), 23)


@pytest.fixture(
    scope="module",
    params=[{"shards": 1}, {"shards": 3, "compression": "zlib"}, {"batch": 4, "shards": 2}],
    ids=str,
)
def dataset(request, source, tmp_path_factory):
    shardwright.convert(
        source, out := tmp_path_factory.mktemp("out"), no_shuffle=True, **request.param
    )
    return shardwright.open(out)


def test_records(dataset, source):
    found = list(dataset.records("Training"))
    assert [one["id"] for one in found] == IDS and dataset.splits == {"train": 23}
    assert dataset.labels[found[4]["label"]] == "dog"
    np.testing.assert_array_equal(found[4]["image"], Image.open(source.parent / "img/004.jpg"))
    with pytest.raises(shardwright.UsageError, match="Choose from: train"):
        dataset.records("val")


def test_records_check_what_they_read(pets, out):
    shardwright.convert(pets, out)
    (shard,) = shards(out)
    data = shard.read_bytes()
    first = int.from_bytes(data[:8], "little") + 16
    for damaged in (data[:500] + bytes([data[500] ^ 1]) + data[501:], data[:first]):
        shard.write_bytes(damaged)
        with pytest.raises(shardwright.DataError, match=shard.name):
            list(shardwright.open(out).records())


def test_readers_import_only_what_they_need(pets, out):
    shardwright.convert(pets, out)
    script = """
import sys, shardwright
dataset = shardwright.open(sys.argv[1])
assert len(list(dataset.records())) == 12
assert not {"apache_beam", "tensorflow", "torch"} & set(sys.modules)
assert len(list(dataset.torch())) == 12 and not {"apache_beam", "tensorflow"} & set(sys.modules)
"""
    succeed(sys.executable, "-c", script, out)


def test_tf_is_one_pass_of_graph_ops(dataset, tf):
    data = dataset.tf("train")
    assert data.cardinality() == 23 and [one["id"] for one in data.as_numpy_iterator()] == IDS
    graph = tf.compat.v1.GraphDef.FromString(data._as_serialized_graph().numpy())
    operations = {node.op for function in graph.library.function for node in function.node_def}
    assert "DecodeJpeg" in operations and not any("PyFunc" in name for name in operations)


def test_tf_options(dataset, tf):
    data = dataset.tf(
        cache=True,
        shuffle=True,
        seed=1,
        repeat=True,
        random_crop=True,
        resize=16,
        scale="imagenet",
        pairs=True,
        batch=5,
    )
    assert data.element_spec == (tf.TensorSpec([5, 16, 16, 3]), tf.TensorSpec([5], tf.int64))
    assert len(list(data.take(10))) == 10
    twice = [one["id"] for one in dataset.tf(shuffle=True, seed=1, repeat=2).as_numpy_iterator()]
    assert sorted(twice[:23]) == sorted(twice[23:]) == IDS and IDS != twice[:23] != twice[23:]
    assert twice[:23] == [one["id"] for one in dataset.tf(shuffle=True, seed=1).as_numpy_iterator()]
    pixels = next(dataset.records())["image"]
    first = {scale: next(iter(dataset.tf(scale=scale)))["image"] for scale in ("0-1", "imagenet")}
    np.testing.assert_allclose(first["0-1"], pixels / 255, atol=1e-6)
    np.testing.assert_allclose(
        first["imagenet"], (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225], atol=1e-5
    )
    crop = next(iter(dataset.tf(random_crop=True)))["image"].numpy()
    assert any(np.array_equal(crop, pixels[:, left : left + 48]) for left in range(17))
    assert [len(batch["id"]) for batch in dataset.tf(batch=10)] == [10, 10, 3]


def ids(data, workers=0, **options):
    return [
        one["id"] for one in torch.utils.data.DataLoader(data, None, num_workers=workers, **options)
    ]


@pytest.mark.filterwarnings("ignore:This DataLoader")
@pytest.mark.parametrize("shuffle", [False, 4])
def test_torch_gives_each_record_once_over_ranks_and_workers(dataset, shuffle):
    ranks = [dataset.torch(shuffle=shuffle, rank=rank, world_size=2) for rank in range(2)]
    found = [ids(data, 3) for data in ranks]
    assert sorted(found[0] + found[1]) == IDS and list(map(len, found)) == list(map(len, ranks))


@pytest.mark.parametrize(("mode", "length", "distinct"), [("drop", 5, 20), ("pad", 6, 23)])
def test_torch_equal_lengths(dataset, mode, length, distinct):
    found = [
        ids(dataset.torch(shuffle=True, equal_length=mode, rank=r, world_size=4)) for r in range(4)
    ]
    assert list(map(len, found)) == [length] * 4 and len(set().union(*found)) == distinct


def test_torch_shuffles_by_seed_and_epoch(dataset):
    data = dataset.torch(shuffle=True, seed=3)
    loader = torch.utils.data.DataLoader(data, None, num_workers=2, persistent_workers=True)
    orders = []
    for epoch in (0, 1, 0):
        data.set_epoch(epoch)
        orders.append([one["id"] for one in loader])
    assert orders[0] == orders[2] != orders[1] and orders[0] != ids(
        dataset.torch(shuffle=True, seed=4), 2
    )


def test_torch_finds_its_rank_in_a_real_process_group(pets, out, tmp_path):
    shardwright.convert(pets, out)
    script = """
import sys, shardwright, torch, torch.distributed as dist

def main(rank):
    dist.init_process_group("gloo", f"file://{sys.argv[2]}", rank=rank, world_size=2)
    data = shardwright.open(sys.argv[1]).torch(shuffle=True)
    context = "spawn" if rank else None
    loader = torch.utils.data.DataLoader(data, 2, num_workers=rank, multiprocessing_context=context)
    sys.stdout.write("".join(name.decode() + "\\n" for batch in loader for name in batch["id"]))
    dist.barrier()

if __name__ == "__main__":
    torch.multiprocessing.spawn(main, nprocs=2)
"""
    loopback = "lo" if sys.platform == "linux" else "lo0"
    said = succeed(
        sys.executable,
        put(tmp_path / "ranks.py", script),
        out,
        tmp_path / "meet",
        GLOO_SOCKET_IFNAME=loopback,
    )
    assert sorted(line.encode() for line in said.split() if line.startswith("img/")) == IDS[:12]


FOREIGN = [
    "datumaro",
    "deepconsensus",
    "imagenet_keys",
    "mnist",
    "object_detection/pets*",
    "roboflow_layout",
    "tensor2robot",
    "torchdata/example*",
]


@pytest.mark.parametrize("name", FOREIGN)
def test_readers_agree_on_anybodys_records(data, name):
    dataset = shardwright.open(data / "tfrecords" / name)
    graph = dataset.tf()
    assert graph.cardinality() == len(dataset.torch()) == sum(dataset.splits.values())
    for one, other in zip(dataset.records(), graph.as_numpy_iterator(), strict=True):
        assert one.keys() == other.keys()
        for key, value in one.items():
            np.testing.assert_array_equal(value, other[key])


@pytest.mark.parametrize(
    ("name", "said"), [("torchdata/seq*", "SequenceExamples"), ("ranking", "not Examples")]
)
def test_other_payloads_are_refused_plainly(data, name, said):
    with pytest.raises(shardwright.DataError, match=said):
        shardwright.open(data / "tfrecords" / name).records()


@pytest.mark.parametrize("name", ["train_keras.py", "train_torch.py"])
def test_the_training_examples_reach_a_submission(tmp_path, out, name):
    succeed(sys.executable, ROOT / "examples/make_shapes.py", tmp_path / "train")
    truth = {f"{n}.jpg": path for n, path in enumerate(sorted(tmp_path.glob("train/*/0*.jpg")))}
    for name_in_test, path in truth.items():
        put(tmp_path / "test" / name_in_test, path.read_bytes())
        path.unlink()
    assert succeed(sys.executable, ROOT / "examples" / name, tmp_path, out).count("Fold") == 5
    rows = notes(out, "submission")
    assert len(rows) == 30 and sum(truth[r["id"]].parent.name == r["label"] for r in rows) > 26


def test_the_example_pipeline_with_beams_own_writer(pets, out):
    (pets.parent / "img/000.jpg").unlink()
    succeed(sys.executable, ROOT / "examples/own_pipeline.py", pets, out)
    found = list(shardwright.open(out).records())
    assert collections.Counter(int(one["label"]) for one in found) == {0: 3, 1: 4, 2: 4}
    assert {one["image"].shape for one in found} == {(32, 32, 3)}
    assert "img/000.jpg" in next(out.glob("left-out*")).read_text()


def test_tf_pads_labels_with_minus_one(pets, out):
    source = put(pets, "path,label\nimg/000.jpg,a;b\nimg/001.jpg,b\n")
    shardwright.convert(source, out, multi_label=";", no_shuffle=True)
    (batch,) = shardwright.open(out).tf(resize=8, batch=2)
    assert batch["label"].numpy().tolist() == [[0, 1], [1, -1]]
    with pytest.raises(shardwright.UsageError, match="needs `resize`"):
        shardwright.open(out).tf(batch=2)


def test_seeded_crops_repeat(pets, out):
    shardwright.convert(pets, out)

    def crops(seed):
        return [s["image"].numpy().tobytes() for s in shardwright.open(out).tf(**seed)]

    one, same, other = (crops({"random_crop": True, "seed": seed}) for seed in (1, 1, 2))
    assert one == same != other


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_swapped_shards_stop_everything_that_reads(pets, out, tmp_path, cli, compression):
    shardwright.convert(pets, out, folds=2, stratify=True, compression=compression)
    first, second = shards(out)
    first.rename(tmp_path / "aside"), second.rename(first), (tmp_path / "aside").rename(second)
    dataset = shardwright.open(out)
    for reader in (dataset.records, dataset.torch, dataset.tf):
        with pytest.raises(shardwright.DataError, match="is not the shard"):
            next(iter(reader("fold0")))
    for command in (["convert", out, tmp_path / "new"], ["extract", out, tmp_path / "x"]):
        result = cli(*command)
        assert result.status == 1 and first.name in result.err
    assert cli("inspect", out).status == 1 and not (tmp_path / "new/dataset.json").exists()


def test_a_large_dataset_is_known_by_its_sizes(pets, out, monkeypatch):
    monkeypatch.setattr("shardwright.readers.tf_reader._BYTES_VERIFIED", 0)
    shardwright.convert(pets, out, shards=2)
    assert len(list(shardwright.open(out).tf())) == 12
    shards(out)[0].write_bytes(shards(out)[1].read_bytes())
    with pytest.raises(shardwright.DataError, match="is not the shard"):
        shardwright.open(out).tf()
