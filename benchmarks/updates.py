"""An update beside a fresh conversion of the same source."""

import shutil

from harness import SHARDWRIGHT, measure, print_table


def run(bench):
    photos = bench.web_photos(10_000)
    header, *lines = photos.read_text().splitlines(keepends=True)
    # A few of the random cuts are the same.
    distinct = {hash((photos.parent / line.split(",")[0]).read_bytes()): line for line in lines}
    lines = list(distinct.values())
    manifest, out = bench.fresh("update-source") / "manifest.csv", bench.work / "out" / "update"
    command = [*SHARDWRIGHT, "convert", manifest, out, "--image-root", photos.parent]
    command += ["--resize", "short:384", "--split", "train=0.8,val=0.2"]

    def convert(listed):
        manifest.write_text("".join([header, *listed]))
        return measure(*command)

    def fresh(listed):
        shutil.rmtree(out, ignore_errors=True)
        return convert(listed)

    def grown():
        convert([line for at, line in enumerate(lines) if at % 20 != 7])
        return convert(lines)

    copies = [f"./{line}" for line in lines[::100]]
    results = bench.interleaved(
        {
            "fresh, with 100 copies": lambda: fresh([*lines, *copies]),
            "fresh": lambda: fresh(lines),
            "nothing changed": lambda: convert(lines),
            "5% new": grown,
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
