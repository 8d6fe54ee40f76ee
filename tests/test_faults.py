import concurrent.futures
import os
import random
import shutil
import signal
import subprocess
import time

import pytest
from helpers import COMMAND, encoded, files, make_pets, photo, put, run, shards, write_csv
from plain_steps import batches_of, commit, plan_shards, write

import shardwright
from shardwright.job.model import Output
from shardwright.output.claim import claim_output
from shardwright.preparing.prepare import make_job
from shardwright.sources.table import Source

OPTIONS = ["--resize", "short:400", "--shards", "12", "--name", "kaggle"]


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    """A job of a second or two, and what it gives when nothing disturbs it."""
    folder = tmp_path_factory.mktemp("slow")
    put(folder / "a.jpg", encoded(photo(0, (900, 700))))
    source = write_csv(folder / "m.csv", [("id", "path"), *((n, "a.jpg") for n in range(600))])
    shardwright.convert(source, folder / "whole", resize="short:400", shards=12, name="kaggle")
    return source, files(folder / "whole")


def start(source, out):
    return subprocess.Popen(
        [*COMMAND, "convert", source, out, *OPTIONS],
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background jobs ignore Ctrl-C, and their children would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def wait_for(job, condition):
    deadline = time.monotonic() + 120
    while not condition() and job.poll() is None:
        assert time.monotonic() < deadline
        time.sleep(0.005)


def identities(out):
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in shards(out)}


def test_sigkill_at_random_moments(slow, out):
    source, whole = slow
    chance, kept = random.Random(0), {}
    for finished in (0, 1, 4, 7):
        with start(source, out) as job:
            wait_for(job, lambda: out.exists() and len(shards(out)) >= finished)  # noqa: B023
            time.sleep(chance.random() * 0.1)
            job.kill()
        assert kept.items() <= identities(out).items()
        kept = identities(out)
        assert all(files(out)[name] == whole[name] for name in kept)
        assert (out / "dataset.json").exists() <= (len(kept) == 12)
    assert run(*COMMAND, "convert", source, out, *OPTIONS).status == 0
    assert files(out) == whole and kept.items() <= identities(out).items()
    assert not list(out.rglob("*draft*"))


def test_ctrl_c_says_how_to_resume(slow, out):
    with start(slow[0], out) as job:
        wait_for(job, lambda: shards(out))
        job.send_signal(signal.SIGINT)
        said = job.communicate(timeout=20)[1]
    assert job.returncode == 130 and "same command again" in said and "Traceback" not in said
    assert len(shards(out)) < 12 and not shardwright.validate(out).ok


def test_a_second_job_on_one_output_is_refused(slow, out, cli):
    with start(slow[0], out) as job:
        wait_for(job, lambda: shards(out))
        job.send_signal(signal.SIGSTOP)
        second = cli("convert", slow[0], out, "--overwrite")
        job.send_signal(signal.SIGCONT)
        job.communicate()
    assert second.status == 75 and "Another job" in second.err
    assert job.returncode == 0 and files(out) == slow[1]


def planned(source, out):
    job = make_job(Source(str(source)), None, {"resize": "short:20"}, output=Output(str(out))).job
    job = job.with_resources(source_bytes=1 << 20)  # A batch for each row.
    plan, (task,), _ = plan_shards(job)
    claim_output(job, plan)
    return job, batches_of(job, task)


def test_a_bundle_that_runs_again_does_no_harm(pets, out):
    bundle = planned(pets, out)
    commit(bundle[0], [write(*bundle)])
    before = files(out)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        receipts = list(pool.map(lambda _: write(*bundle), range(8)))
    assert files(out) == before and receipts[1:] == receipts[:-1]


def test_the_writer_refuses_a_gap(pets, out):
    job, parts = planned(pets, out)
    for broken in (parts[:3] + parts[4:], parts[:-2] + parts[-1:], parts[::-1]):
        with pytest.raises(RuntimeError, match="was due"):
            write(job, broken)
    with pytest.raises(RuntimeError, match="ended inside"):
        write(job, parts[:-1])
    assert not shards(out)


def test_a_rerun_redoes_just_what_changed(tmp_path, out):
    source = make_pets(tmp_path / "in", 20)
    options = {"shards": 5, "no_shuffle": True, "name": "kaggle", "max_rejected": 1, "index": True}
    shardwright.convert(source, out, **options)
    before = identities(out)
    put(source.parent / "img/001.jpg", encoded(photo(99)))
    (source.parent / "img/005.jpg").unlink()
    damaged = shards(out)[2]
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"?")
    assert shardwright.convert(source, out, **options).reused_shards == 2
    assert {name[6:11] for name, _ in before.items() & identities(out).items()} == {
        "00003",
        "00004",
    }
    shardwright.convert(source, tmp_path / "fresh", **options)
    assert files(out) == files(tmp_path / "fresh")
    put(source.parent / "img/005.jpg", encoded(photo(5)))
    assert shardwright.convert(source, out, **options).reused_shards == 4
    assert "rejected.csv" not in files(out) and shardwright.validate(out).ok


@pytest.mark.parametrize("copied", [False, True])
def test_other_settings_need_overwrite(pets, out, cli, copied):
    shardwright.convert(pets, out, shards=3, index=True)
    if copied:
        shutil.rmtree(out / ".shardwright")
    put(out / "notes.txt", "mine"), put(out / "other.tfrecord", "mine")
    before = files(out)
    refused = cli("convert", pets, out, "--shards", "2", "--index")
    assert refused.status == 2 and "shards.count was 3 and is now 2" in refused.err
    assert files(out) == before
    assert cli("convert", pets, out, "--shards", "2", "--overwrite").status == 0
    ours = {"dataset.json", "train-00000-of-00002.tfrecord", "train-00001-of-00002.tfrecord"}
    assert set(files(out)) == ours | {"records.index", "notes.txt", "other.tfrecord"}


@pytest.mark.parametrize("name", ["train-00000-of-00001.tfrecord", "dataset.json"])
def test_somebody_elses_file_is_not_replaced(pets, out, name):
    put(out / name, "mine")
    with pytest.raises(shardwright.UsageError, match="Move"):
        shardwright.convert(pets, out)
    assert files(out) == {name: b"mine"}


def test_a_killed_overwrite_leaves_the_earlier_dataset(slow, pets, out):
    shardwright.convert(pets, out)
    before, command = files(out), [*COMMAND, "convert", slow[0], out, *OPTIONS, "--overwrite"]
    with subprocess.Popen(command) as job:
        wait_for(job, lambda: list(out.glob(".shardwright/runs/*/*.staged")))
        job.kill()
    assert files(out) == before and shardwright.validate(out, against_sources=True).ok
    again = run(*command)
    assert again.status == 0 and "kept" in again.out and files(out) == slow[1]
    assert again.err.count("Trying it apart") <= 1
    assert not list(out.rglob("*.staged")) and len(list(out.glob(".shardwright/runs/*"))) == 1


def test_a_full_disk(slow, out):
    # A limit on file size fails a write the way a full disk does, and needs no privileges.
    limited = ["bash", "-c", 'ulimit -f 200; exec "$@"', "-"]
    result = run(*limited, *COMMAND, "convert", slow[0], out, *OPTIONS)
    assert result.status == 1 and "The disk is full" in result.err and "Traceback" not in result.err
    assert not files(out)


def test_denied_access_fails_the_job_and_rejects_no_row(pets, out):
    (pets.parent / "img/011.jpg").chmod(0)
    unprivileged = (
        ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    )
    result = run(*unprivileged, *COMMAND, "convert", pets, out, "--max-rejected", "100%")
    assert result.status == 1 and "011.jpg" in result.err and "Access is denied" in result.err
    assert not files(out) and "Traceback" not in result.err


@pytest.mark.parametrize("name", ["rejected.csv", "filtered.csv", "adjusted.csv"])
def test_a_users_file_with_a_side_files_name_is_spared(pets, out, name):
    put(out / name, "mine")
    with pytest.raises(shardwright.UsageError, match="a name that the dataset needs"):
        shardwright.convert(pets, out, overwrite=True)
    source = put(pets.with_name(name), pets.read_text())
    with pytest.raises(shardwright.UsageError, match="over the source"):
        shardwright.convert(source, source.parent)
    assert (out / name).read_text() == "mine" and source.read_text() == pets.read_text()


def test_tidying_removes_only_our_drafts(pets, out):
    own = [put(out / name, "mine") for name in (".draft-1", "notes/.draft-2")]
    ours = put(out / ".shardwright-draft-0", "left by a killed job")
    shardwright.convert(pets, out)
    assert all(path.exists() for path in own) and not ours.exists()


def test_a_doomed_job_leaves_a_finished_dataset(pets, out):
    shardwright.convert(pets, out)
    before = files(out)
    with pytest.raises(shardwright.DataError, match="left as it is"):
        shardwright.convert(pets, out, labels=["cat"], overwrite=True)
    assert files(out) == before


def test_index_names_are_unique(pets, out):
    shardwright.convert(pets, out, shards=2, index=True, name="{shard}/part.tfrecord")
    assert sorted(path.name for path in out.glob("index/*")) == ["0.part.idx", "1.part.idx"]
