"""Streaming from a slow bucket beside WebDataset and LitData, and how well each shuffle mixes."""

import json
import random
import statistics
import subprocess
import sys

import numpy as np
from harness import PEERS, SHARDWRIGHT, measure, print_table

import shardwright

_COUNT, _SHARDS, _CLASSES, _BATCH = 10_000, 10, 100, 64
# It runs on this environment's torch, so that all three have the same. Without obstore,
# which knows no emulator, it downloads with Google's client as we do.
_LITDATA = ["litdata==0.2.78", "lightning-utilities"]


def run(bench):
    def install(folder):
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder]
        subprocess.run([*pip, *_LITDATA], check=True)

    settings = {
        "PYTHONPATH": str(bench.once("litdata-alone", install)),
        "LITDATA_DISABLE_VERSION_CHECK": "1",
        "OMP_NUM_THREADS": "1",
    }
    stored = _stored(bench)
    if not (stored / "litdata/index.json").exists():
        (stored / "litdata").mkdir(exist_ok=True)
        measure(
            sys.executable,
            PEERS / "to_litdata.py",
            stored / "tfrecord",
            stored / "litdata",
            **settings,
        )
    command = [sys.executable, PEERS / "folder_bucket.py", stored, "0.03"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        host = server.stdout.readline().strip()
        if not host.startswith("http://127.0.0.1:"):  # The clients would go to Google instead.
            sys.exit("The bucket's server did not start.")
        settings["STORAGE_EMULATOR_HOST"] = host
        # Google's client looks for a metadata server. It finds this one, which has nothing.
        settings |= dict.fromkeys(
            ("GCE_METADATA_HOST", "GCE_METADATA_IP"), host.removeprefix("http://")
        )
        found = {name: [] for name in ("Shardwright", "WebDataset", "LitData")}
        try:
            for name in [*found] * bench.runs:
                script = [
                    sys.executable,
                    PEERS / "stream_epochs.py",
                    name,
                    bench.fresh("cache"),
                    _SHARDS,
                ]
                found[name].append(json.loads(measure(*script, **settings).output.splitlines()[-1]))
        finally:
            server.kill()
    medians = {name: np.median(runs, axis=0) for name, runs in found.items()}
    rows = []
    for name, (first, second) in medians.items():
        assert first[0] == second[0] == _COUNT
        ratios = medians["Shardwright"][:, 1] / (first[1], second[1])
        rates = f"{first[1]:,.0f}", f"{second[1]:,.0f}", "{:.2f}, {:.2f}".format(*ratios)
        rows.append([name, *rates, f"{first[2]:.1f}", f"{first[3]:.0f}, {second[3]:.0f}"])
    header = ["reader", "images/s, epoch 1", "epoch 2", "ours / it", "first batch, s", "requests"]
    print_table(header, rows)


def shuffle(bench):
    """A sample's class is its place in the stored order, so the dataset counts as sorted."""
    import webdataset
    from torch.utils.data import DataLoader

    stored = _stored(bench)
    dataset = shardwright.open(stored / "tfrecord")
    places = {name: at for at, name in enumerate(dataset.to_pandas()["id"])}
    tars = sorted(map(str, stored.glob("webdataset/*.tar")))

    def ours(seed):
        loader = DataLoader(
            dataset.torch(shuffle=True, seed=seed, resize=1, batch=_BATCH), None, num_workers=2
        )
        return [[places[name.decode()] for name in batch["id"]] for batch in loader]

    def theirs(buffer):
        data = webdataset.WebDataset(tars, shardshuffle=100).shuffle(buffer)
        data = data.map(lambda one: places[json.loads(one["json"])["id"]])
        return [batch.tolist() for batch in DataLoader(data, _BATCH, num_workers=2)]

    def freely(_):
        order = random.sample(range(_COUNT), _COUNT)
        return [order[at : at + _BATCH] for at in range(0, _COUNT, _BATCH)]

    rows = []
    for name, batches_of in {
        "a free shuffle": freely,
        "Shardwright": ours,
        "WebDataset, buffer of 1,000": lambda _: theirs(1000),
        "WebDataset, buffer of 5,000": lambda _: theirs(5000),
    }.items():
        batches = [
            one for seed in range(bench.runs) for one in batches_of(seed) if len(one) == _BATCH
        ]
        classes = [len({place * _CLASSES // _COUNT for place in batch}) for batch in batches]
        rows.append([name, f"{statistics.mean(classes):.1f}", min(classes)])
    print_table(["shuffle", "classes in a batch", "in the worst"], rows)


def _stored(bench):
    def convert(folder):
        resize = ["--resize", "short:384", "--shards", _SHARDS]
        measure(*SHARDWRIGHT, "convert", bench.web_photos(_COUNT), folder / "tfrecord", *resize)
        measure(
            *SHARDWRIGHT,
            "convert",
            folder / "tfrecord",
            folder / "webdataset",
            "--format",
            "webdataset",
        )

    return bench.once("streaming", convert)
