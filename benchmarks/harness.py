"""Builds inputs and environments once, and times whole processes."""

import contextlib
import io
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
from PIL import Image, ImageOps

PEERS = Path(__file__).parent / "peers"
CHECKOUT = PEERS.resolve().parents[1]
RELEASE = "d41480d"
SHARDWRIGHT = [sys.executable, "-m", "shardwright"]
_SETTINGS = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "WANDB_MODE": "disabled",
    "PYTHONDONTWRITEBYTECODE": "",  # Or a checkout would be compiled again in every run.
}


@dataclass
class Measured:
    seconds: float
    megabytes: float
    output: str = ""
    own_megabytes: float = 0
    child_megabytes: float = 0
    """The peaks of the first process, and of the largest that it started."""
    own_share: float = 0
    """Of all processor time, the first process's."""


@dataclass
class Bench:
    photos: Path
    work: Path
    runs: int

    def once(self, name, make):
        """The folder `name`, which `make` fills the first time."""
        folder = self.work / name
        if not (folder / ".done").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            make(folder)
            (folder / ".done").touch()
        return folder

    def python(self, name, requirements):
        def install(folder):
            venv.create(folder, with_pip=True)
            subprocess.run([folder / "bin/pip", "install", "-q", *requirements], check=True)

        return self.once(f"env-{name}", install) / "bin/python"

    def release(self):
        """The folder that holds the last release's code."""

        def unpack(folder):
            archive = subprocess.check_output(["git", "-C", CHECKOUT, "archive", RELEASE])
            subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)

        return self.once(f"release-{RELEASE}", unpack)

    def originals(self):
        found = [p for p in sorted(self.photos.rglob("*")) if p.suffix.lower() in (".jpg", ".jpeg")]
        return found or sys.exit(f"{self.photos} holds no JPEG.")

    def camera_photos(self, count=150):
        def make(folder):
            originals = self.originals()
            write_images(folder, (originals[n % len(originals)].read_bytes() for n in range(count)))

        return self.once(f"camera-{count}", make) / "manifest.csv"

    def web_photos(self, count=2000):
        """Different 800x600 cuts of the originals, at quality 90."""

        def cuts():
            chance, sources = random.Random(0), []
            for path in self.originals()[:50]:
                upright = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
                sources.append(ImageOps.cover(upright, (1200, 1000), Image.Resampling.LANCZOS))
            for number in range(count):
                source = sources[number % len(sources)]
                x, y = chance.randint(0, source.width - 800), chance.randint(0, source.height - 600)
                source.crop((x, y, x + 800, y + 600)).save(data := io.BytesIO(), "JPEG", quality=90)
                yield data.getvalue()

        return self.once(f"web-{count}", lambda f: write_images(f, cuts())) / "manifest.csv"

    def fresh(self, name):
        shutil.rmtree(folder := self.work / "out" / name, ignore_errors=True)
        folder.mkdir(parents=True)
        return folder

    def interleaved(self, contenders):
        """Each contender is a function that makes one measurement. Gives the medians."""
        rounds = [{name: once() for name, once in contenders.items()} for _ in range(self.runs)]
        return {
            name: replace(
                rounds[-1][name],
                seconds=statistics.median(results[name].seconds for results in rounds),
                megabytes=statistics.median(results[name].megabytes for results in rounds),
            )
            for name in contenders
        }


def write_images(folder, images):
    rows = ["path,label"]
    for number, data in enumerate(images):
        (folder / f"{number:06d}.jpg").write_bytes(data)
        rows.append(f"{number:06d}.jpg,{number % 10}")
    (folder / "manifest.csv").write_text("\n".join(rows) + "\n")


def measure(*command, **environment):
    """Wall time from start to exit, and the peak memory of the process and its children."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        os.sync()  # Or this run would pay for the last one's writes.
        started, before = time.perf_counter(), sum(os.times()[2:4])
        process = psutil.Popen(
            list(map(str, command)),
            stdout=output,
            stderr=log,
            env=os.environ | _SETTINGS | environment,
        )
        peak = own = child = own_seconds = polls = 0
        while process.poll() is None:
            if polls % 10 == 0:
                with contextlib.suppress(psutil.Error, OSError, StopIteration):
                    own, children = _peak(process), process.children(recursive=True)
                    own_seconds = sum(process.cpu_times()[:2])
                    child = max([child, *map(_peak, children)])
                    peak = max(peak, own + sum(one.memory_info().rss for one in children))
            polls += 1
            time.sleep(0.01)
        seconds = time.perf_counter() - started
        output.seek(0), log.seek(0)
        if process.returncode:
            sys.exit(f"{command} failed:\n{output.read()[-1000:]}{log.read()[-3000:]}")
        share = own_seconds / (sum(os.times()[2:4]) - before)
        return Measured(seconds, peak / 1e6, output.read(), own / 1e6, child / 1e6, share)


def python_with(code):
    """Returns the command that starts Python with the Shardwright in the folder `code`."""
    return ["env", f"PYTHONPATH={code}", sys.executable, "-P"]


def _peak(process):
    """Linux keeps a process's true peak, which polling could miss."""
    status = Path(f"/proc/{process.pid}/status")
    if not status.exists():
        return process.memory_info().rss
    line = next(line for line in status.read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) * 1024


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
