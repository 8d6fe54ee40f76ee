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


def test_on_dataflow(s3, pets, out, dataflow, cli):
    command = ["convert", f"{s3.url}/in/pets.csv", f"{s3.url}/out", *dataflow.flags]
    refused = cli(*command)
    assert refused.status == 2 and "have no credentials" in refused.err and not dataflow.jobs
    # The image gives credentials. The endpoint comes with the job.
    dataflow.image = {"AWS_ACCESS_KEY_ID": "the image's", "AWS_SECRET_ACCESS_KEY": "own"}
    assert cli(*command, "--sdk_container_image", "example.com/w:1").status == 0
    shardwright.convert(pets, out)
    assert stored(s3) == files(out)


def test_dataflow_refuses_private_files_that_only_cells_name(s3, line, bucket, dataflow, cli):
    def change(request, *answer):
        return answer if "Authorization" in request.headers else refusal(403, "AccessDenied")

    source = bucket.put("a.csv", f"path\n{s3.url}/in/img/000.jpg\n")
    altering(line, change)
    result = cli("convert", source, f"{bucket.url}/out", *dataflow.flags)
    assert result.status == 2 and "have no credentials" in result.err and not dataflow.jobs


def refusal(status, code):
    return status, {}, f"<Error><Code>{code}</Code><Message>No.</Message></Error>".encode()


def altering(line, change):
    """Makes the proxy pass each answer through `change(request, status, headers, body)`."""
    line.answer = lambda request, forward=line.answer: change(request, *forward(request))


@pytest.mark.parametrize("header", [{"ETag": f'"{"a" * 32}"'}, {"x-amz-meta-crc32c": "4gcgLQ=="}])
def test_what_only_looks_like_a_checksum(s3, line, out, header):
    def change(request, status, headers, body):
        kept = {k: v for k, v in headers.items() if "checksum" not in k.lower() and k not in header}
        return status, kept | header, body

    altering(line, change)
    assert shardwright.convert(f"{s3.url}/in/pets.csv", out).written == 12
    assert storage.checksum(f"{s3.url}/in/pets.csv")[0] == len(
        storage.read(f"{s3.url}/in/pets.csv")
    )


def test_a_bucket_whose_reader_pays(s3, line, out, monkeypatch):
    def change(request, *answer):
        pays = request.headers.get("x-amz-request-payer") == "requester"
        is_signed = "x-amz-request-payer" in request.headers["Authorization"]
        return answer if pays and is_signed else refusal(403, "AccessDenied")

    altering(line, change)
    with pytest.raises(shardwright.StorageError, match="SHARDWRIGHT_S3_REQUESTER_PAYS=1"):
        shardwright.convert(f"{s3.url}/in/pets.csv", out)
    monkeypatch.setenv("SHARDWRIGHT_S3_REQUESTER_PAYS", "1")
    assert shardwright.convert(f"{s3.url}/in/pets.csv", out).written == 12


def test_a_missing_key_where_the_bucket_cannot_be_listed(s3, line, out):
    def change(request, status, *rest):
        is_refused = status == 404 or "list-type" in request.path or revoked
        return refusal(403, "AccessDenied") if is_refused else (status, *rest)

    def revoke_at_the_last(_method, path):
        revoked.extend([True] * path.endswith("011.jpg"))

    revoked = []
    s3.Object("in/img/007.jpg").delete()
    altering(line, change)
    for _ in range(2):
        summary = shardwright.convert(f"{s3.url}/in/pets.csv", out, max_rejected=1)
        assert summary.reasons == {"rejected": {"missing_file": 1}}
    line.fault = revoke_at_the_last
    with pytest.raises(shardwright.StorageError, match="access is denied"):
        shardwright.convert(f"{s3.url}/in/pets.csv", out, max_rejected="100%", fresh=True)


def test_a_server_without_conditional_copies_is_refused_at_once(s3, line, pets):
    def answer(request, forward=line.answer):
        is_copy = "x-amz-copy-source" in request.headers
        return refusal(501, "NotImplemented") if is_copy else forward(request)

    line.answer = answer
    with pytest.raises(shardwright.StorageError, match="lacks the conditional writes and copies"):
        shardwright.convert(pets, f"{s3.url}/out")
    assert not list(s3.objects.filter(Prefix="out/"))


def test_a_bucket_that_lists_in_no_order(s3, monkeypatch):
    from shardwright.storage.s3 import S3Store

    expected, listing = list(storage.walk(f"{s3.url}/in")), S3Store._list
    monkeypatch.setattr(S3Store, "_list", lambda *a: reversed(list(listing(*a))))
    assert list(storage.walk(f"{s3.url}/in")) == expected == sorted(expected)
