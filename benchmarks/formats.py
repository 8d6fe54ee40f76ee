"""Each format beside TFRecord, and beside img2dataset's own output."""

import functools
import os
import random
import subprocess
import sys

from harness import PEERS, SHARDWRIGHT, measure, print_table
from speed import IMG2DATASET

_FORMATS = ("tfrecord", "arrayrecord", "webdataset", "parquet")
_RESIZE = ["--resize", "short:384", "--quality", "70"]


def run(bench):
    source, peer = bench.web_photos(4000), bench.python("img2dataset", IMG2DATASET)
    script = [sys.executable, PEERS / "slow_storage.py", "0"]
    with subprocess.Popen(
        script, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as server:
        try:
            os.environ["STORAGE_EMULATOR_HOST"] = server.stdout.readline().split()[0]
            _bucket()
            jobs = {}
            for name in _FORMATS:
                jobs[name, "disk"] = functools.partial(_ours, bench, source, name, None)
                jobs[name, "gs://"] = functools.partial(_ours, bench, source, name, "gs://bench")
            for name in _FORMATS[2:]:
                jobs[f"img2dataset's {name}", "disk"] = lambda name=name: measure(
                    peer,
                    PEERS / "with_img2dataset.py",
                    source,
                    bench.fresh("formats"),
                    "jpeg",
                    name,
                )
            results = bench.interleaved(jobs)
        finally:
            del os.environ["STORAGE_EMULATOR_HOST"]
            server.kill()
    rows = []
    for (name, place), result in results.items():
        share = results["tfrecord", place].seconds / result.seconds
        larger = (
            name in _FORMATS
            and place == "disk"
            and _ours(bench, bench.web_photos(20_000), name, None)
        )
        rows.append(
            [
                name,
                place,
                f"{4000 / result.seconds:.0f}",
                f"{share:.0%}",
                f"{result.megabytes:.0f}",
                f"{larger.megabytes:.0f}" if larger else "",
            ]
        )
    print_table(["format", "to", "images/s", "of TFRecord", "peak MB", "at 20,000"], rows)


def _bucket():
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import storage

    storage.Client("none", AnonymousCredentials()).create_bucket("bench")


def _ours(bench, source, name, bucket):
    out = f"{bucket}/{random.getrandbits(32)}" if bucket else bench.fresh("formats")
    return measure(*SHARDWRIGHT, "convert", source, out, "--format", name, *_RESIZE)
