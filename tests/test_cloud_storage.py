"""The real client against the emulator, and through a faulty proxy in front of it."""

import itertools
import random

import numpy as np
import pytest
from helpers import files

import shardwright


@pytest.mark.parametrize("remote", list(itertools.product([False, True], repeat=3))[1:])
def test_manifest_images_and_output_may_each_be_remote(pets, out, tmp_path, bucket, remote):
    (pets.parent / "img/004.jpg").unlink()
    options = {"resize": "short:24", "shards": 2, "max_rejected": 1}
    shardwright.convert(pets, tmp_path / "local", **options)
    uploaded = bucket.upload(pets.parent, "in")
    manifest, images, output = remote
    target = f"{bucket.url}/out" if output else out
    source = f"{uploaded}/pets.csv" if manifest else pets
    shardwright.convert(source, target, image_root=uploaded if images else pets.parent, **options)
    found, expected = bucket.files("out") if output else files(out), files(tmp_path / "local")
    assert b"missing_file" in found.pop("rejected.csv") and expected.pop("rejected.csv")
    assert found == expected and shardwright.validate(target, against_sources=True).ok


def test_every_reader_and_view(pets, bucket, cli, tmp_path):
    target = f"{bucket.url}/out"
    shardwright.convert(
        f"{bucket.upload(pets.parent, 'in')}/p*.csv", target, shards=2, compression="gzip"
    )
    shardwright.convert(pets, tmp_path / "local")
    expected = [one["image"] for one in shardwright.open(tmp_path / "local").records()]
    for where in (target, f"{target}/*.tfrecord"):
        dataset = shardwright.open(where)
        for reader in (dataset.records, dataset.tf, dataset.torch):
            np.testing.assert_array_equal([np.asarray(one["image"]) for one in reader()], expected)
    for command in (
        ["inspect", target],
        ["preview", target, "-o", f"{bucket.url}/views/a.png", "--against-sources"],
        ["validate", target, "--report", f"{bucket.url}/views/a.html"],
        ["extract", target, f"{bucket.url}/views/back"],
        ["stats", f"{bucket.url}/views/back/manifest.csv"],
        ["convert", target, f"{bucket.url}/again", "--resize", "8x8"],
    ):
        assert cli(*command).status == 0
    assert len(bucket.files("views")) == 2 + 12 + 2


def test_a_rerun_and_damage(pets, bucket):
    source, target = f"{bucket.upload(pets.parent, 'in')}/pets.csv", f"{bucket.url}/out"
    shardwright.convert(source, target, shards=4, no_shuffle=True)
    bucket.put("out/train-00003-of-00004.tfrecord", b"")
    assert [problem.kind for problem in shardwright.validate(target).problems] == ["empty_shard"]
    bucket.put("in/img/000.jpg", (pets.parent / "img/001.jpg").read_bytes())
    assert shardwright.convert(source, target, shards=4, no_shuffle=True).reused_shards == 2
    shardwright.convert(source, target, overwrite=True)
    assert set(bucket.files("out")) == {"dataset.json", "train-00000-of-00001.tfrecord"}


@pytest.mark.parametrize("fault", [429, 503, "reset", "stall", "short", "corrupt"])
def test_bad_weather_rejects_no_row(pets, out, bucket, proxy, fault):
    shardwright.convert(pets.parent, out, shards=2)
    source, chance = bucket.upload(pets.parent, "in"), random.Random(1)

    def sometimes(method, path):
        # Only objects carry a checksum. On the real service, TLS guards the JSON answers.
        wanted = fault != "corrupt" or "alt=media" in path
        return fault if wanted and chance.random() < (0.07 if fault == "stall" else 0.25) else None

    proxy.fault, proxy.page_size = sometimes, 5
    assert shardwright.convert(source, f"{bucket.url}/out", shards=2).written == 12
    assert shardwright.validate(f"{bucket.url}/out").ok
    assert proxy.injected and bucket.files("out") == files(out)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (503, "kept failing"),
        ("corrupt", "kept failing"),
        (403, "objectViewer"),
        (401, "gcloud auth"),
    ],
)
def test_lasting_faults_fail_the_job(pets, bucket, proxy, cli, monkeypatch, fault, said):
    monkeypatch.setenv("SHARDWRIGHT_STORAGE_TIMEOUT", "0.5")
    source = f"{bucket.upload(pets.parent, 'in')}/pets.csv"
    proxy.fault = lambda method, path: fault if "011.jpg" in path else None
    result = cli("convert", source, f"{bucket.url}/out", "--max-rejected", "100%")
    assert result.status == 1 and said in result.err and "011.jpg" in result.err
    assert not bucket.files("out")


def test_a_missing_bucket(pets, bucket, cli):
    result = cli("convert", pets, "gs://absent/out")
    assert result.status == 2 and "bucket" in result.err
