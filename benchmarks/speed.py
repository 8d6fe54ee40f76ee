"""Whole-process speed beside the peers and the last release, on the same cores."""

import functools
import io
import sys

import numpy as np
from harness import CHECKOUT, PEERS, RELEASE, measure, print_table, python_with
from PIL import Image, ImageOps
from quality import psnr

from shardwright.containers.tfrecord import TFRecord, example

_TENSORFLOW = ["tensorflow==2.22.0", "imageio", "opencv-python-headless", "joblib"]
_BEAM = ["apache-beam[gcp]==2.78.0", "pillow", "tfrecord", "google-crc32c"]
_VIPS = ["pyvips", "pyvips-binary", "tfrecord", "google-crc32c"]
_LITDATA = ["litdata==0.2.78", "pillow"]
_IMG2DATASET = [
    "img2dataset==1.47.0", "tensorflow==2.22.0", "tensorflow-io==0.37.1", "albumentations==1.4.24",
    "opencv-python-headless==4.14.0.94", "numpy==2.4.6", "protobuf==7.37.1",
]  # fmt: skip
_OPTIONS = {
    "jpeg": ["--resize", "short:384", "--quality", "70"],
    "png": ["--resize", "short:384", "--encoding", "png"],
    "copy": [],
}
_ONLY_RESIZE = ("libvips", "tf.data, bilinear")
_ONLY_COPY = ("plain Beam with a check",)


def contenders(bench):
    """Each makes the command that converts a manifest into a folder, as jpeg, png or copy."""
    tensorflow, beam = bench.python("tensorflow", _TENSORFLOW), bench.python("beam", _BEAM)

    def script(python, name, *more):
        return lambda *arguments: [python, PEERS / name, *arguments, *more]

    def ours(code):
        command = [*python_with(code), "-m", "shardwright", "convert"]
        return lambda source, out, mode: [*command, source, out, *_OPTIONS[mode]]

    return {
        "Shardwright": ours(CHECKOUT),
        f"release {RELEASE}": ours(bench.release()),
        "libvips": script(bench.python("vips", _VIPS), "vips_pool.py"),
        "plain Beam": script(beam, "plain_beam.py"),
        "plain Beam with a check": script(beam, "plain_beam.py", "check"),
        "notebook loop": script(tensorflow, "notebook_loop.py"),
        "tf.data, Lanczos": script(tensorflow, "tf_data.py", "lanczos3"),
        "tf.data, bilinear": script(tensorflow, "tf_data.py", "bilinear"),
        "img2dataset": script(bench.python("img2dataset", _IMG2DATASET), "with_img2dataset.py"),
        "LitData": script(bench.python("litdata", _LITDATA), "with_litdata.py"),
    }


def run(bench):
    commands = contenders(bench)
    resizers = {name: make for name, make in commands.items() if name not in _ONLY_COPY}
    copiers = {name: make for name, make in commands.items() if name not in _ONLY_RESIZE}
    jobs = [
        ("800x600", bench.web_photos(), "jpeg", resizers, bench.web_photos(28)),
        ("camera", bench.camera_photos(300), "jpeg", resizers, bench.camera_photos(7)),
        ("pass-through", bench.web_photos(10_000), "copy", copiers, None),
    ]
    rows = []
    for job, manifest, mode, entrants, sample in jobs:
        count = len(manifest.read_text().splitlines()) - 1
        timers = {
            name: functools.partial(_convert, bench, make, manifest, mode)
            for name, make in entrants.items()
        }
        results = bench.interleaved(timers)
        for name, result in results.items():
            sharpness = _psnr(bench, entrants[name], sample) if sample else ""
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
