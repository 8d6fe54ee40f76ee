"""The launcher when Dataflow or Cloud Storage refuses, stalls or is already at work."""

import itertools
import json
import re
import sys

import helpers
import pytest
from dataflow_api import Dataflow
from helpers import ROOT, dataflow_flags, run
from servers import as_json

import shardwright
from shardwright.pipeline.runners import dataflow_service


@pytest.fixture
def service(bucket, monkeypatch):
    monkeypatch.setattr(dataflow_service, "_POLL_SECONDS", 0.01)
    server = Dataflow(lambda job: "Not run.")
    yield server
    server.close()


@pytest.fixture
def convert(pets, bucket, service, cli):
    source = f"{bucket.upload(pets.parent, 'in')}/pets.csv"
    flags = dataflow_flags(bucket)
    return lambda *more: cli("convert", source, f"{bucket.url}/My out", *flags, *more)


@pytest.fixture
def replay(bucket, tmp_path):
    def run_graph(job):
        result = helpers.replay(bucket, job, tmp_path)
        return result.err[-3000:] if result.status else None

    return run_graph


@pytest.mark.parametrize(
    ("method", "pattern", "role"),
    [
        ("GET", r"/b/\w+(\?|$)", "legacyBucketReader"),
        ("POST", r"/upload/", "objectAdmin"),
        ("DELETE", r"/o/tmp", "objectAdmin"),
        ("DELETE", r"/o/My", "objectAdmin"),
        ("GET", r"/o/in%2F", "objectViewer"),
    ],
)
def test_a_missing_role_is_named_before_submitting(convert, service, proxy, method, pattern, role):
    proxy.fault = lambda verb, path: 403 if verb == method and re.search(pattern, path) else None
    result = convert()
    assert result.status == 1 and f"roles/storage.{role}" in result.err and not service.jobs


@pytest.mark.parametrize("option", ["--temp_location", "--staging_location"])
@pytest.mark.parametrize(
    ("place", "said"), [("/var/tmp", "cannot reach"), ("gs://mistyped/t", "no such bucket")]
)
def test_a_temporary_folder_that_cannot_serve(convert, service, option, place, said):
    result = convert(option, place)
    assert result.status == 2 and said in result.err and not service.jobs


@pytest.mark.parametrize(
    ("method", "reason", "said"),
    [
        ("ListJobs", "Permission 'dataflow.jobs.list' denied", "roles/dataflow.developer"),
        ("ListJobs", "Dataflow API has not been used in project 1", "gcloud services enable"),
        ("CreateJob", "Permission 'dataflow.jobs.create' denied", "roles/dataflow.developer"),
        (
            "CreateJob",
            "Current user cannot act as service account w",
            "roles/iam.serviceAccountUser",
        ),
    ],
)
def test_dataflows_own_refusals(convert, service, bucket, method, reason, said):
    service.fault = lambda called, job: (403, reason) if called == method else None
    result = convert()
    assert result.status == 1 and reason in result.err and said in result.err
    assert not bucket.files("tmp")


def test_lost_polls_and_the_jobs_warnings(convert, service, bucket, replay):
    faults = itertools.chain([(404, "new"), (429, "busy")], [(503, "down")] * 20)
    service.execute = replay
    service.fault = lambda method, job: next(faults, None) if job == "job-1" else None
    service.warnings = ["QUOTA_EXCEEDED: CPUS"]
    result = convert()
    assert result.status == 0 and "Wrote 12" in result.out and not bucket.files("tmp")
    assert result.err.count("QUOTA_EXCEEDED") == result.err.count("Still waiting") == 1
    options = json.loads(service.jobs[0])["environment"]["sdkPipelineOptions"]["options"]
    assert not options.get("number_of_worker_harness_threads")


def test_a_job_ends_though_its_messages_cannot_be_read(convert, service, replay):
    service.execute = replay
    service.fault = lambda method, job: (403, "no") if method == "ListJobMessages" else None
    assert convert().status == 0


@pytest.mark.parametrize("status", [400, 403])
def test_a_lasting_refusal_does_not_call_the_job_failed(convert, service, bucket, status):
    service.fault = lambda method, job: (status, "no") if job == "job-1" else None
    result = convert()
    assert result.status == 1 and "may still be running" in result.err and bucket.files("tmp")


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ("RuntimeError: shardwright.errors.UsageError: Why. [while running 'x']", "UsageError"),
        ("Traceback:\nshardwright.errors.StorageError: Why.", "StorageError"),
        ("Why.", "ShardwrightError"),
    ],
)
def test_an_error_keeps_its_class(pets, bucket, service, error, kind):
    service.execute, source = lambda job: error, f"{bucket.upload(pets.parent, 'in')}/pets.csv"
    with pytest.raises(shardwright.ShardwrightError, match=r"failed: Why\. See") as raised:
        shardwright.convert(source, f"{bucket.url}/o", beam_args=dataflow_flags(bucket))
    assert type(raised.value).__name__ == kind and not bucket.files("tmp")


@pytest.mark.parametrize("listed_late", [False, True])
def test_after_ctrl_c_the_same_command_joins_the_job(
    convert, service, bucket, replay, monkeypatch, listed_late
):
    def interrupt(*_):
        raise KeyboardInterrupt

    def finish_when_asked(method, job):
        if job == "job-1" and service.held:
            service.held = False
            replay(json.loads(service.jobs[0]))

    service.execute, service.held = lambda job: None, True
    with monkeypatch.context() as patch:
        patch.setattr(dataflow_service.Service, "follow", interrupt)
        first = convert()
    assert first.status == 130 and "goes on" in first.err and "to resume" not in first.err
    other = convert("--resize", "8x8")
    assert other.status == 75 and "job-1" in other.err and "Wait for it" in other.err
    answers, running = [None] * listed_late, dataflow_service.Service.running
    monkeypatch.setattr(
        dataflow_service.Service, "running", lambda *a: answers.pop() if answers else running(*a)
    )
    service.fault = finish_when_asked
    monkeypatch.chdir(ROOT / "docs")
    again = convert()
    assert again.status == 0 and "already running" in again.err and "Wrote 12" in again.out
    assert len(service.jobs) == 1 and not bucket.files("tmp")


def test_beams_own_validation_accepts_our_options(convert, service):
    assert "Not run." in convert().err
    assert json.loads(service.jobs[0])["name"].startswith("shardwright-convert-my-out-")
    refused = convert("--job_name", "Not A Name")
    assert refused.status == 2 and "Beam refused" in refused.err and len(service.jobs) == 1


@pytest.mark.parametrize("seconds", [0, 604_800])
def test_soft_delete_is_pointed_out(convert, bucket, proxy, seconds):
    policy = {"softDeletePolicy": {"retentionDurationSeconds": str(seconds)}}
    described = as_json({"name": bucket.url[5:]} | policy)
    proxy.fault = lambda _, path: described if re.search(r"/b/\w+(\?|$)", path) else None
    assert convert().err.count("has soft delete on") == bool(seconds)


def test_one_identity_for_the_launcher(pets, bucket, monkeypatch):
    from shardwright.storage import gcs

    seen, connect = [], gcs.connect
    monkeypatch.setattr(gcs, "connect", lambda *key: seen.append(key[-1]) or connect(*key))
    shardwright.convert(pets, f"{bucket.url}/o", beam_args=["--impersonate_service_account", "a"])
    assert set(seen) == {"a"}
    shardwright.open(f"{bucket.url}/o")
    assert seen[-1] == ""


def test_the_worker_images_build_command_is_whole(tmp_path):
    said = run(sys.executable, "-m", "shardwright.pipeline.worker_package", tmp_path).err
    assert "--platform linux/amd64" in said and "BEAM_VERSION=2." in said
    assert "PYTHON_VERSION={}.{} ".format(*sys.version_info) in said
