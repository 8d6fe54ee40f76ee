"""This checkout beside the last release, so that a regression shows."""

import functools
import subprocess
import sys
from pathlib import Path

import rows
from harness import measure, print_table

RELEASE = "d41480d"
_CHECKOUT = Path(__file__).resolve().parents[1]
_RESIZE = ["--resize", "short:384", "--quality", "70"]


def run(bench):
    def unpack(folder):
        archive = subprocess.check_output(["git", "-C", _CHECKOUT, "archive", RELEASE])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)

    def convert(code, manifest, flags):
        command = [sys.executable, "-P", "-m", "shardwright", "convert", manifest]
        settings = {"PYTHONPATH": str(code), "PYTHONDONTWRITEBYTECODE": ""}
        return measure(*command, bench.fresh("release"), *flags, **settings)

    released, table = bench.once(f"release-{RELEASE}", unpack), []
    for job, manifest, flags in (
        ("2,000 800x600 photos", bench.web_photos(), _RESIZE),
        ("150 camera photos", bench.camera_photos(), _RESIZE),
        ("pass-through", bench.web_photos(), []),
        ("100,000 tiny images", rows.manifest_of(bench, 100_000), rows.LANDMARKS),
    ):
        timers = {
            code: functools.partial(convert, code, manifest, flags)
            for code in (_CHECKOUT, released)
        }
        now, then = bench.interleaved(timers).values()
        times = (
            f"{value:.2f}" for value in (now.seconds, then.seconds, now.seconds / then.seconds)
        )
        table.append([job, *times, f"{now.megabytes:.0f}", f"{then.megabytes:.0f}"])
    print_table(["job", "seconds", RELEASE, "ratio", "peak MB", RELEASE], table)
