"""Tiny images, so that the rows are the work. 4,096 files stand in for all of them."""

import json
import random
import sys

from harness import CHECKOUT, PEERS, RELEASE, SHARDWRIGHT, measure, print_table, python_with
from PIL import Image

_LABELS = 81_313
_LANDMARKS = ["--recipe", "landmarks", "--image", "{id[0:3]}.jpg"]
_STRATIFIED = ["--folds", "5", "--stratify"]
_GROUPED = [*_STRATIFIED, "--group", "place"]


def manifest_of(bench, count):
    def make(folder):
        for number in range(4096):
            pixels = random.Random(number).randbytes(4 * 4 * 3)
            picture = Image.frombytes("RGB", (4, 4), pixels).resize((16, 12))
            picture.save(folder / f"{number:03x}.jpg")

    chance, path = random.Random(0), bench.once("tiny", make) / "manifest.csv"
    with path.open("w") as file:
        file.write("id,landmark_id,place\n")
        file.writelines(
            f"{chance.getrandbits(64):016x},{n % _LABELS},{chance.randrange(count // 4)}\n"
            for n in range(count)
        )
    return path


def run(bench, count=1_000_000):
    """Converts the rows beside the last release, and validates the result."""
    source, out = manifest_of(bench, count), bench.work / "out/rows"

    def convert(code):
        command = [*python_with(code), "-m", "shardwright", "convert", source]
        return measure(*command, bench.fresh("rows"), *_LANDMARKS)

    results = bench.interleaved(
        {
            f"convert, release {RELEASE}": lambda: convert(bench.release()),
            "convert": lambda: convert(CHECKOUT),
            "validate": lambda: measure(*SHARDWRIGHT, "validate", out, "--json"),
        }
    )
    assert json.loads(results["validate"].output)["records"] == count
    table = [
        [name, f"{one.seconds:.0f}", f"{one.megabytes:.0f}", f"{one.own_share:.0%}"]
        for name, one in results.items()
    ]
    print_table([f"{count:,} rows", "seconds", "peak MB", "launcher's share of CPU time"], table)


def plan(bench):
    table = []
    for count, more in ((1_000_000, _GROUPED), (10_000_000, _STRATIFIED)):
        source = manifest_of(bench, count)
        done = measure(sys.executable, PEERS / "plan_alone.py", source, bench.fresh("rows"), *more)
        assert int(done.output) == count
        figures = (done.seconds, done.own_megabytes, done.child_megabytes)
        table.append([f"{count:,} {' '.join(more)}", *(f"{figure:.0f}" for figure in figures)])
    print_table(["rows", "seconds", "launcher MB", "largest worker MB"], table)
    source, out = manifest_of(bench, 100_000), bench.fresh("rows")
    held = measure(sys.executable, PEERS / "decide_alone.py", source, out, 10_000_000).output
    print(f"\nThe deciding step holds {held.strip()} bytes a row of ten million, stratified.")
    held = measure(sys.executable, PEERS / "update_alone.py", source, out, 2_000_000).output
    print(f"In an update of two million, it and the commit hold {held.strip()} bytes a row.")
