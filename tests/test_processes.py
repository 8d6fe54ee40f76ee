"""Many small images are worked on in child processes."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from helpers import COMMAND, encoded, files, make_pets, notes, photo, put, succeed, write_csv

import shardwright
from shardwright.runtime import parallel, processes, progress


def many(pets, count):
    rows = [(n, f"img/{n % 12:03d}.jpg", "abc"[n % 3]) for n in range(count)]
    rows[300] = (300, "img/gone.jpg", "a")
    return write_csv(pets, [("id", "path", "label"), *rows])


def test_children_write_and_check_what_threads_do(pets, out, tmp_path, monkeypatch):
    source, calls, call = many(pets, 400), [], processes.call
    options = {"resize": "short:16", "shards": 3, "workers": 2}
    shardwright.convert(source, tmp_path / "threads", **options)
    report = shardwright.validate(tmp_path / "threads")
    monkeypatch.setattr(processes, "LEAST_ROWS", 100)
    monkeypatch.setattr(
        processes,
        "call",
        lambda *given: calls.extend([1] * (given[1] is parallel.on_one_thread)) or call(*given),
    )
    shardwright.convert(source, out, **options)
    assert len(calls) == 3 and files(out) == files(tmp_path / "threads")
    assert shardwright.validate(out) == report and len(calls) == 7
    put(source, source.read_text() + "new,img/001.jpg,a\n")
    assert shardwright.convert(source, out, **options).changes.added == 1
    assert [line["id"] for line in notes(out)] == ["300"]
    processes.dismiss_all()
    assert not [
        one for one in psutil.Process().children() if "child_main" in " ".join(one.cmdline())
    ]


@pytest.mark.parametrize("victim", ["launcher", "child"])
def test_a_killed_job_leaves_no_child_and_resumes(pets, out, victim):
    source = many(pets, 6000)
    command = [*COMMAND, "convert", source, out, "--workers", "2"]
    job = psutil.Popen(command, stderr=subprocess.PIPE, text=True)
    while job.poll() is None and not list(out.glob("*.tfrecord")):
        time.sleep(0.01)
    children = job.children()
    assert children and not [
        port for one in (job, *children) for port in one.net_connections("all")
    ]
    os.kill((job if victim == "launcher" else children[0]).pid, signal.SIGKILL)
    said = job.communicate(timeout=60)[1]  # The children hold that pipe too.
    assert "Traceback" not in said
    # A child's shard is made again in the same run.
    assert (job.returncode == 0) == (out / "dataset.json").exists() == (victim == "child")
    summary = shardwright.convert(source, out)
    assert summary.written == 5999 and summary.reused_shards and shardwright.validate(out).ok


def test_children_take_turns_at_large_images(tmp_path):
    work = f"""
import time
from shardwright.runtime import admission
def work(_):
    admission.reserve(500e6)
    for word in ("in ", "out "):
        with open({str(tmp_path / "log")!r}, "a") as file:
            file.write(word)
        time.sleep(0.3)
admission.run(admission.Ticket(), work, 0)
"""
    list(parallel.fetch(lambda _: processes.call("job", exec, work, {}), range(2)))
    assert (tmp_path / "log").read_text() == "in out in out "


def test_a_childs_error_and_progress_arrive(tmp_path, monkeypatch):
    put(tmp_path / "sitecustomize.py", "print('Welcome', end='', flush=True)")
    monkeypatch.setattr(sys, "path", [str(tmp_path), tmp_path, *sys.path])
    with progress.watching("job", "", "", show=False):
        first = processes.call("job", os.getpid)
        assert processes.call("job", print, "no answer") is None
        assert first == processes.call("job", os.getpid) != os.getpid()
        processes.call(
            "job", exec, "from shardwright.runtime import progress as p; p.of('job').advance(5)"
        )
        assert progress.of("job").done == 5
        with pytest.raises(ValueError, match="invalid literal"):
            processes.call("job", int, "x")


def test_work_on_one_thread_keeps_its_deadline(monkeypatch):
    from shardwright.errors import DecoderHung
    from shardwright.runtime import admission

    def hang(_):
        admission.current().name = "slow.jpg"
        time.sleep(2)

    monkeypatch.setenv("SHARDWRIGHT_DECODE_TIMEOUT", "0.1")
    with pytest.raises(DecoderHung, match=r"slow\.jpg"):
        parallel.on_one_thread(lambda: list(parallel.compute(hang, [0], 2)))


def test_the_commands_head_start_changes_nothing(tmp_path, out):
    source = make_pets(tmp_path / "in", 30, size=(900, 700))
    put(source.parent / "img/007.jpg", b"no image")
    put(source.parent / "img/001.jpg", encoded(photo(1, (900, 700)), orientation=6))
    flags = ["--resize", "short:300", "--max-rejected", "1", "--format", "parquet", "--json"]
    said = json.loads(succeed(*COMMAND, "convert", source, out, *flags))
    options = {"resize": "short:300", "max_rejected": 1, "format": "parquet"}
    shardwright.convert(source, tmp_path / "plain", **options)
    assert files(out) == files(tmp_path / "plain") and said["decoded"] == 29
    ledgers = [[p.read_bytes() for p in one.rglob("*.ledger")] for one in (out, tmp_path / "plain")]
    assert ledgers[0] == ledgers[1] != []
