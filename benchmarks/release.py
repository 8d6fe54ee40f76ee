"""This checkout beside the last release, so that a regression shows."""

import functools

import rows
from harness import CHECKOUT, RELEASE, measure_with, print_table

_RESIZE = ["--resize", "short:384", "--quality", "70"]


def run(bench):
    def convert(code, manifest, flags):
        out = bench.fresh("release")
        return measure_with(code, "-m", "shardwright", "convert", manifest, out, *flags)

    released, table = bench.release(), []
    for job, manifest, flags in (
        ("2,000 800x600 photos", bench.web_photos(), _RESIZE),
        ("150 camera photos", bench.camera_photos(), _RESIZE),
        ("pass-through", bench.web_photos(), []),
        ("100,000 tiny images", rows.manifest_of(bench, 100_000), rows.LANDMARKS),
    ):
        timers = {
            code: functools.partial(convert, code, manifest, flags) for code in (CHECKOUT, released)
        }
        now, then = bench.interleaved(timers).values()
        times = (
            f"{value:.2f}" for value in (now.seconds, then.seconds, now.seconds / then.seconds)
        )
        table.append([job, *times, f"{now.megabytes:.0f}", f"{then.megabytes:.0f}"])
    print_table(["job", "seconds", RELEASE, "ratio", "peak MB", RELEASE], table)
