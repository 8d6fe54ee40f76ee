import io
import os
import pty
import re
import subprocess

import numpy as np
import pytest
from helpers import (
    COMMAND,
    encoded,
    examples,
    files,
    make_pets,
    meta,
    notes,
    photo,
    psnr,
    put,
    run,
    shards,
    succeed,
    write_csv,
)
from PIL import Image

import shardwright
from shardwright.recipe.option_table import RECIPE_OPTIONS, flag


def test_default_example_as_tensorflow_reads_it(pets, out):
    summary = shardwright.convert(pets, out)
    assert (summary.read, summary.written, summary.rejected) == (12, 12, 0)
    assert set(files(out)) == {"dataset.json", "records.index", "train-00000-of-00001.tfrecord"}
    found = {one["id"][0].decode(): one for one in examples(shards(out))}
    assert len(found) == 12
    for number in range(12):
        name = f"img/{number:03d}.jpg"
        assert found[name] == {
            "image": [(pets.parent / name).read_bytes()], "label": [number % 3],
            "id": [name.encode()], "height": [48], "width": [64],
        }  # fmt: skip
    assert meta(out)["splits"]["train"]["labels"] == {"cat": 4, "dog": 4, "emu": 4}


def test_real_photos(data, out, cli, tf):
    assert cli("convert", data / "photos", out, "--resize", "short:224").status == 0
    for one in examples(shards(out)):
        original = Image.open(data / "photos" / one["id"][0].decode())
        shape = tf.io.decode_image(one["image"][0]).shape
        assert shape == (*one["height"], *one["width"], 3)
        assert min(shape[:2]) == min(224, *original.size)
    assert shardwright.validate(out).splits["train"].labels == dict.fromkeys(
        ["daisy", "dandelion", "roses", "sunflowers", "tulips"], 75
    )


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({"resize": "short:24"}, (32, 24)),
        ({"resize": "long:16"}, (16, 12)),
        ({"resize": "short:96"}, (64, 48)),
        ({"resize": "short:96", "upscale": True}, (128, 96)),
        ({"resize": "20x30"}, (20, 30)),
        ({"resize": "crop:100"}, (100, 100)),
        ({"resize": "pad:32"}, (32, 32)),
    ],
)
def test_resize_modes(pets, out, tf, options, size):
    shardwright.convert(pets, out, **options)
    one = examples(shards(out))[0]
    assert tf.io.decode_image(one["image"][0]).shape == (size[1], size[0], 3)
    assert (*one["width"], *one["height"]) == size
    assert shardwright.validate(out).ok


@pytest.mark.parametrize("kernel", ["lanczos", "bicubic", "bilinear", "box", "nearest"])
@pytest.mark.parametrize("resizer", ["fast", "pillow"])
def test_filters_are_pillows(tmp_path, out, kernel, resizer):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8))
    put(tmp_path / "in/a.png", encoded(noise, "PNG"))
    shardwright.convert(
        tmp_path / "in", out, resize="33x21", filter=kernel, resizer=resizer, encoding="raw"
    )
    stored = np.frombuffer(examples(shards(out))[0]["image"][0], np.uint8).reshape(21, 33, 3)
    expected = np.asarray(noise.resize((33, 21), Image.Resampling[kernel.upper()]), int)
    assert np.abs(stored - expected).max() <= (1 if resizer == "fast" else 0)


@pytest.mark.parametrize("encoding", ["jpeg", "png", "webp", "raw", "tensor"])
def test_encodings(pets, out, tf, encoding):
    if encoding == "webp" and not hasattr(tf.raw_ops, "DecodeWebP"):
        pytest.skip("this TensorFlow cannot decode WebP")
    shardwright.convert(pets, out, encoding=encoding, reencode=True, no_shuffle=True)
    stored = examples(shards(out))[0]["image"][0]
    pixels = {
        "raw": lambda: tf.reshape(tf.io.decode_raw(stored, tf.uint8), (48, 64, 3)),
        "tensor": lambda: tf.io.parse_tensor(stored, tf.uint8),
    }.get(encoding, lambda: tf.io.decode_image(stored, 3, expand_animations=False))()
    assert psnr(pixels, Image.open(pets.parent / "img/000.jpg")) > (
        30 if encoding in ("jpeg", "webp") else 90
    )
    assert shardwright.validate(out).ok


def test_reencoding_drops_metadata(tmp_path, out):
    put(tmp_path / "in/a.jpg", encoded(photo(0), orientation=1, comment="where I live"))
    shardwright.convert(tmp_path / "in", out, reencode=True)
    stored = examples(shards(out))[0]["image"][0]
    assert b"where I live" not in stored and not Image.open(io.BytesIO(stored)).getexif()


@pytest.mark.parametrize("compression", ["none", "gzip", "zlib"])
def test_bytes_depend_on_neither_workers_nor_place(tmp_path, compression):
    results = []
    for workers in (1, 2, 7):
        source = make_pets(tmp_path / f"in{workers}", 40)
        out = tmp_path / f"out{workers}"
        shardwright.convert(
            source, out, resize="short:20", shards=3, workers=workers, compression=compression
        )
        results.append(files(out))
    assert results[0] == results[1] == results[2]
    assert len(examples(shards(out), compression.upper().replace("NONE", ""))) == 40


def test_shuffle_is_seeded_and_mixes_sorted_classes(tmp_path):
    put(tmp_path / "a.jpg", encoded(photo(0)))
    rows = [("a.jpg", n, "cat" if n < 100 else "dog") for n in range(200)]
    source = write_csv(tmp_path / "m.csv", [("path", "id", "label"), *rows])

    def order(name, **options):
        shardwright.convert(source, tmp_path / name, shards=2, **options)
        return [int(one["id"][0]) for one in examples(shards(tmp_path / name))]

    first = order("a")
    assert sorted(first) == order("b", no_shuffle=True) == list(range(200))
    assert first != order("c", seed=1)
    assert 35 < sum(number < 100 for number in first[:100]) < 65


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        (
            {"records_per_shard": 5},
            {f"train-0000{n}-of-00003.tfrecord": c for n, c in enumerate([5, 5, 2])},
        ),
        ({"shards": 2, "name": "kaggle"}, {f"train-0000{n}-of-00002-6.tfrec": 6 for n in range(2)}),
        ({"shards": 99, "name": "x/{shard}.tfrec"}, {f"x/{n}.tfrec": 1 for n in range(12)}),
    ],
)
def test_shard_names_and_sizes(pets, out, options, counts):
    shardwright.convert(pets, out, **options)
    assert {str(p.relative_to(out)): len(examples([p])) for p in shards(out)} == counts


def test_default_shards_hold_100_to_200_mb():
    from shardwright.planning.sizes import shard_sizes
    from shardwright.recipe.model import Shards

    for record_bytes in (5_000, 33_000, 110_000, 4_000_000):
        sizes = shard_sizes(5_000_000, "train", Shards(), record_bytes)
        assert sum(sizes) == 5_000_000 and 99e6 < sizes[0] * record_bytes <= 200e6


def test_columns_templates_and_kept_cells(tmp_path, out):
    put(tmp_path / "pics/a/ab.jpg", encoded(photo(0)))
    source = write_csv(
        tmp_path / "m.csv",
        [("Name", "Kind", "Age", "Mass", "Tame", "Note"), ("ab", "x", "3.0", "1.5", "Yes", "007")],
    )
    keep = ["Age:int", "Mass:float", "Tame:bool", "Note"]
    shardwright.convert(
        source,
        out,
        image="{name[0]}/{Name}.jpg",
        image_root=tmp_path / "pics",
        label="kind",
        id="name",
        keep=keep,
    )
    (one,) = examples(shards(out))
    assert [one[key] for key in ("id", "Age", "Mass", "Tame", "Note")] == [
        [b"ab"],
        [3],
        [1.5],
        [1],
        [b"007"],
    ]


def test_every_row_is_written_or_listed(pets, out, cli):
    whole = (pets.parent / "img/003.jpg").read_bytes()
    (pets.parent / "img/000.jpg").unlink()
    put(pets.parent / "img/001.jpg", b"")
    put(pets.parent / "img/002.jpg", "<!DOCTYPE html><html>404</html>")
    put(pets.parent / "img/003.jpg", whole[:-200])
    failed = cli("convert", pets, out)
    assert failed.status == 1 and "--max-rejected" in failed.err
    assert not (out / "dataset.json").exists() and not shardwright.validate(out).ok
    assert [(n["row"], n["reason"]) for n in notes(out)] == [
        ("2", "missing_file"), ("3", "empty_file"), ("4", "not_an_image"), ("5", "undecodable"),
    ]  # fmt: skip
    assert cli("convert", pets, out, "--max-rejected", "3").status == 1
    assert "kept 1 shard" in cli("convert", pets, out, "--max-rejected", "34%").out
    assert meta(out)["rows"] == {"read": 12, "written": 8, "rejected": 4, "filtered": 0}
    assert shardwright.validate(out).ok


def test_no_usable_row(pets, out, tmp_path):
    with pytest.raises(shardwright.DataError, match="12 of 12"):
        shardwright.convert(pets, out, labels=put(tmp_path / "l.txt", "fox\n"), max_rejected="100%")
    assert {n["reason"] for n in notes(out)} == {"unknown_label"}


def test_filters_are_listed_and_are_no_failures(tmp_path, out):
    for name, size in {
        "ok": (40, 40),
        "small": (10, 12),
        "long": (200, 30),
        "fine": (50, 40),
    }.items():
        put(tmp_path / f"in/{name}.jpg", encoded(photo(0, size)))
    shardwright.convert(
        tmp_path / "in", out, min_side=20, max_aspect=3, limit=3, no_shuffle=True, max_rejected=0
    )
    assert {n["id"]: n["reason"] for n in notes(out, "filtered")} == {
        "long.jpg": "max_aspect",
        "small.jpg": "limit",
    }
    shardwright.convert(tmp_path / "in", out, min_side=20, overwrite=True)
    assert [n["reason"] for n in notes(out, "filtered")] == ["min_side"]
    assert shardwright.validate(out).rows == {"read": 4, "written": 3, "rejected": 0, "filtered": 1}


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--image", "pth"], "Did you mean 'path'"),
        (["--label", "breed"], "Choose from: path, label"),
        (["--image-root", "nowhere"], "nowhere/img/000.jpg"),
        (["--resise", "short:3"], "Did you mean --resize"),
        (["--dry_run"], "Did you mean --dry-run"),
        (["--resize", "224"], "short:384"),
        (["--resize", "short:0"], "from 1 to"),
        (["--quality", "101"], "--quality"),
        (["--encoding", "gif"], "jpeg"),
        (["--max-rejected", "lots"], "like 1%"),
        (["--name", "../{shard}"], "inside the output"),
        (["--name", "{split.__class__}"], "template over"),
        (["--name", "a.tfrec", "--shards", "2"], "Two shards"),
        (["--shards", "2", "--records-per-shard", "2"], "not both"),
        (["--split", "train=0.5,val=0.2"], "add up to 0.7"),
        (["--stratify"], "--split"),
        (["--keep", "label"], "already"),
        (["--keep", "path:date"], "bool, float, int, text"),
        (["--labels", "absent.txt"], "does not exist"),
        (["--workers", "0"], "1 or more"),
        (["--recipe", "flower"], "Did you mean 'flowers'"),
        (["--text-encoding", "klingon"], "cp1252"),
        (["--runner", "Nonsense"], "DataflowRunner"),
        (["--image", "{path.__class__}"], "no column"),
        (["--image", "{path!r}"], "no column"),
        (["--image", "{path[__class__]}"], "not a template"),
    ],
)
def test_a_wrong_call_says_what_to_do(pets, out, cli, options, said):
    result = cli("convert", pets, out, *options)
    assert result.status == 2 and said in result.err and not result.out
    assert not out.exists() or not files(out)


def test_dry_run_writes_nothing(pets, out, cli):
    result = cli("convert", pets, out, "--dry-run", "--folds", "2", "--stratify")
    assert result.status == 0 and not out.exists()
    for said in (
        "path, label",
        "3: cat (0), dog (1), emu (2)",
        "fold0 6, fold1 6",
        "kB",
        str(pets.parent / "img/000.jpg"),
    ):
        assert said in result.out


def test_the_command_is_quiet_and_light(pets, out):
    result = run(COMMAND[0], "-X", "importtime", *COMMAND[1:], "convert", pets, out)
    said = [line for line in result.err.splitlines() if not line.startswith("import time")]
    assert said == ["Converting ..."] and result.out.startswith("Wrote 12 of 12 rows")
    assert "apache_beam" in result.err and " tensorflow\n" not in result.err
    assert (
        "apache_beam"
        not in run(COMMAND[0], "-X", "importtime", *COMMAND[1:], "convert", "--help").err
    )


def test_a_terminal_gets_a_bar(tmp_path, out):
    import termios

    put(tmp_path / "a.jpg", encoded(photo(0, (900, 700))))
    source = write_csv(tmp_path / "m.csv", [["path"], *[["a.jpg"]] * 500])
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    with subprocess.Popen(
        [*COMMAND, "convert", source, out, "--resize", "short:600"], stderr=theirs
    ) as job:
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
            raise OSError
    assert job.returncode == 0 and b"/500 [" in shown and b"rows/s" in shown and b"<" in shown


@pytest.mark.parametrize(
    ("given", "hint"),
    [
        (["--dedupe"], "See --help-all."),
        (["--updat"], "See --help-all."),
        (["--resise"], "Did you mean --resize?"),
        (["--runer"], "Did you mean --runner?"),
        (["--runner", "DataflowRunner", "--temp-location"], "Did you mean --temp_location?"),
    ],
)
def test_a_suggested_option_does_something(pets, out, cli, given, hint):
    result = cli("convert", pets, out, *given)
    assert result.status == 2 and result.err.endswith(f"{hint}\n")


def test_an_idle_beam_option_is_named(pets, out, cli):
    result = cli("convert", pets, out, "--update")
    assert result.status == 0 and "--update is for Dataflow, and does nothing here" in result.err


def test_the_short_help_has_a_dozen_options_and_the_long_one_all():
    usual, every = (
        set(re.findall(r"^  (?:-h, )?(--[\w-]+)", succeed(*COMMAND, "convert", flag), re.M))
        for flag in ("--help", "--help-all")
    )
    assert (
        len(usual - {"--help-all"}) == 12 and {"--resize", "--split", "--help-all"} < usual < every
    )
    assert {flag(name) for name in RECIPE_OPTIONS} < every
