"""Our readers beside hand-written ones, without the time of their imports."""

import sys

from harness import PEERS, SHARDWRIGHT, measure, print_table

_PAIRS = (
    ("tf", "hand-written tf.data", "all"),
    ("torch", "`tfrecord` with Pillow", "all"),
    ("torch", "`tfrecord` with our decoder", "all"),
    ("torch", "`tfrecord` with our decoder", "one"),
    ("torch", "`tfrecord` with Pillow, at crop:224", "one"),
    ("source", "our sequential reader", "one"),
)


def run(bench):
    out = bench.fresh("readers")
    measure(
        *SHARDWRIGHT, "convert", bench.web_photos(), out, "--resize", "short:384", "--quality", "70"
    )
    measure(*SHARDWRIGHT, "convert", bench.web_photos(), whole := bench.fresh("readers-800x600"))
    rows = []
    for name, peer, cores in _PAIRS:
        result = measure(
            sys.executable,
            PEERS / "read_back.py",
            name,
            peer,
            cores,
            whole if "crop" in peer else out,
        )
        ours, theirs = (2000 / float(seconds) for seconds in result.output.split())
        rates = f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}"
        rows.append([f"`.{name}()`", peer, cores, *rates])
    print_table(["reader", "peer", "cores", "our images/s", "the peer's", "ours / peer"], rows)
