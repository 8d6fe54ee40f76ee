"""What an audit finds beside its peers, and what it costs."""

import csv
import functools
import io
import itertools
import json
import random
import shutil
import sys

from harness import PEERS, SHARDWRIGHT, measure, print_table, write_images
from PIL import Image, ImageEnhance, ImageOps

_CHANCE = random.Random(0)


def _cropped(image, shares):
    (width, height), (left, top, right, bottom) = image.size, shares
    return image.crop((left * width, top * height, (1 - right) * width, (1 - bottom) * height))


COPIES = {
    "resaved": lambda image: image,
    "resized": lambda image: image.resize((image.width // 2, image.height // 2)),
    "grey": ImageOps.grayscale,
    "mirrored": ImageOps.mirror,
    "turned": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "recoloured": lambda image: ImageEnhance.Brightness(
        ImageEnhance.Color(image).enhance(1.5)
    ).enhance(1.25),
    "cropped": lambda image: _cropped(image, [_CHANCE.uniform(0, 0.05) for _ in range(4)]),
    "cropped 5%": lambda image: _cropped(image, [0.05] * 4),
}


def copies(bench):
    """The photos' folder must lie beside `photos` and `near_duplicates`, with its `pairs.csv`."""
    data = bench.photos.parent
    with open(data / "near_duplicates/pairs.csv") as file:
        real = [(row["a"], row["b"]) for row in csv.DictReader(file)]
    in_pairs = {path.name for path in data.glob("near_duplicates/*/*")}
    photos = [path for path in sorted(data.glob("photos/*/*.jpg")) if path.name not in in_pairs]
    pairs = {"real pairs": [(f"real{n}-a.jpg", f"real{n}-b.jpg") for n in range(len(real))]}
    for first, kind in enumerate(COPIES):
        pairs[kind] = [(f"{n}-a.jpg", f"{n}-{first}.jpg") for n in range(first % 4, len(photos), 4)]

    def make(folder):
        (folder := folder / "images").mkdir()
        for paths, names in zip(real, pairs["real pairs"], strict=True):
            for path, name in zip(paths, names, strict=True):
                shutil.copy(data / "near_duplicates" / path, folder / name)
        for number, path in enumerate(photos):
            shutil.copy(path, folder / f"{number}-a.jpg")
        for kind, change in COPIES.items():
            for original, name in pairs[kind]:
                change(Image.open(folder / original)).save(
                    folder / name, quality=40 if kind == "resaved" else 85
                )

    folder = bench.once("copies", make) / "images"
    peer = [
        bench.python("copies", ["cleanvision==0.3.7", "scikit-learn", "PyWavelets", "tqdm"]),
        PEERS / "find_copies.py",
        folder,
    ]
    measure(peer[0], "-m", "pip", "install", "--no-deps", "imagededup==0.3.3.post2")
    commands = {"Shardwright": [*SHARDWRIGHT, "audit", folder, "--json"]}
    commands |= {
        name: [*peer, name] for name in ("cleanvision", "PHash", "DHash", "WHash", "AHash")
    }
    results = bench.interleaved({name: lambda c=c: measure(*c) for name, c in commands.items()})
    rows = []
    for name, result in results.items():
        groups = json.loads(
            result.output if name == "Shardwright" else result.output.splitlines()[-1]
        )
        groups = [one["ids"] for one in groups["findings"]] if name == "Shardwright" else groups
        found = {pair for group in groups for pair in itertools.combinations(sorted(group), 2)}
        recalls = (sum(tuple(sorted(p)) in found for p in own) / len(own) for own in pairs.values())
        false = sum(one.split("-")[0] != other.split("-")[0] for one, other in found)
        rows.append(
            [name, *(f"{recall:.0%}" for recall in recalls), false, f"{result.seconds:.1f}"]
        )
    print(f"{len(list(folder.iterdir())):,} images\n")
    print_table(["contender", *pairs, "false pairs", "seconds"], rows)


def _blends(bench, count):
    """Distinct 512x384 photos, each of two real ones."""

    def images():
        paths = sorted(bench.photos.parent.glob("photos/*/*.jpg"))
        photos = [Image.open(path).resize((768, 576), Image.Resampling.LANCZOS) for path in paths]
        for _ in range(count):
            corners = ((_CHANCE.randrange(256), _CHANCE.randrange(192)) for _ in range(2))
            cuts = (_CHANCE.choice(photos).crop((x, y, x + 512, y + 384)) for x, y in corners)
            Image.blend(*cuts, 0.5).save(data := io.BytesIO(), "JPEG", quality=90)
            yield data.getvalue()

    return (
        bench.once(f"blends-{count}", lambda folder: write_images(folder, images()))
        / "manifest.csv"
    )


def cost(bench):
    rows = []
    for name, source in (
        ("distinct", _blends(bench, 10_000)),
        ("cuts of seven photos", bench.web_photos()),
    ):
        measure(
            *SHARDWRIGHT, "convert", source, out := bench.fresh("audit"), "--resize", "short:384"
        )
        jobs = {
            job: functools.partial(measure, *SHARDWRIGHT, job, out) for job in ("validate", "audit")
        }
        checked, audited = bench.interleaved(jobs).values()
        rows.append(
            [
                name,
                f"{checked.seconds:.1f}",
                f"{audited.seconds:.1f}",
                f"{audited.seconds / checked.seconds:.2f}",
            ]
        )
    print_table(["images", "validate s", "audit s", "ratio"], rows)


def search(bench):
    rows = []
    for count in (100_000, 1_000_000):
        result = measure(
            sys.executable, PEERS / "search_alone.py", bench.photos.parent / "photos", count
        )
        rows.append(
            [
                f"{count:,}",
                f"{result.seconds:.0f}",
                f"{result.megabytes:.0f}",
                result.output.strip(),
            ]
        )
    print_table(["hashes", "seconds", "peak MB", "found"], rows)
