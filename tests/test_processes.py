"""The executor: work runs in child processes, or else on threads."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest
from helpers import COMMAND, encoded, files, make_pets, notes, photo, put, succeed, write_csv

import shardwright
from shardwright.encoding import rows
from shardwright.output import encode_shard
from shardwright.runtime import executor, parallel, processes, progress


def many(pets, count):
    rows = [(n, f"img/{n % 12:03d}.jpg", "abc"[n % 3]) for n in range(count)]
    rows[300] = (300, "img/gone.jpg", "a")
    return write_csv(pets, [("id", "path", "label"), *rows])


def test_children_write_and_check_what_threads_do(pets, out, tmp_path, monkeypatch):
    source, options = many(pets, 400), {"resize": "short:16", "shards": 3, "workers": 2}
    with monkeypatch.context() as patch:
        patch.setattr(processes, "are_possible", lambda: False)
        patch.setattr(processes, "call", None)
        shardwright.convert(source, tmp_path / "threads", **options)
        report = shardwright.validate(tmp_path / "threads")
    with monkeypatch.context() as patch:
        patch.setattr(executor.Threads, "map", None)  # The children have their own.
        shardwright.convert(source, out, **options)
        assert files(out) == files(tmp_path / "threads") and shardwright.validate(out) == report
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
    # A child's rows are encoded again in the same run.
    assert (job.returncode == 0) == (out / "dataset.json").exists() == (victim == "child")
    summary = shardwright.convert(source, out)
    assert summary.written == 5999 and summary.reused_shards and shardwright.validate(out).ok


def test_children_take_turns_at_large_images(tmp_path):
    work = f"""
import time
from shardwright.runtime import memory
def work(_):
    memory.reserve(500e6)
    for word in ("in ", "out "):
        with open({str(tmp_path / "log")!r}, "a") as file:
            file.write(word)
        time.sleep(0.3)
memory.run(memory.Reservation(), work, 0)
"""
    list(parallel.fetch(lambda _: processes.call("job", processes.pack(exec), work, {}), range(2)))
    assert (tmp_path / "log").read_text() == "in out in out "


def test_a_childs_error_and_progress_arrive(tmp_path, monkeypatch):
    put(tmp_path / "sitecustomize.py", "print('Welcome', end='', flush=True)")
    monkeypatch.setattr(sys, "path", [str(tmp_path), tmp_path, *sys.path])
    with progress.watching("job", "", "", show=False):
        first = processes.call("job", processes.pack(os.getpid))
        assert processes.call("job", processes.pack(print), "no answer") is None
        assert first == processes.call("job", processes.pack(os.getpid)) != os.getpid()
        processes.call(
            "job",
            processes.pack(exec),
            "from shardwright.runtime import progress as p; p.of('job').advance(5)",
        )
        assert progress.of("job").done == 5
        with pytest.raises(ValueError, match="invalid literal"):
            processes.call("job", processes.pack(int), "x")


def test_work_on_threads_keeps_its_deadline(monkeypatch):
    from shardwright.errors import DecoderHung
    from shardwright.runtime import memory

    def hang(_):
        memory.current().name = "slow.jpg"
        time.sleep(2)

    monkeypatch.setenv("SHARDWRIGHT_DECODE_TIMEOUT", "0.1")
    with pytest.raises(DecoderHung, match=r"slow\.jpg"):
        executor.Threads(2).call(hang, 0)


def test_forked_and_spawned_children_give_the_same(tmp_path, out):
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


@pytest.mark.parametrize("kind", ["folder", "zip"])
def test_files_far_larger_than_the_first_are_batched_anew(pets, out, tmp_path, monkeypatch, kind):
    source = many(pets, 400)
    if kind == "zip":
        source = shutil.make_archive(tmp_path / "a", "zip", pets.parent) + "/pets.csv"
    shardwright.convert(source, tmp_path / "plain")
    sizes, make_batch = [], encode_shard._make_batch
    monkeypatch.setattr(processes, "are_possible", lambda: False)
    monkeypatch.setattr(rows, "_MOST_BATCH_BYTES", 10_000)
    monkeypatch.setattr(
        encode_shard, "_make_batch", lambda *a: sizes.append(len(a[-1])) or make_batch(*a)
    )
    shardwright.convert(source, out)
    assert files(out) == files(tmp_path / "plain") and sum(sizes) == 400 and max(sizes) < 20
