"""A file that crashes or hangs a decoder costs its own row, in the same run."""

import json
import sys

import pytest
from helpers import COMMAND, ROOT, encoded, meta, notes, photo, put, run, succeed, write_csv

FROM_PYTHON = "import sys, shardwright; shardwright.convert(*sys.argv[1:], max_rejected=2{})"


@pytest.fixture
def faulty(tmp_path):
    """The environment in which every process has the faulty decoder."""
    put(tmp_path / "site/sitecustomize.py", (ROOT / "tests/faulty_decoder.py").read_text())
    return {"PYTHONPATH": str(tmp_path / "site"), "SHARDWRIGHT_DECODE_TIMEOUT": "2"}


def source_with(folder, fault, count=40):
    """The first row and a late one name the bad file."""
    put(folder / "good.jpg", encoded(photo(0)))
    put(folder / "bad", fault)
    rows = [(n, "bad" if n in (0, count - 5) else "good.jpg") for n in range(count)]
    return write_csv(folder / "m.csv", [("id", "path"), *rows])


@pytest.mark.parametrize(
    ("fault", "reason", "count"),
    [
        ("crash", "decoder_crashed", 40),
        ("crash", "decoder_crashed", 4500),
        ("hang", "decoder_hung", 6),
    ],
)
def test_from_the_command_line(tmp_path, out, faulty, fault, reason, count):
    source = source_with(tmp_path, fault, count)
    succeed(*COMMAND, "convert", source, out, "--max-rejected", "2", **faulty)
    assert [(line["path"], line["reason"]) for line in notes(out)] == [("bad", reason)] * 2
    assert meta(out)["rows"]["written"] == count - 2


@pytest.mark.parametrize("more", ["", ", transform=lambda pixels: pixels"])
def test_from_python(tmp_path, out, faulty, more):
    succeed(
        sys.executable,
        "-c",
        FROM_PYTHON.format(more),
        source_with(tmp_path, "crash"),
        out,
        **faulty,
    )
    assert meta(out)["reasons"] == {"rejected": {"decoder_crashed": 2}}


def test_in_an_audit_and_a_check_of_the_sources(tmp_path, out, faulty):
    source = source_with(tmp_path, "crash", 8)
    findings = json.loads(succeed(*COMMAND, "audit", source, "--json", **faulty))["findings"]
    assert sum(finding["kind"] == "unreadable" for finding in findings) == 2
    succeed(*COMMAND, "convert", source, out, "--max-rejected", "2", **faulty)
    succeed(*COMMAND, "validate", out, "--against-sources", **faulty)


def test_a_decoder_that_hangs_and_holds_the_gil(tmp_path, out, faulty):
    source = write_csv(tmp_path / "m.csv", [["path"], *[["good.jpg"]] * 5, ["bad"]])
    put(tmp_path / "good.jpg", encoded(photo(0)))
    put(tmp_path / "bad", "freeze")
    settings = faulty | {"SHARDWRIGHT_DECODE_TIMEOUT": "1"}
    succeed(*COMMAND, "convert", source, out, "--max-rejected", "1", "--shards", "6", **settings)
    assert [line["reason"] for line in notes(out)] == ["decoder_hung"]


def test_a_process_that_the_system_kills_blames_no_file(tmp_path, out, faulty):
    result = run(*COMMAND, "convert", source_with(tmp_path, "kill"), out, **faulty)
    assert result.status == 1 and "Memory ran out" in result.err
    assert not (out / "rejected.csv").exists()


@pytest.mark.parametrize("ending", ["ctypes.string_at(0)", "ctypes.CDLL(None).exit(1)"])
def test_a_transform_that_crashes_blames_no_file(pets, tmp_path, out, cli, ending):
    step = put(tmp_path / "steps.py", f"import ctypes\ndef step(pixels):\n    {ending}")
    result = cli("convert", pets, out, "--transform", f"{step}:step", "--max-rejected", "100%")
    assert result.status == 1 and "steps.py:step crashed its process" in result.err


def test_a_transform_may_hold_the_gil_for_long(tmp_path, out):
    put(tmp_path / "in/a/1.jpg", encoded(photo(0)))
    slow = "import ctypes\ndef step(pixels):\n    ctypes.PyDLL(None).sleep(13)\n    return pixels"
    flags = ["--transform", f"{put(tmp_path / 'steps.py', slow)}:step"]
    succeed(*COMMAND, "convert", tmp_path / "in", out, *flags, SHARDWRIGHT_DECODE_TIMEOUT="0.4")
    assert meta(out)["rows"]["written"] == 1


def test_a_pause_is_no_hang(monkeypatch):
    from shardwright.runtime import processes

    program = """
import os, signal, subprocess, time
from shardwright.runtime import memory
from shardwright.runtime.executor import Threads
def work(_):
    memory.current().start("sound.jpg")
    subprocess.Popen(["sh", "-c", f"sleep 4; kill -CONT {os.getpid()}"])
    os.kill(os.getpid(), signal.SIGSTOP)
    time.sleep(1.2)
Threads(1).call(work, 0)
"""
    monkeypatch.setenv("SHARDWRIGHT_DECODE_TIMEOUT", "3")
    assert processes.call("paused", processes.pack(exec), program, {}) is None
