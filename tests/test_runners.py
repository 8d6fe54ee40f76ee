"""Dataflow against a mock of its API, and a real Dask cluster. Both are on loopback."""

import importlib.metadata
import json
import re
import shlex
import sys
import tracemalloc
import zipfile

import pytest
from dataflow_api import Dataflow
from environments import Environment
from helpers import (
    COMMAND,
    ROOT,
    dataflow_flags,
    files,
    make_pets,
    put,
    replay,
    run,
    staged,
    succeed,
)

import shardwright
from shardwright.preparing.prepare import make_job
from shardwright.sources import blocks
from shardwright.sources.table import Source

SCRIPT = ROOT / "run_dataflow.sh"


def test_both_jobs_from_the_script_to_a_clean_worker(pets, out, bucket, tmp_path):
    from google.cloud import dataflow_v1beta3

    (pets.parent / "img/007.jpg").unlink()
    worker, replays = Environment(tmp_path / "worker"), []

    def execute(job):
        _, name, wheel = staged(bucket, job)
        if not replays:
            worker.install(put(tmp_path / name, wheel))
        result = replay(bucket, job, tmp_path, python=worker.python)
        replays.append(result.status or json.loads(result.out))
        return result.err[-3000:] if result.status else None

    service = Dataflow(execute)
    source = f"{bucket.upload(pets.parent, 'in')}/pets.csv"
    result = run(
        SCRIPT, "my-project", "europe-west4", source, f"{bucket.url}/out",
        "--resize", "short:24", "--shards", "3", "--max-rejected", "1", "--",
        "--dataflow_endpoint", "https://dataflow.test",
        "--machine_type", "e2-standard-4",
        "--max_num_workers", "9", "--service_account_email", "a@my-project.iam.gserviceaccount.com",
        "--subnetwork", "regions/europe-west4/subnetworks/n",
        "--sdk_container_image", "example.com/w:1",
        SHARDWRIGHT_PYTHON=sys.executable,
    )  # fmt: skip
    assert result.status == 0, result.err
    assert "OK: 11 records in 3 shards" in result.out
    assert (
        "console.cloud.google.com/dataflow/jobs/europe-west4/job-2?project=my-project" in result.err
    )
    assert service.places == [("my-project", "europe-west4")] * 2
    for body, name in zip(service.jobs, ("convert", "validate"), strict=True):
        job = dataflow_v1beta3.Job.from_json(body)  # It refuses fields that the API lacks.
        (pool,) = job.environment.worker_pools
        assert job.name.startswith(f"shardwright-{name}-") and job.type_.name == "JOB_TYPE_BATCH"
        assert (pool.machine_type, pool.autoscaling_settings.max_num_workers) == (
            "e2-standard-4",
            9,
        )
        assert pool.subnetwork.endswith("/n") and job.environment.service_account_email.startswith(
            "a@"
        )
        assert pool.sdk_harness_container_images[0].container_image == "example.com/w:1"
    assert replays[0]["counters"] == {
        "rows_read": 12,
        "rows_written": 11,
        "records_written": 11,
        "rows_rejected": 1,
        "rows_filtered": 0,
    }
    assert replays[0]["package"].startswith(str(tmp_path / "worker"))
    assert run(worker.python, "-I", "-c", "import tensorflow").status == 1
    (wheel,) = tmp_path.glob("*.whl")
    pins = (
        zipfile.ZipFile(wheel)
        .read(f"{wheel.name.partition('-py3')[0]}.dist-info/METADATA")
        .decode()
    )
    for codec in ("pillow", "simplejpeg", "numpy", "protobuf"):
        assert f"{codec}=={importlib.metadata.version(codec)}\n" in pins
    assert "tqdm>=" in pins and re.search(r"cykooz.resizer\S+; .*platform_machine", pins)
    assert not bucket.files("shardwright-temp")
    shardwright.convert(pets, out, resize="short:24", shards=3, max_rejected=1)
    assert bucket.files("out") == files(out) and "rejected.csv" in files(out)
    service.close()


def test_a_failed_job_and_the_size_of_its_graph(pets, bucket):
    from apache_beam.portability.api import beam_runner_api_pb2

    def execute(job):
        graph = beam_runner_api_pb2.Pipeline.FromString(staged(bucket, job)[0])
        steps = {one.unique_name: one.ByteSize() for one in graph.components.transforms.values()}
        sizes.append({**steps, "the rest": graph.ByteSize() - sum(steps.values())})
        return "Traceback:\nshardwright.errors.DataError: Too many. [while running 'x']"

    bucket.upload(pets.parent, "in")
    service, sizes = Dataflow(execute), []
    for name, rows in (("a", 300_000), ("b", 1_500_000)):
        source = bucket.put(f"in/{name}.csv", "path,label\n" + "img/000.jpg,cat\n" * rows)
        result = run(*COMMAND, "convert", source, f"{bucket.url}/{name}", *dataflow_flags(bucket))
        assert result.status == 1 and "failed: Too many. See https://console.cloud" in result.err
        assert "Traceback" not in result.err
    service.close()
    # Each step's pickle is compressed and holds a random job token, so it varies by some bytes.
    assert sizes[1] == pytest.approx(sizes[0], abs=100)


def test_the_launcher_does_not_hold_the_manifest(pets):
    source = put(pets.with_name("big.csv"), "path,label\n" + "img/000.jpg,cat\n" * 1_000_000)
    make_job(Source(str(pets)), None, {})
    tracemalloc.start()
    make_job(Source(str(source)), None, {})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < source.stat().st_size / 8


def test_dataflow_refuses_what_it_cannot_reach(pets, bucket, cli):
    flags = ["--runner", "DataflowRunner", "--project", "p", "--region", "r"]
    assert "needs --temp_location" in cli("convert", pets, f"{bucket.url}/out", *flags).err
    result = cli(
        "convert", pets, f"{bucket.url}/out", *flags, "--temp_location", f"{bucket.url}/tmp"
    )
    assert result.status == 2 and "cannot reach" in result.err


def test_the_scripts_dry_run_quotes_its_arguments(tmp_path):
    source = "gs://b/it's $(touch hacked) *.csv"
    result = run(
        SCRIPT,
        "--dry-run",
        "p",
        "r",
        source,
        "gs://b/o ut",
        "--image",
        "{id}.jpg",
        "--",
        "--num_workers=3",
        cwd=tmp_path,
    )
    convert, validate = map(shlex.split, result.out.splitlines())
    at = convert.index("convert")
    assert convert[at : at + 5] == ["convert", source, "gs://b/o ut", "--image", "{id}.jpg"]
    assert validate[at : at + 2] == ["validate", "gs://b/o ut"] and "--image" not in validate
    assert convert[-1] == validate[-1] == "--num_workers=3" and not list(tmp_path.iterdir())
    assert "Usage" in succeed(SCRIPT, "--help")


@pytest.mark.parametrize(
    "arguments",
    [
        ["p", "r", "gs://b/m"],
        ["p", "r", "local.csv", "gs://b/o"],
        ["p", "r", "gs://b/m", "out"],
        ["--oops", "r", "gs://b/m", "gs://b/o"],
    ],
)
def test_the_script_checks_its_arguments(arguments):
    result = run(SCRIPT, *arguments)
    assert result.status == 2 and result.err.startswith("run_dataflow.sh:")


def test_a_dask_cluster_gives_the_same_bytes(tmp_path, out, monkeypatch):
    from distributed import Client, LocalCluster

    source = make_pets(tmp_path / "in", 40)
    shardwright.convert(source, tmp_path / "local", resize="short:24", shards=5)
    settings = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **settings) as cluster:
        flags = [
            "--runner",
            "DaskRunner",
            "--dask_client_address",
            cluster.scheduler_address,
            "--dask_npartitions",
            "2",
        ]
        succeed(*COMMAND, "convert", source, out, "--resize", "short:24", "--shards", "5", *flags)
        monkeypatch.setattr(blocks, "ROWS", 9)
        shardwright.convert(
            source, tmp_path / "in blocks", resize="short:24", shards=5, beam_args=flags
        )
        with Client(cluster) as client:
            assert any(client.run(lambda: "shardwright.planning.decide" in sys.modules).values())
    assert files(out) == files(tmp_path / "local") == files(tmp_path / "in blocks")
