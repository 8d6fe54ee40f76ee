"""Images that lie on the web, in archives, and inside Parquet."""

import functools
import re
import shutil
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
from harness import PEERS, SHARDWRIGHT, measure, print_table

_IMG2DATASET = [
    "img2dataset==1.47.0",
    "albumentations==1.4.24",
    "opencv-python-headless==4.14.0.94",
]
_OPTIONS = ["--resize", "short:384", "--quality", "70"]
_URLS = 10_000


def _convert(bench, source, *options):
    return measure(*SHARDWRIGHT, "convert", source, bench.fresh("sources"), *_OPTIONS, *options)


def web(bench):
    peer = [bench.python("img2dataset-web", _IMG2DATASET), PEERS / "img2dataset_from_urls.py"]
    manifest, rows = bench.work / "urls.csv", []
    contenders = {
        "Shardwright": lambda: _convert(
            bench, manifest, "--allow-private-hosts", "--max-rejected", "10%"
        ),
        "img2dataset": lambda: measure(*peer, manifest, bench.fresh("sources")),
    }
    for count in (16, 1):
        command = [sys.executable, PEERS / "web_server.py", bench.web_photos().parent, str(count)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                hosts = [server.stdout.readline().strip() for _ in range(count)]
                lines = (f"{hosts[n % count]}/{n}.jpg,{n % 10}\n" for n in range(_URLS))
                manifest.write_text("url,label\n" + "".join(lines))
                results = bench.interleaved(contenders)
            finally:
                server.kill()
        for name, result in results.items():
            written = int(re.search(r"Wrote ([\d,]+) of", result.output)[1].replace(",", ""))
            figures = (written, written / result.seconds, result.megabytes)
            rows.append([count, name, *(f"{figure:,.0f}" for figure in figures)])
    print_table(["hosts", "contender", "images written", "images/s", "peak MB"], rows)


def archives(bench):
    folder = bench.web_photos().parent

    def pack(target):
        for kind in ("zip", "tar", "gztar"):
            shutil.make_archive(str(target / "photos"), kind, folder)

    packed = bench.once("archives", pack)
    sources = {"folder": folder} | {s: packed / f"photos.{s}" for s in ("zip", "tar", "tar.gz")}
    results = bench.interleaved(
        {
            name: functools.partial(_convert, bench, path / "manifest.csv")
            for name, path in sources.items()
        }
    )
    plain = results["folder"].seconds
    rows = [
        [name, f"{plain / one.seconds:.0%}", f"{one.megabytes:.0f}"]
        for name, one in results.items()
    ]
    print_table(["source", "of the folder's speed", "peak MB"], rows)


def embedded(bench):
    """One file, in row groups of 100, as Hugging Face writes them."""
    paths, rows = sorted(bench.web_photos().parent.glob("*.jpg")), []

    def write(count, target):
        schema = pa.schema({"image": pa.struct({"bytes": pa.binary(), "path": pa.string()})})
        with pq.ParquetWriter(target / "train.parquet", schema) as writer:
            for start in range(0, count, 100):
                numbers = range(start, start + 100)
                cells = [
                    {"bytes": paths[n % len(paths)].read_bytes(), "path": f"{n}.jpg"}
                    for n in numbers
                ]
                writer.write_table(pa.table({"image": cells}, schema))

    for count in (1000, 10_000):
        path = bench.once(f"parquet-{count}", functools.partial(write, count)) / "train.parquet"
        result = _convert(bench, path)
        figures = (count, path.stat().st_size / 1e6, count / result.seconds, result.megabytes)
        rows.append([f"{figure:,.0f}" for figure in figures])
    print_table(["images", "file MB", "images/s", "peak MB"], rows)
