"""Runs benchmarks and prints their tables in Markdown. docs/performance.md gives the method."""

import argparse
import tempfile
from pathlib import Path

import arrays
import audits
import extracting
import formats
import frames
import labels
import quality
import readers
import rows
import scale
import shaping
import sources
import speed
import streaming
import updates
from harness import Bench

SUITES = {
    "speed": speed.run,
    "quality": quality.run,
    "memory": scale.memory,
    "large": scale.large_images,
    "rows": rows.run,
    "plan": rows.plan,
    "sources": scale.against_sources,
    "latency": scale.latency,
    "coco": scale.coco,
    "web": sources.web,
    "archives": sources.archives,
    "embedded": sources.embedded,
    "updates": updates.run,
    "copies": audits.copies,
    "audit": audits.cost,
    "search": audits.search,
    "shaping": shaping.run,
    "huge": shaping.huge,
    "frames": frames.run,
    "hour": frames.long_video,
    "labels": labels.quality,
    "model": labels.speed,
    "judging": labels.scale,
    "formats": formats.run,
    "extract": extracting.run,
    "arrays": arrays.run,
    "readers": readers.run,
    "streaming": streaming.run,
    "shuffle": streaming.shuffle,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of large JPEG photos")
    parser.add_argument("suites", nargs="*", help=f"speed (default), all, or: {', '.join(SUITES)}")
    parser.add_argument("--runs", type=int, default=3, help="interleaved runs of each (3)")
    parser.add_argument("--work", type=Path, help="keeps inputs and the peers' environments")
    given = parser.parse_args()
    if unknown := set(given.suites) - {*SUITES, "all"}:
        parser.error(f"there is no suite {min(unknown)}")
    work = given.work or Path(tempfile.gettempdir(), "shardwright-benchmarks")
    bench = Bench(given.photos.resolve(), work.resolve(), given.runs)
    for name in SUITES if "all" in given.suites else given.suites or ["speed"]:
        print(f"\n## {name}\n", flush=True)
        SUITES[name](bench)


if __name__ == "__main__":
    main()
