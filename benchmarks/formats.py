"""Each format beside TFRecord."""

import functools

from harness import SHARDWRIGHT, measure, print_table

_FORMATS = ("tfrecord", "arrayrecord", "webdataset", "parquet")
_RESIZE = ["--resize", "short:384", "--quality", "70"]


def run(bench):
    def convert(name):
        source, out = bench.web_photos(), bench.fresh("formats")
        return measure(*SHARDWRIGHT, "convert", source, out, "--format", name, *_RESIZE)

    results = bench.interleaved({name: functools.partial(convert, name) for name in _FORMATS})
    rows = [
        [name, f"{results['tfrecord'].seconds / result.seconds:.0%}", f"{result.megabytes:.0f}"]
        for name, result in results.items()
    ]
    print_table(["format", "of TFRecord's speed", "peak MB"], rows)
