"""Tiny images, so that the rows are the work. 4,096 files stand in for all of them."""

import json
import random
import sys

from harness import CHECKOUT, PEERS, RELEASE, SHARDWRIGHT, measure, measure_with, print_table
from PIL import Image

LANDMARKS = ["--recipe", "landmarks", "--image", "{id[0:3]}.jpg"]
_STRATIFIED = ["--folds", "5", "--stratify"]
_GROUPED = [*_STRATIFIED, "--group", "place"]


def manifest_of(bench, count, size=(16, 12), labels=81_313):
    def make(folder):
        for number in range(4096):
            pixels = random.Random(number).randbytes(4 * 4 * 3)
            Image.frombytes("RGB", (4, 4), pixels).resize(size).save(folder / f"{number:03x}.jpg")

    chance, path = random.Random(0), bench.once(f"tiny-{size[0]}", make) / "manifest.csv"
    with path.open("w") as file:
        file.write("id,landmark_id,place\n")
        file.writelines(
            f"{chance.getrandbits(64):016x},{n % labels},{chance.randrange(count // 4)}\n"
            for n in range(count)
        )
    return path


def run(bench):
    table = []
    for count, more in ((100_000, []), (1_000_000, []), (1_000_000, _GROUPED)):
        out = bench.fresh("rows")
        written = measure(
            *SHARDWRIGHT, "convert", manifest_of(bench, count), out, *LANDMARKS, *more
        )
        checked = measure(*SHARDWRIGHT, "validate", out, "--json")
        assert json.loads(checked.output)["records"] == count
        row = [f"{count:,} {' '.join(more)}".strip()]
        for one in (written, checked):
            row += [
                f"{one.seconds / count * 1e6:.0f}",
                f"{one.megabytes:.0f}",
                f"{one.own_share:.1%}",
            ]
        table.append(row)
    columns = ["µs a row", "peak MB", "serial"]
    print_table(
        ["rows", *(f"{job}: {c}" for job in ("convert", "validate") for c in columns)], table
    )


def cores(bench):
    source = manifest_of(bench, 150_000, (32, 32), 10)

    def on(cpus):
        command = ["taskset", "-c", cpus, *SHARDWRIGHT, "convert", source]
        options = ["--image", "{id[0:3]}.jpg", "--label", "landmark_id"]
        return lambda: measure(*command, bench.fresh("rows"), *options)

    results = bench.interleaved({1: on("0"), 2: on("0,1")})
    table = [
        [n, f"{one.seconds:.1f}", f"{results[1].seconds / one.seconds:.2f}", f"{one.own_share:.1%}"]
        for n, one in results.items()
    ]
    print_table(["cores", "seconds", "speed", "serial"], table)


def million(bench):
    """A million rows, beside the last release."""
    source = manifest_of(bench, 1_000_000)

    def convert(code):
        arguments = ["-m", "shardwright", "convert", source]
        return lambda: measure_with(code, *arguments, bench.fresh("rows"), *LANDMARKS)

    results = bench.interleaved({"this": convert(CHECKOUT), RELEASE: convert(bench.release())})
    table = [
        [name, f"{one.seconds:.0f}", f"{one.megabytes:.0f}", f"{one.own_share:.1%}"]
        for name, one in results.items()
    ]
    print_table(["code", "µs a row", "peak MB", "serial"], table)


def plan(bench):
    def planned(code):
        script = code / "benchmarks/peers/plan_alone.py"
        done = measure_with(code, script, source, bench.fresh("rows"), *more)
        assert int(done.output) == count
        return done

    table = []
    for count, more in ((1_000_000, _STRATIFIED), (10_000_000, _STRATIFIED), (1_000_000, _GROUPED)):
        source = manifest_of(bench, count)
        now, then = planned(CHECKOUT), planned(bench.release())
        figures = [
            *(f"{one.seconds / count * 1e6:.1f}" for one in (now, then)),
            f"{now.own_megabytes:.0f}",
            f"{now.child_megabytes:.0f}",
        ]
        table.append([f"{count:,} {' '.join(more)}", *figures, f"{now.own_share:.0%}"])
    print_table(["rows", "µs a row", RELEASE, "launcher MB", "largest worker MB", "serial"], table)
    source, out = manifest_of(bench, 100_000), bench.fresh("rows")
    held = measure(sys.executable, PEERS / "decide_alone.py", source, out, 10_000_000).output
    print(f"\nThe deciding step holds {held.strip()} bytes a row of ten million, stratified.")
    held = measure(sys.executable, PEERS / "update_alone.py", source, out, 2_000_000).output
    print(f"In an update of two million, it and the commit hold {held.strip()} bytes a row.")
