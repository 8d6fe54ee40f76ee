"""Video frames and aspect buckets beside the usual loops, and the memory for a long video."""

import functools
import shutil
import sys

import av
import numpy as np
from harness import PEERS, SHARDWRIGHT, measure, print_table
from PIL import Image, ImageOps

from shardwright.containers.tfrecord import TFRecord

_RATE, _SECONDS = 30, 20
# x264's own settings, and a phone's, which has a key frame every second and no B-frames.
_ENCODERS = {"web": {"preset": "faster"}, "phone": {"preset": "faster", "g": "30", "bf": "0"}}


def _clip(bench, kind):
    """Twenty seconds of 1280x720 that pan over a photo, with a camera's noise."""

    def make(folder):
        photo = ImageOps.cover(Image.open(bench.originals()[0]).convert("RGB"), (2600, 1400))
        pixels, chance = np.asarray(photo), np.random.default_rng(0)
        grain = chance.integers(0, 6, (800, 1400, 1), np.uint8)
        with av.open(str(folder / "clip.mp4"), "w") as container:
            stream = container.add_stream("libx264", _RATE, _ENCODERS[kind])
            stream.width, stream.height = 1280, 720
            for number in range(_RATE * _SECONDS):
                y, x = chance.integers(0, 80, 2)
                cut = pixels[number : number + 720, 2 * number : 2 * number + 1280].clip(0, 250)
                frame = av.VideoFrame.from_ndarray(cut + grain[y : y + 720, x : x + 1280], "rgb24")
                container.mux(stream.encode(frame))
            container.mux(stream.encode())

    return bench.once(f"clip-{kind}", make) / "clip.mp4"


def _videos(bench, kind, count=30):
    def make(folder):
        for number in range(count):
            shutil.copy(_clip(bench, kind), folder / f"{number}.mp4")
        rows = "".join(f"{number}.mp4,{number % 10}\n" for number in range(count))
        (folder / "manifest.csv").write_text("path,label\n" + rows)

    return bench.once(f"videos-{kind}", make) / "manifest.csv"


def _compare(bench, job, source, options, peer, modes):
    counts = set()

    def timed(*command):
        out = bench.fresh("frames")
        result = measure(*(out if word is None else word for word in command))
        shards = map(str, out.glob("*.tfrecord"))
        counts.add(sum(1 for path in shards for _ in TFRecord().read_file(path)))
        return result

    command = [*SHARDWRIGHT, "convert", source, None, "--quality", 70, *options]
    contenders = {"ours": functools.partial(timed, *command)} | {
        mode: functools.partial(timed, sys.executable, PEERS / peer, source, None, mode)
        for mode in modes
    }
    ours, *loops = bench.interleaved(contenders).values()
    (records,) = counts
    ratios = ", ".join(f"{loop.seconds / ours.seconds:.2f}" for loop in loops)
    return [job, f"{records / ours.seconds:.0f}", ratios, f"{ours.megabytes:.0f}"]


def run(bench):
    rows = [
        _compare(
            bench, f"30 {kind} videos at 2fps", _videos(bench, kind), ["--frames", "2fps"],
            "frames_loop.py", ["read", "grab"],
        )
        for kind in _ENCODERS
    ]  # fmt: skip
    for job, source, side in (
        ("150 camera photos into buckets:1024", bench.camera_photos(), 1024),
        ("2,000 photos of 800x600 into buckets:512", bench.web_photos(), 512),
    ):
        options = ["--resize", f"buckets:{side}", "--upscale"]
        rows.append(_compare(bench, job, source, options, "buckets_loop.py", [side]))
    print_table(["job", "our records/s", "ours / the loop (read, grab)", "our peak MB"], rows)


def long_video(bench, repeats=180):
    """An hour of the clip, whose packets are repeated and not encoded again."""

    def make(folder):
        clip = str(_clip(bench, "web"))
        with av.open(str(folder / "hour.mp4"), "w") as container, av.open(clip) as first:
            stream = container.add_stream_from_template(first.streams.video[0])
            for repeat in range(repeats):
                with av.open(clip) as source:
                    for packet in (one for one in source.demux() if one.size):
                        shift = int(repeat * _SECONDS / packet.time_base)
                        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                        packet.stream = stream
                        container.mux(packet)

    path = bench.once("hour", make) / "hour.mp4"
    result = measure(*SHARDWRIGHT, "convert", path, bench.fresh("hour"), "--frames", "2fps")
    sizes = (path.stat().st_size / 1e6, result.seconds, result.megabytes, result.child_megabytes)
    header = ["video MB", "seconds", "peak MB of all processes", "of the largest worker"]
    print_table(header, [[f"{value:,.0f}" for value in sizes]])
