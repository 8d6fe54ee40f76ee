"""Jobs on a Dataflow that repeats bundles, runs them twice at once, and kills them midway."""

import io
import json
import shutil
import tarfile
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import ROOT, encoded, files, photo, put, staged, write_csv
from servers import Mock

import shardwright
from shardwright.pipeline.runners import dataflow_service
from shardwright.sources import blocks

OPTIONS = {"resize": "short:24", "split": "train=0.7,val=0.3", "shards": 2, "max_rejected": 1}


@pytest.fixture
def hostile(proxy, dataflow, monkeypatch):
    """The proxy enforces the write conditions that the emulator ignores."""
    monkeypatch.setenv("SHARDWRIGHT_STORAGE_TIMEOUT", "60")
    dataflow.seed = 0
    return dataflow


@pytest.fixture
def site():
    def answer(request):
        return 200, {}, picture(int(request.path.rpartition("=")[2]))

    (server := Mock()).answer = answer
    yield server
    server.close()


def picture(number):
    """The fourth is no image, and the last two of any twelve are one picture."""
    return b"no image\0" if number == 3 else encoded(photo(number - (number % 12 == 11)))


def make_source(kind, folder, count, site):
    """Writes `count` rows, and returns the source's name in `folder`."""
    labels, names = ["ab"[n % 2] for n in range(count)], [f"img/{n}.jpg" for n in range(count)]
    shutil.rmtree(folder, ignore_errors=True)
    if kind == "parquet":
        table = pa.table({"id": names, "image": [*map(picture, range(count))], "label": labels})
        pq.write_table(table, put(folder / "a.parquet", ""))
        return "a.parquet"
    if kind == "urls":
        names = [f"{site.url}/img?sku={n}" for n in range(count)]
    write_csv(folder / "a.csv", [("path", "label"), *zip(names, labels, strict=True)])
    for number, name in enumerate(names) if kind != "urls" else ():
        put(folder / name, picture(number))
    if kind in ("files", "urls"):
        return "a.csv"
    packed = shutil.make_archive(folder.with_name("a"), kind, folder)
    return f"{shutil.move(packed, folder).rpartition('/')[2]}/a.csv"


@pytest.mark.parametrize(("seed", "kind"), enumerate(["files", "urls", "zip", "gztar", "parquet"]))
def test_every_job_ends_as_a_local_one_does(hostile, bucket, site, tmp_path, out, seed, kind):
    folder, target, hostile.seed = tmp_path / "in", f"{bucket.url}/out", seed
    access = {"allow_private_hosts": True}
    remote = access | {"beam_args": hostile.flags}
    for count in (10, 12):
        name = make_source(kind, folder, count, site)
        source = f"{bucket.upload(folder, 'in')}/{name}"
        here = shardwright.convert(folder / name, out, **OPTIONS, **access)
        there = shardwright.convert(source, target, **OPTIONS, **remote)
        assert bucket.files("out") == files(out) and there.changes == here.changes
    assert there.changes.added == 2 and "rejected.csv" in files(out)
    report = shardwright.validate(target, against_sources=True, **remote)
    assert report.ok and report == shardwright.validate(out, against_sources=True, **access)
    for ours, theirs, options in ((folder / name, source, {"seed": 0}), (out, target, {})):
        found = shardwright.audit(theirs, **options, **remote).findings
        assert found == shardwright.audit(ours, **options, **access).findings != []
    assert all(hostile.events[event] for event in ("repeated", "twins", "killed"))
    assert not bucket.files("tmp")


def test_a_large_manifest_does_too(hostile, bucket, pets, out, monkeypatch):
    monkeypatch.setattr(blocks, "ROWS", 5)
    (pets.parent / "img/007.jpg").unlink()
    source, options = f"{bucket.upload(pets.parent, 'in')}/pets.csv", OPTIONS | {"stratify": True}
    shardwright.convert(source, f"{bucket.url}/out", beam_args=hostile.flags, **options)
    shardwright.convert(pets, out, **options)
    assert bucket.files("out") == files(out)


@pytest.mark.parametrize("seed", range(4))
def test_attempts_that_write_different_shards(hostile, bucket, site, tmp_path, seed):
    """A link fails in the first attempts alone, so the shard's bytes and its name differ."""

    def answer(request, sound=site.answer):
        return (
            (503, {}, b"")
            if request.path.endswith("=5") and next(failures, None)
            else sound(request)
        )

    failures, site.answer, hostile.seed = iter([True] * 3), answer, seed
    make_source("urls", tmp_path / "in", 8, site)
    source, target = f"{bucket.upload(tmp_path / 'in', 'in')}/a.csv", f"{bucket.url}/out"
    options = {"name": "kaggle", "max_rejected": 2, "allow_private_hosts": True}
    shardwright.convert(source, target, fresh=seed % 2 == 1, beam_args=hostile.flags, **options)
    assert shardwright.validate(target).ok
    assert shardwright.convert(source, target, **options).written == 7


def test_a_shard_that_is_written_twice_is_still_ours(pets, out, monkeypatch):
    from shardwright.transforms import encode

    encode_shard = encode.encode_shard
    monkeypatch.setattr(
        encode, "encode_shard", lambda *a: (p for _ in "12" for p in encode_shard(*a))
    )
    assert shardwright.convert(pets, out, fresh=True).written == 12
    assert shardwright.validate(out).ok


def test_a_crash_on_dataflow_costs_one_row(hostile, bucket, pets, tmp_path, monkeypatch):
    put(tmp_path / "site/sitecustomize.py", (ROOT / "tests/faulty_decoder.py").read_text())
    hostile.image = {"PYTHONPATH": str(tmp_path / "site")}
    for number in (7, 9):
        put(pets.parent / f"img/00{number}.jpg", "crash")
    source, target = f"{bucket.upload(pets.parent, 'in')}/pets.csv", f"{bucket.url}/out"
    summary = shardwright.convert(source, target, max_rejected=2, beam_args=hostile.flags)
    assert summary.written == 10 and summary.reasons == {"rejected": {"decoder_crashed": 2}}


def test_the_graph_does_not_grow_with_the_labels(dataflow, bucket, pets):
    def execute(job, replay=dataflow.execute):
        sizes.append(len(staged(bucket, job)[0]))
        return replay(job)

    names = ["cat", "dog", "emu", *(f"{n * 2654435761:x} landmark" for n in range(81_310))]
    source, target = f"{bucket.upload(pets.parent, 'in')}/pets.csv", f"{bucket.url}/out"
    sizes, dataflow.execute = [], execute
    assert (
        shardwright.convert(source, target, labels=names, beam_args=dataflow.flags).labels == 81_313
    )
    assert shardwright.validate(target, against_sources=True, beam_args=dataflow.flags).ok
    assert len(sizes) == 2 and max(sizes) < 1_000_000


def test_the_launchers_settings_reach_the_workers(dataflow, bucket, site, tmp_path, monkeypatch):
    def answer(request):
        ports.add(request.client_address[1])
        threading.Event().wait(0.05)
        return 200, {}, picture(0)

    ports, site.answer = set(), answer
    monkeypatch.setenv("SHARDWRIGHT_HOST_CONNECTIONS", "2")
    make_source("urls", tmp_path / "in", 30, site)
    source = f"{bucket.upload(tmp_path / 'in', 'in')}/a.csv"
    shardwright.convert(
        source, f"{bucket.url}/o", allow_private_hosts=True, beam_args=dataflow.flags
    )
    assert len(ports) == 2


def test_a_job_states_its_workers_and_disks(dataflow, bucket, pets, cli):
    def submitted(rows, *flags):
        source = bucket.put("in/a.csv", "path,label\n" + "img/000.jpg,cat\n" * rows)
        cli("convert", source, f"{bucket.url}/out", *dataflow.flags, *flags)
        (pool,) = json.loads(dataflow.jobs[-1])["environment"]["workerPools"]
        return pool["numWorkers"], pool["diskSizeGb"]

    bucket.upload(pets.parent, "in")
    dataflow.execute = lambda job: "Not run."
    assert submitted(10) == (1, 31)
    assert submitted(100_000, "--machine_type", "e2-standard-4") == (13, 32)
    raw = ["--encoding", "raw", "--resize", "500x500", "--shards", "2"]
    assert submitted(100_000, *raw)[1] == 30 + 226  # Two processes, each with three of 37.5 GB.
    assert submitted(100_000, "--max_num_workers", "3", "--disk_size_gb", "99") == (3, 99)


def test_a_login_that_expires_ends_the_wait(dataflow, bucket, pets, cli, monkeypatch):
    from google.auth.credentials import AnonymousCredentials
    from google.auth.exceptions import RefreshError

    def before_request(_credentials, _request, _method, url, _headers):
        if dataflow.jobs and "dataflow.test" in url:
            refused.append(url)
            dataflow.held = len(refused) < 100
            raise RefreshError("invalid_grant: Token has been expired or revoked.")

    refused, dataflow.execute = [], lambda job: None
    monkeypatch.setattr(AnonymousCredentials, "before_request", before_request)
    source = f"{bucket.upload(pets.parent, 'in')}/pets.csv"
    result = cli("convert", source, f"{bucket.url}/out", *dataflow.flags)
    assert result.status == 1 and len(refused) == dataflow_service._REFUSALS_IN_A_ROW
    assert "application-default login" in result.err and "may still be running" in result.err


def test_paths_that_only_the_launcher_has(dataflow, bucket, pets, cli):
    folder, target = bucket.upload(pets.parent, "in"), f"{bucket.url}/out"
    shardwright.convert(f"{folder}/pets.csv", target)
    local = f"{pets.parent}/img/000.jpg"
    for command in (
        ["convert", bucket.put("in/cells.csv", f"path\n{local}\n"), f"{bucket.url}/o"],
        ["audit", f"{folder}/pets.csv", "--image-root", pets.parent],
        ["stats", f"{folder}/pets.csv", "--image-root", pets.parent],
        ["validate", target, "--against-sources", "--image-root", pets.parent],
    ):
        result = cli(*command, *dataflow.flags)
        assert result.status == 2 and "cannot reach" in result.err and not dataflow.jobs
    late = bucket.put("in/late.csv", "path\n" + "img/000.jpg\n" * 300 + f"{local}\n")
    result = cli("convert", late, f"{bucket.url}/o", *dataflow.flags)
    assert result.status == 2 and "Row 302 names" in result.err


def test_rows_from_python_wait_in_the_temporary_folder(dataflow, bucket, out):
    rows = [{"image": picture(n), "label": "a"} for n in range(3)]
    shardwright.convert(rows, f"{bucket.url}/out", beam_args=dataflow.flags)
    shardwright.convert(rows, out)
    assert bucket.files("out") == files(out) and len(bucket.files("tmp/shardwright-rows")) == 1
    assert shardwright.validate(f"{bucket.url}/out", against_sources=True).ok


def test_processes_that_start_together_unpack_a_file_once(proxy, bucket, monkeypatch):
    import subprocess
    import sys

    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo("a.jpg"))
    source, downloads = bucket.put("a.tar.gz", packed.getvalue()), []
    proxy.delay = 0.2
    proxy.fault = lambda _, path: downloads.extend([path] * ("a.tar.gz?alt=media" in path))
    monkeypatch.setenv("SHARDWRIGHT_STORAGE_TIMEOUT", "60")
    program = f"""
from shardwright import storage
from shardwright.storage import gcs
from shardwright.storage.archives import unpacking
unpacking.folder = "{bucket.url}/unpacked"
print(flush=True), input()
storage.read("{source}/a.jpg")
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    workers = [subprocess.Popen([sys.executable, "-c", program], **pipes) for _ in range(3)]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.write(b"\n"), worker.stdin.close()
    assert [worker.wait(60) for worker in workers] == [0] * 3 and len(downloads) == 1
