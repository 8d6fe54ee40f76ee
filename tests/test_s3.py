"""S3, against moto's server on loopback, and through a proxy that injects faults."""

import itertools
import shutil
import sys
import uuid

import boto3
import pytest
from helpers import files
from moto.server import ThreadedMotoServer
from servers import Proxy

import shardwright
from shardwright import storage
from shardwright.storage.base import ABSENT, Conflict


@pytest.fixture(scope="module")
def server():
    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    yield "http://{}:{}".format(*moto.get_host_and_port())
    moto.stop()


@pytest.fixture
def s3(server, monkeypatch, pets):
    """A bucket that holds the pets below `in/`."""
    settings = {"AWS_ENDPOINT_URL": server, "AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}
    for name, value in (settings | {"SHARDWRIGHT_STORAGE_TIMEOUT": "1"}).items():
        monkeypatch.setenv(name, value)
    bucket = (
        boto3.session.Session().resource("s3", "us-east-1").create_bucket(Bucket=uuid.uuid4().hex)
    )
    for name, content in files(pets.parent).items():
        bucket.put_object(Key=f"in/{name}", Body=content)
    bucket.url = f"s3://{bucket.name}"
    return bucket


@pytest.fixture
def line(s3, server, monkeypatch):
    proxy = Proxy(server)
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
    yield proxy
    proxy.close()


def stored(s3):
    found = {one.key[4:]: one for one in s3.objects.filter(Prefix="out/")}
    return {name: one.get()["Body"].read() for name, one in found.items() if name[0] != "."}


def test_source_output_and_readers(s3, pets, out, tf):
    import torch

    source, target = f"{s3.url}/in/pets.csv", f"{s3.url}/out"
    shardwright.convert(source, target, shards=3)
    assert shardwright.convert(source, target, shards=3).reused_shards == 3
    shardwright.convert(source, target, shards=2, overwrite=True)
    shardwright.convert(pets, out, shards=2)
    assert stored(s3) == files(out) and shardwright.validate(target, against_sources=True).ok
    dataset = shardwright.open(target)
    ids = sorted(record["id"] for record in dataset.records())
    forked = torch.utils.data.DataLoader(
        dataset.torch(), None, num_workers=2, multiprocessing_context="fork", timeout=60
    )
    assert (
        sorted(one["id"] for one in forked)
        == sorted(one["id"].numpy() for one in dataset.tf())
        == ids
    )


def test_a_zip_in_it(s3, pets, out):
    s3.upload_file(shutil.make_archive(str(pets.parent), "zip", pets.parent), "a.zip")
    assert shardwright.convert(f"{s3.url}/a.zip", out).written == 12


@pytest.mark.parametrize("fault", [503, "reset", "short", "corrupt", "lost"])
def test_bad_weather_rejects_no_row(s3, line, pets, out, fault):
    def now_and_then(method, path):
        of_a_file = method == "GET" and "list-type" not in path
        return (
            fault
            if next(turns) % 4 == 0 and (of_a_file or fault not in ("short", "corrupt"))
            else None
        )

    turns, line.fault = itertools.count(), now_and_then
    shardwright.convert(f"{s3.url}/in/pets.csv", f"{s3.url}/out")
    shardwright.convert(pets, out)
    assert stored(s3) == files(out) and line.injected


@pytest.mark.parametrize(("status", "said"), [(403, "s3:GetObject"), (500, "kept failing")])
def test_a_lasting_fault_fails_the_job_and_keeps_the_dataset(s3, line, status, said, monkeypatch):
    shardwright.convert(f"{s3.url}/in/pets.csv", f"{s3.url}/out")
    before, line.fault = stored(s3), lambda _, path: status if path.endswith("011.jpg") else None
    monkeypatch.setenv("SHARDWRIGHT_STORAGE_TIMEOUT", "0.2")
    with pytest.raises(shardwright.StorageError, match=said):
        shardwright.convert(
            f"{s3.url}/in/pets.csv", f"{s3.url}/out", resize="8x8", overwrite=True, max_rejected=9
        )
    assert stored(s3) == before


def test_a_write_that_another_overtakes_is_refused_by_the_server(s3, line):
    def overtake(method, _path):
        if method == "PUT":
            s3.put_object(Key="state", Body=uuid.uuid4().hex)

    path, line.fault = f"{s3.url}/state", overtake
    for version in (lambda: ABSENT, lambda: storage.writable(path).version(path)):
        with pytest.raises(Conflict):
            storage.write(path, b"ours", version())
        assert storage.read(path) != b"ours"


def test_a_missing_bucket_or_extra(s3, pets, monkeypatch):
    with pytest.raises(shardwright.UsageError, match="no such bucket"):
        shardwright.convert(pets, "s3://absent/out")
    monkeypatch.setitem(sys.modules, "boto3", None)
    for name in ("s3", "s3_requests"):
        monkeypatch.delitem(sys.modules, f"shardwright.storage.{name}")
    with pytest.raises(shardwright.UsageError, match="pip install boto3"):
        shardwright.open(s3.url)


def test_on_dataflow(s3, pets, out, replayed):
    shardwright.convert(f"{s3.url}/in/pets.csv", f"{s3.url}/out", beam_args=replayed)
    shardwright.convert(pets, out)
    assert stored(s3) == files(out)
