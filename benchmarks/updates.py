"""An update beside a fresh conversion of the same source."""

import os
import shutil

from harness import SHARDWRIGHT, measure, print_table


def run(bench):
    print_table(
        ["job", "seconds", "of a fresh run", "peak MB", "ledger bytes a row"], _rows(bench, 20_000)
    )


def _rows(bench, count):
    photos = bench.web_photos(count)
    lines = photos.read_text().splitlines(keepends=True)
    manifest, out = bench.fresh("update-source") / "manifest.csv", bench.work / "out" / "update"
    command = [*SHARDWRIGHT, "convert", manifest, out, "--image-root", photos.parent]
    command += ["--resize", "short:384", "--split", "train=0.8,val=0.2"]

    def convert(listed, *options):
        manifest.write_text("".join(listed))
        os.sync()  # Or this run would pay for the last one's writes.
        return measure(*command, *options)

    def fresh():
        shutil.rmtree(out, ignore_errors=True)
        return convert(lines)

    def grown(*options):
        convert([line for at, line in enumerate(lines) if at % 20 != 7])
        return convert(lines, *options)

    results = bench.interleaved(
        {
            "fresh": fresh,
            "nothing changed": lambda: convert(lines),
            "5% new": grown,
            "5% new, `--base`": lambda: grown("--base", out),
        }
    )
    ledger = sum(path.stat().st_size for path in out.rglob("*.ledger")) / count
    return [
        [
            name,
            f"{r.seconds:.1f}",
            f"{r.seconds / results['fresh'].seconds:.2f}",
            f"{r.megabytes:.0f}",
            f"{ledger:.0f}",
        ]
        for name, r in results.items()
    ]
