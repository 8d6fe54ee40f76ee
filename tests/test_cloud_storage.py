"""The real client against the emulator, and through a faulty proxy in front of it."""

import base64
import gzip
import itertools
import ntpath
import os
import random
import sys
import types

import google_crc32c
import numpy as np
import pytest
from helpers import files, run
from servers import Proxy, as_json

import shardwright
from shardwright import storage
from shardwright.errors import StorageError
from shardwright.storage.base import ABSENT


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
    assert set(bucket.files("out")) == {
        "dataset.json",
        "records.index",
        "train-00000-of-00001.tfrecord",
    }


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
    proxy.fault = lambda *_: None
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
    assert (
        result.status == (75 if "kept failing" in said else 1)
        and said in result.err
        and "011.jpg" in result.err
    )
    assert not bucket.files("out")


def test_a_missing_bucket(pets, bucket, cli):
    result = cli("convert", pets, "gs://absent/out")
    assert result.status == 2 and "bucket" in result.err


def _error(status, message):
    return as_json({"error": {"code": status, "message": message}}, status)


@pytest.mark.parametrize("size", [10, 600_000])
@pytest.mark.parametrize("version", [None, ABSENT])
def test_a_policys_412_is_no_success(bucket, proxy, size, version):
    proxy.fault = lambda method, _: (
        None if method == "GET" else _error(412, "orgPolicyConstraintFailed")
    )
    with pytest.raises(StorageError, match="orgPolicyConstraintFailed"):
        storage.write(f"{bucket.url}/a", bytes(size), version)


class _BadLine(Proxy):
    """Takes resumable uploads as the service does, but breaks off after 300 kB of a request."""

    def answer(self, request):
        if request.command != "PUT":
            return super().answer(request)
        span, _, total = request.headers["Content-Range"].removeprefix("bytes ").partition("/")
        self.sent += len(request.body)
        if span != "*":
            assert int(span.partition("-")[0]) == len(self.kept)
            self.kept += request.body[: 256 << 10]
        if len(request.body) > 300_000:
            return _error(503, "broken off")
        if len(self.kept) == int(total):
            return as_json({})
        return 308, {"Range": f"bytes=0-{len(self.kept) - 1}"}, b""


def test_an_upload_goes_on_from_where_it_broke(bucket, emulator, monkeypatch):
    line, data = _BadLine(emulator.url), random.Random(0).randbytes(3_000_000)
    line.kept, line.sent = b"", 0
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", line.url)
    storage.write(f"{bucket.url}/a", data)
    assert line.kept == data and line.sent < 3 * len(data)


def test_a_public_bucket_needs_no_credentials_and_no_listing(pets, out, bucket, proxy):
    source = f"{bucket.upload(pets.parent, 'in')}/pets.csv"
    proxy.fault = lambda _, path: 401 if "/o?" in path else None
    plain = {"API_ENDPOINT_OVERRIDE": proxy.url}
    program = "import os; del os.environ['STORAGE_EMULATOR_HOST']; import shardwright.__main__"
    command = [sys.executable, "-c", program, "convert", source, out]
    assert run(*command, **plain).status == 0
    proxy.fault = lambda *_: 401
    refused = run(*command, **plain)
    assert refused.status == 1 and "gcloud auth" in refused.err and "Traceback" not in refused.err


@pytest.mark.parametrize(
    ("status", "reason", "remedy"),
    [
        (403, "The billing account for the owning project is disabled", "not a missing role"),
        (400, "Bucket is a requester pays bucket but no user project provided.", "BILLING_PROJECT"),
    ],
)
def test_the_servers_reason_is_passed_on(bucket, proxy, status, reason, remedy):
    proxy.fault = lambda *_: _error(status, reason)
    for call in (storage.read, storage.exists, storage.children):
        with pytest.raises(StorageError) as raised:
            call(f"{bucket.url}/a")
        assert reason in str(raised.value) and remedy in str(raised.value)


def test_every_request_for_objects_names_the_billing_project(pets, bucket, proxy, monkeypatch):
    source = f"{bucket.upload(pets.parent, 'in')}/pets.csv"
    monkeypatch.setenv("SHARDWRIGHT_BILLING_PROJECT", "payer")
    proxy.fault = lambda _, path: 400 if "/o" in path and "userProject=payer" not in path else None
    assert shardwright.convert(source, f"{bucket.url}/out").written == 12 and not proxy.injected


def test_an_empty_page_is_not_the_end_of_a_listing(bucket, proxy):
    bucket.put("a/b", "x")
    empty = as_json({"nextPageToken": "!"})
    proxy.fault = lambda _, path: empty if "/o?" in path and "pageToken=" not in path else None
    assert storage.is_folder(f"{bucket.url}/a") and storage.children(f"{bucket.url}/a") == ["b"]


def test_an_object_that_is_stored_gzipped_has_one_stamp(bucket, proxy):
    packed = gzip.compress(b"pixels" * 100)
    crc = base64.b64encode(google_crc32c.value(packed).to_bytes(4, "big")).decode()
    headers = {"Content-Encoding": "gzip", "x-goog-hash": f"crc32c={crc}"}
    described = as_json({"size": str(len(packed)), "crc32c": crc, "contentEncoding": "gzip"})
    proxy.fault = lambda _, path: (200, headers, packed) if "alt=media" in path else described
    store = storage.at(path := f"{bucket.url}/a")
    assert store.read(path) == (b"pixels" * 100, store.etag(path))


def test_a_windows_launcher_has_one_kind_of_slash(monkeypatch):
    monkeypatch.setattr(storage, "os", types.SimpleNamespace(path=ntpath, fspath=os.fspath))
    manifest = storage.absolute("C:\\data\\train.csv")
    assert manifest == storage.absolute("C:/data/train.csv") == "C:/data/train.csv"
    assert storage.join(storage.common_folder([manifest])[:-1], "a\\b.jpg") == "C:/data/a/b.jpg"
    assert storage.join("C:/data", "D:\\b.jpg") == "D:/b.jpg"
