import json
import shutil

import numpy as np
import pytest
from helpers import ROOT, encoded, examples, files, make_pets, meta, photo, put, shards, write_csv
from PIL import Image
from test_web import Site

import shardwright
from shardwright.features.image import ImageFeature

SPLIT = {"split": "train=0.6,val=0.4", "resize": "short:16"}


def tree(folder, counts, start=0):
    seeds = iter(range(start, start + 10_000))
    for label, count in counts.items():
        for seed in (next(seeds) for _ in range(count)):
            put(folder / label / f"{seed}.jpg", encoded(photo(seed)))
    return folder


def held(folder):
    """By id, the split and the label's number, as TensorFlow reads them."""
    return {
        one["id"][0].decode(): (path.name.split("-")[0], *one.get("label", [None]))
        for path in shards(folder)
        for one in examples([path])
    }


def counts(summary):
    kinds = ("added", "removed", "changed", "relabelled", "moved", "renamed")
    return {kind: n for kind in kinds if (n := getattr(summary.changes, kind))}


def assert_fresh(source, out, **options):
    shutil.rmtree(other := out.with_name("fresh"), ignore_errors=True)
    shardwright.convert(source, other, **options)
    assert files(out) == files(other)


@pytest.fixture
def src(tmp_path):
    return tree(tmp_path / "src", {"cat": 10, "dog": 10, "emu": 10})


@pytest.mark.parametrize(
    "options",
    [{}, {"batch": 4}, {"compression": "gzip"}, {"no_shuffle": True, "index": True}],
    ids=str,
)
@pytest.mark.usefixtures("in_this_process")
def test_only_new_and_changed_images_are_decoded(src, out, options, monkeypatch):
    options = options | {"resize": "short:16", "shards": 3}
    assert shardwright.convert(src, out, **options).changes is None
    tree(src, {"dog": 2}, 100)
    put(src / "cat/5.jpg", encoded(photo(200)))
    (src / "cat/6.jpg").unlink()
    (src / "cat/7.jpg").rename(src / "emu/other.jpg")
    (src / "dog/12.jpg").touch()
    opened, open_image = [], ImageFeature._open
    monkeypatch.setattr(
        ImageFeature, "_open", lambda *a: opened.append(a[2].row.id) or open_image(*a)
    )
    done = shardwright.convert(src, out, **options)
    assert done.decoded == 3 and {*opened[5:]} == {"dog/100.jpg", "dog/101.jpg", "cat/5.jpg"}
    assert counts(done) == {"added": 2, "removed": 1, "changed": 1, "relabelled": 1, "renamed": 1}
    assert_fresh(src, out, **options)
    again = shardwright.convert(src, out, **options)
    assert (again.decoded, again.reused_shards, counts(again)) == (0, 3, {})
    assert not list((out / ".shardwright").glob("scratch/*"))


def test_cells_and_boxes_change_without_decoding(tmp_path, out):
    for n in range(4):
        put(tmp_path / f"{n}.jpg", encoded(photo(n), orientation=6 if n == 1 else None))

    def manifest(*rows):
        return write_csv(
            tmp_path / "m.csv", [("image", "label", "x", "y", "w", "h", "split"), *rows]
        )

    rows = [[f"{n}.jpg", "cat", 1, 2, 20, 30, "train"] for n in range(4)]
    options = {"recipe": "detection", "resize": "crop:24"}
    shardwright.convert(manifest(*rows), out, **options)
    rows[1][2], rows[2][1], rows[3][6] = 9, "dog", "val"
    done = shardwright.convert(source := manifest(*rows), out, **options)
    assert (done.decoded, counts(done)) == (0, {"changed": 2, "relabelled": 1, "moved": 1})
    assert_fresh(source, out, **options)


def test_masks_and_arrays_are_copied_and_keep_their_warnings(tmp_path, out):
    rows = [(f"{n}.jpg", f"{n}.png", f"{n}.npy") for n in range(4)]
    for n, (image, mask, array) in enumerate(rows):
        put(tmp_path / image, encoded(photo(n)))
        Image.new("L", (64, 48), n % 2).save(tmp_path / mask)
        np.save(tmp_path / array, np.full((2, 2), n))
    recipe = put(
        tmp_path / "r.toml",
        '[features.image]\ntype="image"\n[features.mask]\ntype="mask"\n'
        '[features.bands]\ntype="array"\nfrom="bands"',
    )
    source = write_csv(tmp_path / "m.csv", [("image", "mask", "bands"), *rows])
    shardwright.convert(source, out, recipe)
    Image.new("L", (64, 48), 0).save(tmp_path / "1.png")
    done = shardwright.convert(source, out, recipe)
    assert (done.decoded, counts(done)) == (1, {"changed": 1})
    assert not any("nothing but 0" in warning for warning in done.warnings)
    assert_fresh(source, out, recipe=recipe)


def test_other_pixel_settings_copy_nothing_and_other_columns_copy_all(pets, out):
    shardwright.convert(pets, out, resize="short:16")
    assert (
        shardwright.convert(
            pets, out, resize="short:16", keep="path", seed=4, overwrite=True
        ).decoded
        == 0
    )
    done = shardwright.convert(pets, out, resize="short:16", quality=50, overwrite=True)
    assert (done.decoded, counts(done)) == (12, {"changed": 12})
    assert shardwright.convert(pets, out, resize="short:16", quality=50, fresh=True).decoded == 12


@pytest.mark.parametrize("harm", ["flip", "swap", "remove", "ledger", "no ledger"])
@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}], ids=str)
def test_damage_is_never_copied(src, out, harm, options):
    options = options | {"shards": 2, "encoding": "raw", "resize": "8x8"}
    shardwright.convert(src, out, **options)
    one, other = shards(out)
    data, ledger = one.read_bytes(), min(out.rglob("*.ledger"))
    if harm == "flip":
        one.write_bytes(data[:900] + bytes([data[900] ^ 1]) + data[901:])
    elif harm == "swap":
        one.write_bytes(other.read_bytes()), other.write_bytes(data)
    elif harm == "ledger":
        ledger.write_bytes(ledger.read_bytes()[:-9])
    else:
        (one if harm == "remove" else ledger).unlink()
    tree(src, {"cat": 1}, 100)
    done = shardwright.convert(src, out, **options)
    assert counts(done) == {"added": 1}
    assert done.decoded == 31 if "ledger" in harm else "made again" in done.warnings[-1]
    assert_fresh(src, out, **options)


def test_the_ledger_is_small(src, out):
    shardwright.convert(src, out)
    ids = sum(map(len, held(out)))
    assert sum(path.stat().st_size for path in out.rglob("*.ledger")) - ids < 100 * 30


@pytest.mark.parametrize("base", ["itself", "elsewhere", "without its working folder"])
def test_a_base_keeps_splits_and_numbers(src, out, base, tmp_path):
    shardwright.convert(src, old := out if base == "itself" else tmp_path / "old", **SPLIT)
    if base.startswith("without"):
        shutil.rmtree(old / ".shardwright")
    before, untouched = held(old), {p: p.read_bytes() for p in old.rglob("*") if p.is_file()}
    (src / "cat").rename(src / "lynx")
    shutil.rmtree(src / "emu")
    tree(src, {"ant": 5}, 100)
    planned = shardwright.convert(src, out, base=old, dry_run=True, **SPLIT)
    done = shardwright.convert(src, out, base=old, **SPLIT)
    assert done.decoded == (25 if base.startswith("without") else 5) and not done.warnings[1:]
    assert planned.splits == done.splits
    assert counts(done) == {"added": 5, "removed": 10, "relabelled": 10, "renamed": 10}
    assert meta(out)["vocabulary"] == {"lynx": 0, "dog": 1, "emu": 2, "ant": 3}
    after = {name.replace("lynx", "cat"): place for name, place in held(out).items()}
    assert all(after[name] == before[name] for name in before if not name.startswith("emu"))
    assert shardwright.validate(out, against_sources=True).ok
    first = files(out)
    assert shardwright.convert(src, out, base=old, **SPLIT).decoded == 0 and files(out) == first
    assert base == "itself" or untouched == {
        p: p.read_bytes() for p in old.rglob("*") if p.is_file()
    }


def test_an_unchanged_source_gives_its_base_again(src, out, tmp_path):
    shardwright.convert(src, out, stratify=True, **SPLIT)
    done = shardwright.convert(src, tmp_path / "next", base=out, resize="short:16")
    assert files(out) == files(tmp_path / "next") and "base's shares" in done.warnings[0]


def test_new_rows_restore_shares_strata_and_groups(tmp_path, out):
    def manifest(count):
        rows = [(f"{n}.jpg", "ab"[n % 2], n % 20 if n < 30 else n // 4) for n in range(count)]
        for n in range(count):
            put(tmp_path / f"{n}.jpg", encoded(photo(n, (8, 8))))
        return write_csv(tmp_path / f"{count}.csv", [("path", "label", "who"), *rows]), rows

    options = {"stratify": True, "group": "who"}
    shardwright.convert(manifest(20)[0], out, split="train=0.5,val=0.5", **options)
    before, (source, rows) = held(out), manifest(200)
    shardwright.convert(source, out, base=out, split="train=0.8,val=0.2", overwrite=True, **options)
    after = held(out)
    assert before.items() <= after.items()
    assert len({(who, after[path][0]) for path, _, who in rows}) == len({row[2] for row in rows})
    assert all(abs(n - 20) <= 2 for n in meta(out)["splits"]["val"]["labels"].values())


@pytest.mark.parametrize("source_too", [False, True])
def test_renaming_and_merging(src, out, source_too):
    shardwright.convert(src, out)
    if source_too:
        (src / "cat").rename(src / "lynx")
    for _ in range(2):
        done = shardwright.convert(src, out, base=out, rename_label=["cat=lynx", "emu=dog"])
        assert meta(out)["splits"]["train"]["labels"] == {"lynx": 10, "dog": 20}
        assert done.decoded == 0 and shardwright.validate(out, against_sources=True).ok
    tree(src, {"ant": 1}, 100)
    shardwright.convert(src, out, base=out, rename_label={"cat": "lynx", "emu": "dog"})
    assert meta(out)["vocabulary"] == {"lynx": 0, "dog": 1, "emu": 2, "ant": 3}


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--rename-label", "cta=x"], "Did you mean 'cat'"),
        (["--rename-label", "cat"], "OLD=NEW"),
        (["--rename-label", "cat=dog", "--rename-label", "dog=cat"], "two runs"),
        (["--max-removed", "some"], "neither a count"),
        (["--append", "--limit", "3"], "--range"),
        (["--append", "--base", "other"], "another --base"),
        (["--base", "nowhere"], "is not a dataset"),
    ],
)
def test_mistakes(src, out, cli, flags, said):
    result = cli("convert", src, out, *flags)
    assert result.status == 2 and said in result.err


def test_the_source_s_own_decisions_yield_to_the_base_aloud(tmp_path, out):
    make_pets(tmp_path)

    def manifest(name, *rows):
        rows = [(f"img/{n:03d}.jpg", *row) for n, row in enumerate(rows)]
        return write_csv(tmp_path / name, [("path", "label", "split", "coat"), *rows])

    first = manifest("1.csv", ("7", "train", "red"), ("3", "val", "tan"), ("", "test", "tan"))
    shardwright.convert(first, out, keep="coat:label")
    second = manifest(
        "2.csv",
        ("7", "val", "red"),
        ("3", "val", "tan"),
        ("3", "train", "tan"),
        ("5", "val", "ash"),
    )
    done = shardwright.convert(second, out, base=out, keep="coat:label")
    assert [*dict(sorted(held(out).items())).values()] == [
        ("train", 7),
        ("val", 3),
        ("train", 3),
        ("val", 5),
    ]
    assert meta(out)["features"]["coat"]["labels"] == {"red": 0, "tan": 1, "ash": 2}
    assert any("1 known image(s)" in warning for warning in done.warnings)


def test_nothing_is_downloaded_twice(tmp_path, out):
    site = Site()
    site.special = {f"/{n}": (200, {}, encoded(photo(n))) for n in range(6)}
    site.special |= {"/1": (404, {}, b""), "/2": (200, {}, b"no image")}

    def convert(numbers, label, to=out):
        rows = [
            (f"{site.url}/{n}?AWSAccessKeyId=k&Expires=1&Signature={label}", label) for n in numbers
        ]
        source = write_csv(tmp_path / "u.csv", [("url", "label"), *rows])
        return shardwright.convert(source, to, allow_private_hosts=True, max_rejected=9)

    convert(range(4), "a")
    del site.asked[:]
    assert convert(range(5, -1, -1), "a").decoded == 2 and len(site.asked) == 2
    assert convert([0, 3, 4, 5], "b").decoded == 0 and len(site.asked) == 2
    convert([0, 3, 4, 5], "b", tmp_path / "fresh")
    assert files(out) == files(tmp_path / "fresh")
    site.close()


def test_a_failed_update_leaves_the_old_version(src, out):
    shardwright.convert(src, out)
    before = files(out)
    put(src / "cat/bad.jpg", b"\xff\xd8\xff")
    with pytest.raises(shardwright.DataError, match="left as it is"):
        shardwright.convert(src, out, base=out)
    (src / "cat/bad.jpg").write_bytes(encoded(photo(99)))
    assert files(out) == before and shardwright.convert(src, out, base=out).decoded == 1


def test_a_dataset_of_the_first_release_is_a_base(tmp_path, out):
    stored = ROOT / "tests/format_1"
    old = shutil.copytree(stored / "working", tmp_path / "old")
    shardwright.convert(
        stored / "source/manifest.csv", out, stored / "recipe.toml", base=old, max_rejected=1
    )
    assert shardwright.diff(old, out).same


def test_diff(src, out, tmp_path, cli):
    shardwright.convert(src, old := tmp_path / "old", **SPLIT)
    shardwright.convert(old, out, shards=3, seed=9, compression="gzip")
    result = cli("diff", old, out)
    assert result.status == 0 and "setting: seed was 0 and is 9" in result.out
    tree(src, {"ant": 1}, 100)
    put(src / "cat/5.jpg", encoded(photo(200)))
    (src / "cat/6.jpg").unlink()
    for name in (src / "dog").glob("1[0-5].jpg"):
        name.rename(src / "emu" / name.name)
    shardwright.convert(src, new := tmp_path / "new", **SPLIT)
    result, before, after = cli("diff", old, new, "--json"), held(old), held(new)
    found = json.loads(result.out)
    assert (result.status, found["added"], found["removed"], found["changed"]) == (
        1, ["ant/100.jpg"], ["cat/6.jpg"], ["cat/5.jpg"],
    )  # fmt: skip
    ids = [(f"dog/{n}.jpg", f"emu/{n}.jpg") for n in range(10, 16)]
    assert found["relabelled"] == [{"id": b, "old": "dog", "new": "emu"} for _, b in ids]
    places = [{"id": b, "old": before[a][0], "new": after[b][0]} for a, b in ids]
    assert found["moved"] == [one for one in places if one["old"] != one["new"]] != []
    assert found["labels"]["emu"] == {"old": 10, "new": 16, "added": 0, "removed": 0}
    assert found["renumbered"][0] == {"label": "cat", "old": 0, "new": 1}
    assert "They differ: 1 added, 1 removed, 1 changed, 6 relabelled" in cli("diff", old, new).out
    assert shardwright.diff(f"{old}/*.tfrecord", f"{out}/*.tfrecord*").same


def test_diff_of_records_without_ids(src, out, tmp_path):
    recipe = put(
        tmp_path / "r.toml", '[features.image]\ntype="image"\n[features.label]\ntype="label"'
    )
    shardwright.convert(src, out, recipe)
    shutil.copytree(out, tmp_path / "copy", ignore=shutil.ignore_patterns(".shardwright"))
    assert shardwright.diff(out, tmp_path / "copy").same
    (src / "cat/0.jpg").unlink()
    shardwright.convert(src, out, recipe)
    found = shardwright.diff(tmp_path / "copy", out)
    assert (len(found.removed), found.added, found.renamed) == (1, [], [])


@pytest.mark.parametrize("options", [{}, {"label_encoding": "one-hot"}], ids=str)
def test_datasets_are_merged_by_label_name(tmp_path, out, cli, options):
    for name, labels, start in (("a", "xz", 0), ("b", "wyz", 50)):
        source = tree(tmp_path / "src" / name, dict.fromkeys(labels, 2), start)
        shardwright.convert(source, tmp_path / "sets" / name, resize="short:16", **options)
    parts = [tmp_path / "sets/a", tmp_path / "sets/b"]
    done = json.loads(cli("convert", *parts, out, "--json").out)
    assert (done["written"], done["decoded"]) == (10, 0)
    numbers = meta(out)["vocabulary"]
    assert numbers == {"x": 0, "z": 1, "w": 2, "y": 3}
    for one in examples(shards(out)):
        number = np.argmax(one["label"]) if options else one["label"][0]
        assert number == numbers[one["id"][0].decode()[0]]
    assert shardwright.validate(out, against_sources=True).ok
    for source in (parts, tmp_path / "sets", f"{tmp_path}/sets/*"):
        assert_fresh(source, out)
    assert "by name" in cli("convert", f"{tmp_path}/sets/*/*.tfrecord", tmp_path / "x").err
    assert "only if all are datasets" in cli("convert", parts[0], source, tmp_path / "x").err


def test_boxes_and_categories_are_merged_by_name(tmp_path, out):
    put(tmp_path / "0.jpg", encoded(photo(0)))
    for name, labels in (("a", "z"), ("b", "zyz")):
        rows = [("0.jpg", label, 1, 1, 9 + at, 9, name) for at, label in enumerate(labels)]
        source = write_csv(
            tmp_path / "m.csv", [("image", "label", "x", "y", "w", "h", "site"), *rows]
        )
        shardwright.convert(source, tmp_path / name, "detection", keep="site:label")
    shardwright.convert([tmp_path / "a", tmp_path / "b"], out, no_shuffle=True)
    found = [(one["image/object/class/label"], one["site"]) for one in examples(shards(out))]
    assert found == [([1], [0]), ([1, 2, 1], [1])] and shardwright.validate(out).ok


def test_an_update_on_dataflow(src, bucket, replayed, tmp_path):
    source, target = bucket.upload(src, "src"), f"{bucket.url}/out"
    shardwright.convert(source, target, **SPLIT)
    shardwright.convert(src, old := tmp_path / "old", **SPLIT)
    bucket.upload(tree(src, {"ant": 2}, 100), "src")
    done = shardwright.convert(source, target, base=target, beam_args=replayed, **SPLIT)
    shardwright.convert(src, old, base=old, **SPLIT)
    assert (done.decoded, counts(done)) == (2, {"added": 2}) and bucket.files("out") == files(old)


def test_a_cached_crop_counts_its_box_once(tmp_path, out):
    put(tmp_path / "a.jpg", encoded(photo(0)))
    for label in "abc":
        rows = [("path", "label", "x0", "y0", "x1", "y1"), ("a.jpg", label, 9, 9, 99, 30)]
        summary = shardwright.convert(write_csv(tmp_path / "m.csv", rows), out, crop="x0,y0,x1,y1")
        warnings = dict(zip(summary.warning_codes, summary.warnings, strict=True))
        assert warnings["many_boxes_clipped"].startswith("1 of 1 boxes")
    assert summary.decoded == 0


def test_a_refusal_leads_with_the_remedy_that_loses_nothing(pets, tmp_path, out, cli):
    assert cli("convert", pets, out, "--resize", "short:16").status == 0
    forgotten = cli("convert", pets, out).err
    assert "was 'short:16' and is now not set. To update it, repeat the options" in forgotten
    more = shutil.copytree(pets.parent, tmp_path / "more") / pets.name
    other_source = cli("convert", more, out).err
    assert 0 < other_source.index("--append") < other_source.index("--overwrite")
    assert cli("convert", more, out, "--append").status == 0
