"""Tiles and DICOM beside the usual loop, and the memory for a very large TIFF."""

import functools
import io
import itertools
import sys
from pathlib import Path

import numpy as np
import pydicom
import tifffile
from harness import PEERS, SHARDWRIGHT, measure, print_table, write_images
from PIL import Image

from shardwright.containers.tfrecord import TFRecord


def _scans(bench, count, side):
    """A sample CT slice's header, around 12-bit noisy cuts of a photo."""

    def files():
        header = pydicom.dcmread(Path(pydicom.__file__).parent / "data/test_files/CT_small.dcm")
        header.update({"Rows": side, "Columns": side, "WindowCenter": 1000, "WindowWidth": 3000})
        grey = Image.open(bench.originals()[0]).convert("L").resize((side + 500, side))
        noise = np.random.default_rng(0).integers(0, 16, (side, side), np.int16)
        for number in range(count):
            cut = np.asarray(grey)[:, number % 500 :][:, :side].astype(np.int16)
            header.PixelData = (cut * 16 + noise).tobytes()
            header.save_as(data := io.BytesIO())
            yield data.getvalue()

    return bench.once(f"dicom-{side}", lambda f: write_images(f, files())) / "manifest.csv"


def run(bench):
    grey, rows = ["--channels", "1", "--resize", "short:384"], []
    for job, source, mode, options in (
        ("150 camera photos into tiles of 512", bench.camera_photos(), "tiles", ["--tile", "512"]),
        ("3,000 DICOM slices of 512x512", _scans(bench, 3000, 512), "dicom", grey),
        ("200 DICOM images of 2,500x2,500", _scans(bench, 200, 2500), "dicom", grey),
    ):
        counts = set()

        def timed(*command, source=source, counts=counts):
            out = bench.fresh("shaping")
            result = measure(*(out if word is None else word for word in command))
            counts.add(
                sum(1 for path in out.glob("*.tfrecord") for _ in TFRecord().read_file(str(path)))
            )
            return result

        ours, loop = bench.interleaved(
            {
                "ours": functools.partial(
                    timed, *SHARDWRIGHT, "convert", source, None, "--quality", 70, *options
                ),
                "loop": functools.partial(
                    timed, sys.executable, PEERS / "shaping_loop.py", source, None, mode
                ),
            }
        ).values()
        (records,) = counts
        rates = (f"{records / one.seconds:,.0f}" for one in (ours, loop))
        rows.append(
            [
                job,
                *rates,
                f"{loop.seconds / ours.seconds:.2f}",
                f"{ours.megabytes:.0f}",
                f"{loop.megabytes:.0f}",
            ]
        )
    print_table(
        ["job", "our records/s", "the loop's", "ours / loop", "our peak MB", "the loop's"], rows
    )


def huge(bench, side=40_000):
    def make(folder):
        photo = np.asarray(Image.open(bench.originals()[0]).convert("RGB").resize((2048, 2048)))
        parts = [
            photo[y : y + 256, x : x + 256]
            for y in range(0, 2048, 256)
            for x in range(0, 2048, 256)
        ]
        tiles = itertools.islice(itertools.cycle(parts), (-(-side // 256)) ** 2)
        options = {"tile": (256, 256), "compression": "jpeg", "bigtiff": True}
        tifffile.imwrite(folder / "slide.tif", tiles, shape=(side, side, 3), dtype="u1", **options)

    source = bench.once("huge", make)
    result = measure(*SHARDWRIGHT, "convert", source, out := bench.fresh("huge"), "--tile", 512)
    sizes = [path.stat().st_size / 1e6 for path in out.glob("*.tfrecord")]
    row = [
        f"{side:,} x {side:,}",
        f"{result.seconds:.0f}",
        f"{result.megabytes:.0f}",
        f"{len(sizes)} of {min(sizes):.0f} to {max(sizes):.0f} MB",
    ]
    print_table(["tiled TIFF", "seconds", "peak MB", "shards"], [row])
