"""What a scheduler relies on: one JSON object, the exit status, and --strict."""

import json
import os
import re
import sys
import time

import numpy as np
import pytest
from helpers import ROOT, encoded, files, make_pets, photo, put, run, shards, write_csv
from servers import Mock

import shardwright
from shardwright import errors
from shardwright.job.model import Output
from shardwright.pipeline import arguments, commands
from shardwright.runtime import progress
from shardwright.workspace.folder import Workspace

COMMANDS = arguments.parsers()[1]


def failure(result):
    found = json.loads(result.out)
    assert found["ok"] is False and found["error"].keys() == {"kind", "message", "retry"}
    return result.status, found["error"]["kind"], found["error"]["retry"]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_answers_in_json(command, pets, out, tmp_path, cli):
    shardwright.convert(pets, out)
    given = {
        "convert": [pets, out], "diff": [out, out], "extract": [out, tmp_path / "x"],
        "preview": [out, "-o", tmp_path / "p.png"], "recipe": ["default"],
    }.get(command, [out])  # fmt: skip
    result = cli(command, *given, "--json")
    found = json.loads(result.out)
    assert (result.status, found["ok"], "error" in found) == (0, True, False)
    assert len(found.get("warnings", ())) == len(found.get("warning_codes", ()))
    missing = cli(command, tmp_path / "nowhere", *given[1:], "--json")
    assert failure(missing) == (2, "usage", False)
    assert json.loads(missing.out)["error"]["message"] in missing.err
    assert failure(cli(command, *given, "--json", "--no-such-option")) == (2, "usage", False)


def test_a_report_that_fails_has_an_error_too(pets, out, tmp_path, cli):
    shardwright.convert(pets, out)
    shardwright.convert(pets, other := tmp_path / "other", limit=3)
    assert failure(differs := cli("diff", out, other, "--json")) == (1, "data", False)
    assert len(json.loads(differs.out)["removed"]) == 9
    put(shard := shards(out)[0], shard.read_bytes()[:-9])
    assert failure(invalid := cli("validate", out, "--json")) == (1, "data", False)
    assert json.loads(invalid.out)["problems"]
    for command in ("inspect", "stats"):
        assert failure(cli(command, out, "--json")) == (1, "data", False)
    put(pets.parent / "img/000.jpg", "no image")
    assert failure(cli("convert", pets, tmp_path / "new", "--json")) == (1, "data", False)


def test_a_held_lock_is_worth_a_retry(pets, out, cli):
    shardwright.convert(pets, out)
    with Workspace(Output(str(out))).locked():
        assert failure(cli("convert", pets, out, "--json")) == (75, "busy", True)
        assert failure(cli("card", out, "--json")) == (75, "busy", True)
    assert cli("convert", pets, out).status == 0


@pytest.mark.parametrize(
    ("status", "expected"), [(503, (75, "unavailable", True)), (403, (1, "storage", False))]
)
def test_a_failing_service_is_worth_a_retry_and_a_refusal_is_not(
    status, expected, pets, cli, monkeypatch
):
    server = Mock()
    server.answer = lambda _: (status, {}, b"{}")
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
    monkeypatch.setenv("SHARDWRIGHT_STORAGE_TIMEOUT", "0.1")
    assert failure(cli("convert", pets, "gs://some/out", "--json")) == expected
    server.close()


@pytest.mark.parametrize(
    ("status", "expected"), [(503, (75, "unavailable", True)), (404, (1, "data", False))]
)
def test_downloads_that_may_come_back_are_worth_a_retry(status, expected, tmp_path, out, cli):
    server = Mock()

    def answer(request):
        number = int(request.path[1:-4])
        return (
            (200, {}, encoded(photo(number))) if number < 5 else (status, {"Retry-After": "0"}, b"")
        )

    server.answer = answer
    source = write_csv(
        tmp_path / "m.csv", [("url",), *((f"{server.url}/{n}.jpg",) for n in range(6))]
    )
    assert failure(cli("convert", source, out, "--json", "--allow-private-hosts")) == expected
    server.close()


def test_a_bug_and_an_interrupt_are_answered_too(cli, capsys, monkeypatch):
    def fail(error):
        def command():
            raise error

        monkeypatch.setattr(commands, "recipe", command)

    fail(KeyboardInterrupt())
    assert failure(cli("recipe", "--json")) == (130, "interrupted", True)
    fail(MemoryError())
    assert failure(cli("recipe", "--json")) == (1, "memory", False)
    fail(KeyError("x"))
    with pytest.raises(KeyError):
        cli("recipe", "--json")
    assert json.loads(capsys.readouterr().out)["error"]["kind"] == "internal"


def test_the_manual_lists_every_kind_and_every_code():
    def family(kind):
        return {kind}.union(*map(family, kind.__subclasses__()))

    page = (ROOT / "docs/scheduling.md").read_text()
    for error in family(errors.ShardwrightError):
        status = (
            error.exit_status if isinstance(error.exit_status, int) else 75 if error.retry else 1
        )
        assert (
            not status
            or f"| {status} | `{error.kind}` | {'yes' if error.retry else 'no'} |" in page
        )
    sources = (p for name in ("shardwright", "pipeline") for p in (ROOT / name).rglob("*.py"))
    codes = {
        c
        for path in sources
        for c in re.findall(r'(?:Notice|Loss|\.note)\(\s*"(\w+)"', path.read_text())
    }
    assert len(codes) > 50 and sorted(code for code in codes if f"`{code}`" not in page) == []


def test_strict_stops_before_the_commit(tmp_path, out, cli):
    for number in range(4):
        put(tmp_path / f"in/{'ab'[number % 2]}/{number}.jpg", encoded(photo(number)))
    command = ("convert", tmp_path / "in", out, "--strict", "--json")
    assert cli(*command).status == 0
    before = files(out)
    put(tmp_path / "in/a/new.jpg", encoded(photo(9)))
    put(tmp_path / "in/a/notes.doc", "")
    for more in ((), ("--dry-run",)):
        assert failure(stopped := cli(*command, *more)) == (1, "warnings", False)
        assert "--allow-warning files_skipped" in stopped.err and files(out) == before
    assert cli(*command[:2], tmp_path / "new", "--strict").status == 1
    assert not shards(tmp_path / "new")
    done = json.loads(cli(*command, "--allow-warning", "files_skipped").out)
    assert (done["written"], done["warning_codes"]) == (5, ["files_skipped"])


def test_strict_stops_at_what_only_decoding_shows(tmp_path, out):
    frames = [photo(seed) for seed in range(2)]
    for number in range(3):
        put(tmp_path / f"in/{'ab'[number % 2]}/{number}.jpg", encoded(photo(number + 5)))
    put(tmp_path / "in/a/x.gif", encoded(frames[0], "GIF", save_all=True, append_images=frames[1:]))
    with pytest.raises(shardwright.DataError, match=r"\[animation\]") as caught:
        shardwright.convert(tmp_path / "in", out, strict=True)
    assert (caught.value.kind, caught.value.retry) == ("warnings", False)
    assert not (out / "dataset.json").exists()
    assert shardwright.convert(tmp_path / "in", out, strict=True, frames="all").written == 4


def test_dataflow_gives_the_kind_of_a_local_run(pets, bucket, replayed, cli):
    source = bucket.upload(pets.parent / "img", "in/a")
    bucket.put("in/b/notes.doc", "x")
    result = cli("convert", source[:-2], f"{bucket.url}/out", "--strict", "--json", *replayed)
    assert failure(result) == (1, "warnings", False) and "Dataflow job failed" in result.err


def test_an_audits_warnings_have_codes(pets, cli):
    found = json.loads(cli("audit", pets, "--json", "--machine_type", "big").out)
    assert found["warning_codes"] == ["option_unused"] and "machine_type" in found["warnings"][0]


def test_progress_in_a_log_is_a_plain_line(capsys, monkeypatch):
    assert progress._SECONDS_BETWEEN_LINES == 30
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0.01)
    printed = ""
    with progress.watching("run", "Converting", "rows", show=True):
        progress.of("run").total = 4000
        progress.of("run").advance(1000)
        while "left" not in printed:
            time.sleep(0.01)
            printed += capsys.readouterr().err
    assert "\r" not in printed and "\x1b" not in printed
    line = progress._line(progress.of("run"), "Converting", "rows", 90)
    assert re.fullmatch(
        r"\d{4}-\d\d-\d\dT[\d:]{8}[+-][\d:]{5} "
        r"Converting: 1,000 of 4,000 rows in 0:01:30, 11\.1/s, 0:04:30 left",
        line,
    )


@pytest.mark.parametrize(
    "options", [{}, {"format": "parquet", "channels": 1}, {"recipe": "arrays", "batch": 4}], ids=str
)
def test_stats_of_a_finished_dataset(options, pets, out, cli):
    for number in range(12):
        put(pets.parent / f"scans/a/{number}.png", encoded(photo(number), "PNG"))
    shardwright.convert(pets.parent / "scans", out, split="train=0.5,val=0.5", shards=2, **options)
    key = "array" if "recipe" in options else "image"
    for split in (None, "val"):
        images = np.stack([sample[key] for sample in shardwright.open(out).records(split)]).astype(
            float
        )
        bands = images.reshape(len(images) * 48 * 64, -1)
        found = json.loads(
            cli("stats", out, "--json", *(["--only-split", split] if split else [])).out
        )
        assert found["rows"] == len(images)
        assert found["features"][key]["mean"] == pytest.approx(bands.mean(0))
        assert found["features"][key]["std"] == pytest.approx(bands.std(0))
    assert failure(cli("stats", out, "--json", "--resize", "short:8")) == (2, "usage", False)


def test_the_manuals_nightly_job(tmp_path):
    script = ROOT / "examples/nightly.sh"
    assert script.read_text() in (ROOT / "docs/scheduling.md").read_text()
    pets, out = make_pets(tmp_path / "pets", 12), tmp_path / "out"
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])

    def night():
        return run(script, pets, out, cwd=tmp_path, PATH=path, PAUSE="0")

    assert night().status == 0 and shardwright.validate(out).records == 12
    assert len(json.loads((tmp_path / "stats.json").read_text())["features"]["image"]["mean"]) == 3
    with Workspace(Output(str(out))).locked():
        held = night()
    assert held.status == 75 and held.err.count("Another job is writing") == 3
    make_pets(tmp_path / "pets", 15)
    put(tmp_path / "pets/img/014.jpg", "no image")
    assert night().status == 1 and shardwright.validate(out).records == 12
    assert json.loads((tmp_path / "convert.json").read_text())["error"]["kind"] == "data"
