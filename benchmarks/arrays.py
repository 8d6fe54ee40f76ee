"""The contrails recipe beside a NumPy loop that casts and normalises every frame, then slices."""

import os
import sys

import numpy as np
from harness import PEERS, SHARDWRIGHT, measure, print_table

from shardwright.containers.tfrecord import TFRecord, example

_SAMPLES, _DISTINCT = 512, 16


def run(bench):
    def make(folder):
        chance = np.random.default_rng(0)
        for number in range(_SAMPLES):
            sample = folder / str(1000 + number)
            sample.mkdir()
            if number >= _DISTINCT:  # Links keep the input at 300 MB and not 10 GB.
                for path in (folder / str(1000 + number % _DISTINCT)).iterdir():
                    os.link(path, sample / path.name)
                continue
            for band in range(8, 17):
                frames = chance.normal(260, 15, (256, 256, 8)).astype(np.float32)
                np.save(sample / f"band_{band:02d}.npy", frames)
            np.save(
                sample / "human_pixel_masks.npy", chance.integers(0, 2, (256, 256, 1), np.int32)
            )

    def timed(*command):
        result = measure(*command, source, out := bench.fresh("arrays"))
        records = (r for path in out.glob("*.tfrecord") for r in TFRecord().read_file(str(path)))
        assert sum(len(example.parse(r.payload)["record_id"].values) for r in records) == _SAMPLES
        return result

    source = bench.once("contrails", make)
    results = bench.interleaved(
        {
            "Shardwright": lambda: timed(*SHARDWRIGHT, "convert", "--recipe", "contrails"),
            "NumPy loop": lambda: timed(sys.executable, PEERS / "numpy_loop.py"),
        }
    )
    ours = results["Shardwright"].seconds
    rows = [
        [n, f"{_SAMPLES / r.seconds:.1f}", f"{r.seconds / ours:.2f}", f"{r.megabytes:,.0f}"]
        for n, r in results.items()
    ]
    print_table(["contender", "samples/s", "time / ours", "peak MB (a record is 319)"], rows)
