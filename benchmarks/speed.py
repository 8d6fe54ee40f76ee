"""Whole-process speed beside the peers, on the same cores."""

import functools
import io
import sys

import numpy as np
from harness import PEERS, SHARDWRIGHT, measure, print_table
from PIL import Image, ImageOps
from quality import psnr

from shardwright.containers.tfrecord import TFRecord, example

_TENSORFLOW = ["tensorflow==2.22.0", "imageio", "opencv-python-headless", "joblib"]
_BEAM = ["apache-beam[gcp]==2.78.0", "pillow", "tfrecord", "google-crc32c"]
_VIPS = ["pyvips", "pyvips-binary", "tfrecord", "google-crc32c"]
_LITDATA = ["litdata==0.2.78", "pillow"]
IMG2DATASET = [
    "img2dataset==1.47.0", "tensorflow==2.22.0", "tensorflow-io==0.37.1", "albumentations==1.4.24",
    "opencv-python-headless==4.14.0.94", "numpy==2.4.6", "protobuf==7.37.1",
]  # fmt: skip
_OPTIONS = {
    "jpeg": ["--resize", "short:384", "--quality", "70"],
    "png": ["--resize", "short:384", "--encoding", "png"],
    "copy": [],
}


def contenders(bench):
    """Each makes the command that converts a manifest into a folder, as jpeg, png or copy."""
    tensorflow = bench.python("tensorflow", _TENSORFLOW)

    def script(python, name, *more):
        return lambda *arguments: [python, PEERS / name, *arguments, *more]

    return {
        "Shardwright": lambda source, out, mode: [
            *SHARDWRIGHT,
            "convert",
            source,
            out,
            *_OPTIONS[mode],
        ],
        "notebook loop": script(tensorflow, "notebook_loop.py"),
        "plain Beam": script(bench.python("beam", _BEAM), "plain_beam.py"),
        "tf.data, Lanczos": script(tensorflow, "tf_data.py", "lanczos3"),
        "img2dataset": script(bench.python("img2dataset", IMG2DATASET), "with_img2dataset.py"),
        "libvips": script(bench.python("vips", _VIPS), "vips_pool.py"),
        "LitData": script(bench.python("litdata", _LITDATA), "with_litdata.py"),
        "tf.data, bilinear": script(tensorflow, "tf_data.py", "bilinear"),
        "floor": script(sys.executable, "floor.py"),
    }


def run(bench):
    commands = contenders(bench)
    copiers = {
        name: make
        for name, make in commands.items()
        if name not in ("tf.data, bilinear", "libvips", "floor")
    }
    web, camera = bench.web_photos(), bench.camera_photos()
    jobs = [
        ("800x600", web, "jpeg", commands, bench.web_photos(28)),
        ("camera", camera, "jpeg", commands, bench.camera_photos(7)),
        ("pass-through", web, "copy", copiers, None),
    ]
    rows = []
    for job, manifest, mode, entrants, sample in jobs:
        count = len(manifest.read_text().splitlines()) - 1
        timers = {
            name: functools.partial(_convert, bench, make, manifest, mode)
            for name, make in entrants.items()
        }
        if job == "800x600":
            timers |= _validators(bench, commands["Shardwright"], manifest)
        results = bench.interleaved(timers)
        for name, result in results.items():
            sharpness = _psnr(bench, entrants[name], sample) if sample and name in entrants else ""
            lead = result.seconds / results["Shardwright"].seconds
            rows.append(
                [
                    job,
                    name,
                    f"{count / result.seconds:,.1f}",
                    f"{lead:.2f}",
                    f"{result.megabytes:,.0f}",
                    sharpness,
                ]
            )
    print_table(
        ["job", "contender", "images/s", "time / ours", "peak MB", "PSNR worst / mean"], rows
    )


def _convert(bench, make, manifest, mode):
    out = bench.fresh("speed")
    result = measure(*make(manifest, out, mode))
    wanted = sorted(line.partition(",")[0] for line in manifest.read_text().splitlines()[1:])
    if sorted(name for name, _ in _stored(make, manifest, out)) != wanted:
        sys.exit(f"{make(manifest, out, mode)} did not write every record once.")
    return result


def _validators(bench, make, manifest):
    measure(*make(manifest, out := bench.fresh("validated"), "jpeg"))
    return {"validate the result": lambda: measure(*SHARDWRIGHT, "validate", out)}


def _stored(make, manifest, folder):
    if (folder / "index.json").exists():  # LitData's chunks, which only it reads.
        measure(*make(manifest, folder, "unpack"))
        yield from ((path.stem, path.read_bytes()) for path in folder.glob("*.stored"))
    for path in folder.glob("*.tfrecord"):
        for record in TFRecord().read_file(str(path)):
            fields = example.parse(record.payload)
            image = next(fields[key] for key in ("image", "jpg", "png") if key in fields)
            yield fields["id"].values[0].decode(), image.values[0]


def _psnr(bench, make, manifest):
    """Of the resize alone: the contender stores PNG, so that JPEG's own loss does not hide it."""
    measure(*make(manifest, out := bench.fresh("psnr"), "png"))
    values = []
    for name, data in _stored(make, manifest, out):
        result, source = Image.open(io.BytesIO(data)), Image.open(manifest.with_name(name))
        # Some peers ignore EXIF, which is not held against them here.
        frames = (source, ImageOps.exif_transpose(source))
        values.append(
            max(psnr(result, f.resize(result.size, Image.Resampling.LANCZOS)) for f in frames)
        )
    return f"{min(values):.1f} / {np.mean(values):.1f}"


def metadata(bench):
    """Measures what leaving the metadata out adds to a conversion that keeps each JPEG."""

    def convert(manifest, *flags):
        return measure(*SHARDWRIGHT, "convert", manifest, bench.fresh("metadata"), *flags)

    rows = []
    for job, manifest in (("800x600", bench.web_photos()), ("camera", bench.camera_photos())):
        stripped, whole = bench.interleaved(
            {
                "stripped": functools.partial(convert, manifest),
                "whole": functools.partial(convert, manifest, "--keep-metadata"),
            }
        ).values()
        ratio = stripped.seconds / whole.seconds
        rows.append([job, f"{stripped.seconds:.2f}", f"{whole.seconds:.2f}", f"{ratio:.3f}"])
    print_table(["photos", "seconds", "with --keep-metadata", "ratio"], rows)
