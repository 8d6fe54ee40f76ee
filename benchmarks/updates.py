"""An update beside a fresh conversion of the same source."""

import os
import shutil

from harness import SHARDWRIGHT, measure, print_table


def run(bench):
    photos = bench.web_photos(20_000)
    header, *lines = photos.read_text().splitlines(keepends=True)
    # A few of the random cuts are the same.
    distinct = {hash((photos.parent / line.split(",")[0]).read_bytes()): line for line in lines}
    lines = list(distinct.values())
    manifest, out = bench.fresh("update-source") / "manifest.csv", bench.work / "out" / "update"
    command = [*SHARDWRIGHT, "convert", manifest, out, "--image-root", photos.parent]
    command += ["--resize", "short:384", "--split", "train=0.8,val=0.2"]

    def convert(listed, *options):
        manifest.write_text("".join([header, *listed]))
        os.sync()  # Or this run would pay for the last one's writes.
        return measure(*command, *options)

    def fresh(listed):
        shutil.rmtree(out, ignore_errors=True)
        return convert(listed)

    def grown(*options):
        convert([line for at, line in enumerate(lines) if at % 20 != 7])
        return convert(lines, *options)

    copies = [f"./{line}" for line in lines[::200]]
    results = bench.interleaved(
        {
            "fresh, with 100 copies": lambda: fresh([*lines, *copies]),
            "fresh": lambda: fresh(lines),
            "nothing changed": lambda: convert(lines),
            "5% new": grown,
            "5% new, `--base`": lambda: grown("--base", out),
        }
    )
    table = [
        [
            name,
            f"{r.seconds:.1f}",
            f"{r.seconds / results['fresh'].seconds:.2f}",
            f"{r.megabytes:.0f}",
        ]
        for name, r in results.items()
    ]
    print_table(["job", "seconds", "of a fresh run", "peak MB"], table)
    for name in ("*.ledger", "history"):
        size = sum(path.stat().st_size for path in out.rglob(name))
        print(f"{name}: {size / len(lines):.0f} bytes a row")
