"""Memory and time as the pixels and the storage's latency grow."""

import io
import json
import os
import random
import subprocess
import sys

import numpy as np
from harness import PEERS, SHARDWRIGHT, measure, print_table
from PIL import Image

_RESIZE = ["--resize", "short:384", "--quality", "70", "--workers", "2"]
_METADATA_SERVER = ("GCE_METADATA_HOST", "GCE_METADATA_IP")


def memory(bench):
    rows = []
    for name, manifest, options in (
        ("800x600, resized", bench.web_photos(), _RESIZE),
        ("800x600, passed through", bench.web_photos(), ["--workers", "2"]),
        ("camera, resized", bench.camera_photos(), _RESIZE),
    ):
        header, *lines = manifest.read_text().splitlines()
        tenfold = manifest.with_name("tenfold.csv")
        tenfold.write_text("\n".join([header, *lines * 10]))
        one, ten = (_convert(bench, m, *options).megabytes for m in (manifest, tenfold))
        rows.append([name, len(lines), f"{one:.0f}", f"{ten:.0f}", f"{ten / one - 1:+.0%}"])
    print_table(["job", "images", "peak MB", "with ten times as many", "change"], rows)


def large_images(bench):
    def make(folder):
        photo = Image.open(bench.originals()[0]).convert("RGB").resize((5000, 5000))
        for mode in ("RGB", "RGBA", "LA", "P"):
            photo.convert(mode).save(folder / f"{mode}.png", compress_level=1)
        deep = np.asarray(photo.convert("L"), np.uint16) * 257
        Image.fromarray(deep).save(folder / "I16.png", compress_level=1)
        photo.save(folder / "progressive.jpg", progressive=True)
        photo.save(folder / "lossy.webp", method=0)
        for name, side in (("limit.png", 12_240), ("limit.jpg", 12_240), ("limit.webp", 9_400)):
            photo.resize((side, side)).save(
                folder / name, progressive=True, method=0, compress_level=1
            )

    folder, table = bench.once("large", make), []
    for path in sorted(folder.glob("[!.]*.[pjw]*")):
        peaks = []
        for count in (1, 6):
            manifest = folder / "manifest.csv"
            manifest.write_text("id,path\n" + "".join(f"{n},{path.name}\n" for n in range(count)))
            peaks.append(_convert(bench, manifest, "--resize", "short:384", "--workers", "16"))
        table.append([path.name, *(f"{peak.megabytes:.0f}" for peak in peaks)])
    print_table(["image", "peak MB", "six of it on 16 workers"], table)


def against_sources(bench):
    def make(folder):
        for number in range(100_000):
            noise = random.Random(number).randbytes(16 * 12 * 3)
            Image.frombytes("RGB", (16, 12), noise).save(folder / f"{number}.jpg")

    folder, table = bench.once("distinct", make), []
    for count, shared in ((25_000, False), (100_000, False), (10_000, True), (20_000, True)):
        lines = (f"{'one' if shared else n},{n}.jpg,{n % 7}\n" for n in range(count))
        (manifest := folder / "manifest.csv").write_text("id,path,label\n" + "".join(lines))
        _convert(bench, manifest)
        done = measure(*SHARDWRIGHT, "validate", bench.work / "out/scale", "--against-sources")
        ids = "one for all" if shared else "distinct"
        table.append([count, ids, f"{done.seconds / count * 1e6:.0f}", f"{done.megabytes:.0f}"])
    print_table(["rows", "ids", "µs a row", "peak MB"], table)


def latency(bench):
    """The emulator serves one request at a time, so the delay is added by a proxy in front."""
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import storage

    script = [sys.executable, PEERS / "slow_storage.py", "0", "0.05"]
    with subprocess.Popen(
        script, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as server:
        try:
            direct, plain, slow = server.stdout.readline().split()
            os.environ["STORAGE_EMULATOR_HOST"] = direct
            # Google's client looks for a metadata server. It finds this one, which has nothing.
            os.environ.update(dict.fromkeys(_METADATA_SERVER, direct.removeprefix("http://")))
            bucket = storage.Client("none", AnonymousCredentials()).create_bucket("bench")
            for path in bench.web_photos().parent.glob("[0m]*"):
                bucket.blob(f"in/{path.name}").upload_from_file(io.BytesIO(path.read_bytes()))

            def convert(host):
                out = f"gs://bench/{random.getrandbits(32)}"
                command = [*SHARDWRIGHT, "convert", "gs://bench/in/manifest.csv", out, *_RESIZE]
                return measure(*command, STORAGE_EMULATOR_HOST=host)

            results = bench.interleaved(
                {"none": lambda: convert(plain), "50 ms": lambda: convert(slow)}
            )
        finally:
            for name in ("STORAGE_EMULATOR_HOST", *_METADATA_SERVER):
                os.environ.pop(name, None)
            server.kill()
    table = [
        [n, f"{2000 / r.seconds:.0f}", f"{results['none'].seconds / r.seconds:.0%}"]
        for n, r in results.items()
    ]
    print_table(["delay on each request", "images/s", "of the undelayed"], table)


def coco(bench):
    """A file of COCO's real size, outlines included. Every image is the same tiny file."""

    def make(folder):
        chance = random.Random(0)
        Image.new("RGB", (64, 48)).save(folder / "a.jpg")
        images = [
            {"id": n, "file_name": "a.jpg", "width": 64, "height": 48} for n in range(118_000)
        ]
        categories = [{"id": n, "name": f"class {n}"} for n in range(1, 81)]
        outline = [[round(chance.uniform(0, 640), 2) for _ in range(52)]]
        annotations = [
            {"id": n, "image_id": chance.randrange(118_000), "category_id": chance.randint(1, 80),
             "bbox": [chance.randint(0, 3000) / 100, 2.5, 20.25, 30.5], "area": 9.5, "iscrowd": 0,
             "segmentation": outline}
            for n in range(860_000)
        ]  # fmt: skip
        whole = {"images": images, "annotations": annotations, "categories": categories}
        (folder / "instances.json").write_text(json.dumps(whole))

    path = bench.once("coco", make) / "instances.json"
    result = _convert(bench, path, "--recipe", "detection")
    figures = [
        f"{path.stat().st_size / 1e6:.0f}",
        f"{result.seconds:.0f}",
        f"{result.megabytes:,.0f}",
    ]
    print_table(["118,000 images, 860,000 boxes: file MB", "convert s", "peak MB"], [figures])


def _convert(bench, source, *options):
    return measure(*SHARDWRIGHT, "convert", source, bench.fresh("scale"), *options)
