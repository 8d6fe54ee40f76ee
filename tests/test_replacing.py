"""A finished dataset is replaced only by a finished dataset, which is wholly one run's."""

import concurrent.futures
import functools
import itertools
import os
import shutil
import threading

import pytest
from helpers import encoded, files, make_pets, photo, put, shards, write_csv
from PIL import Image
from plain_steps import batches_of, commit, plan_shards, write

import shardwright
from shardwright.job.model import Output
from shardwright.output.claim import claim_output
from shardwright.preparing.prepare import make_job
from shardwright.runtime import parallel
from shardwright.sources.table import Source
from shardwright.storage.gcs import GcsStore
from shardwright.storage.local import LocalStore
from shardwright.workspace.folder import Workspace
from shardwright.workspace.swap import complete_swap


def steps(source, target, **options):
    """A conversion as its steps run it, on one thread and without Beam."""
    output = Output(str(target), overwrite=True)
    job = make_job(Source(str(source)), None, options, output=output).job
    with Workspace(output).locked():
        plan, tasks, issues = plan_shards(job)
        claim_output(job, plan)
        written = [write(job, batches_of(job, task)) for task in tasks]
        commit(job, written, issues)
    return job, plan, written


@pytest.fixture
def before_each_call(monkeypatch):
    """Lets a test step in before each call that a job makes to the output's store."""
    hook = threading.local()

    def watched(call, is_write):
        @functools.wraps(call)
        def wrapper(*arguments, **options):
            concerned = any("/out" in one for one in arguments if isinstance(one, str))
            if concerned and (act := getattr(hook, "act", None)):
                act(is_write)
            return call(*arguments, **options)

        return wrapper

    for name in ("read", "etag", "version", "checksum", "children", "walk"):
        for store in (GcsStore, LocalStore):
            monkeypatch.setattr(store, name, watched(getattr(store, name), False))
    for owner, name in [
        (GcsStore, "_upload"),
        (GcsStore, "move"),
        (GcsStore, "delete"),
        (os, "replace"),
        (os, "remove"),
    ]:
        monkeypatch.setattr(owner, name, watched(getattr(owner, name), True))
    from google.cloud.storage import Blob

    rewrite = Blob.rewrite
    copy = watched(lambda _, *arguments, **options: rewrite(*arguments, **options), True)
    monkeypatch.setattr(Blob, "rewrite", lambda blob, *a, **o: copy("/out", blob, *a, **o))
    monkeypatch.setattr(parallel, "fetch", lambda read, items, window=0: map(read, items))
    return hook


@pytest.fixture
def rivals(tmp_path):
    """Three manifests whose datasets differ in labels, shard names and side files."""
    found = {}
    put(tmp_path / "a.jpg", encoded(photo(0))), put(tmp_path / "b.jpg", encoded(photo(1)))
    for name, options in {
        "puppy": {"shards": 1, "limit": 1},
        "dog": {"shards": 1},
        "beagle": {"shards": 1},
        "hound": {"shards": 2},
    }.items():
        rows = [("path", "label"), ("a.jpg", "cat"), ("b.jpg", name)]
        source = write_csv(tmp_path / f"{name}.csv", rows)
        options["labels"] = ["cat", name]  # Or the numbers would depend on who came first.
        steps(source, tmp_path / name, **options)
        found[name] = functools.partial(steps, source, **options), files(tmp_path / name)
    return found


def attempt(job, target):
    try:
        return bool(job(target))
    except shardwright.ShardwrightError:
        return False


class Paused:
    """Runs a job up to its nth call, or its nth write, and the rest when told."""

    def __init__(self, pool, hook, job, target, at, writes_only):
        self.reached, self._stopped, self._go = False, threading.Event(), threading.Event()
        calls = itertools.count()

        def act(is_write):
            if (is_write or not writes_only) and next(calls) == at:
                self.reached = True
                self._stopped.set()
                assert self._go.wait(60)

        def run():
            hook.act = act
            try:
                return attempt(job, target)
            finally:
                self._stopped.set()

        self._future = pool.submit(run)
        assert self._stopped.wait(60)

    def finish(self):
        self._go.set()
        return self._future.result()


@pytest.mark.parametrize("where", ["disk", "bucket"])
@pytest.mark.parametrize(
    ("earlier", "second"), [(None, "beagle"), (None, "hound"), ("puppy", "beagle")]
)
def test_two_jobs_in_any_order(rivals, before_each_call, request, tmp_path, where, earlier, second):
    """The first job stops before each of its writes. The second then runs whole, or up to a write.

    SHARDWRIGHT_TEST_INTERLEAVINGS=all stops the first at its reads too, and tries every pair.
    """
    everything = os.environ.get("SHARDWRIGHT_TEST_INTERLEAVINGS") == "all"
    if where == "bucket":
        bucket, _ = map(request.getfixturevalue, ("bucket", "proxy"))
    numbers, outcomes = itertools.count(), set()

    def play(first_at, second_at):
        name = f"out{next(numbers)}"
        target = f"{bucket.url}/{name}" if where == "bucket" else tmp_path / name
        if earlier:
            rivals[earlier][0](target)
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            one = Paused(pool, before_each_call, rivals["dog"][0], target, first_at, not everything)
            two = Paused(pool, before_each_call, rivals[second][0], target, second_at, True)
            won = {"dog": one.finish(), second: two.finish()}
        found = bucket.files(name) if where == "bucket" else files(target)
        assert any(ok and found == rivals[job][1] for job, ok in won.items()), (
            first_at,
            second_at,
            won,
        )
        outcomes.add(tuple(won.values()))
        if where == "bucket":
            request.getfixturevalue("emulator").empty()
        return one.reached, two.reached

    # A bucket is slow, so each of its cases takes every other stop.
    step = 2 if where == "bucket" and not everything else 1
    for first_at in itertools.count((second == "hound") % step, step):
        if not play(first_at, None)[0]:
            break
        for second_at in itertools.count() if everything else [first_at * 5 % 11]:
            if not play(first_at, second_at)[1]:
                break
    assert len(outcomes) > 1


class Killed(BaseException):
    pass


@pytest.mark.parametrize("where", ["disk", "bucket"])
def test_a_kill_before_any_write(pets, before_each_call, request, tmp_path, where):
    """The earlier dataset is whole, or the swap is recorded and needs no source."""
    bucket = request.getfixturevalue("bucket") if where == "bucket" else None
    new = {"shards": 2, "index": True, "resize": "8x8"}
    steps(pets, tmp_path / "old", limit=5), steps(pets, tmp_path / "new", **new)
    old_files, new_files, seen = files(tmp_path / "old"), files(tmp_path / "new"), []
    for at in itertools.count():
        target = f"{bucket.url}/out{at}" if bucket else str(tmp_path / f"out{at}")
        found = functools.partial(
            bucket.files if bucket else lambda n: files(tmp_path / n), f"out{at}"
        )
        steps(pets, target, limit=5)
        writes = itertools.count()

        def act(is_write, at=at, writes=writes):
            if is_write and next(writes) >= at:
                raise Killed

        before_each_call.act = act
        try:
            steps(pets, target, **new)
            break
        except Killed:
            pass
        finally:
            before_each_call.act = None
        seen.append("old" if found() == old_files else "new" if found() == new_files else "swap")
        if seen[-1] == "swap":
            assert "dataset.json" not in found()
            assert complete_swap(Workspace(Output(target)))
        else:
            steps(pets, target, **new)
        assert found() == new_files
        if bucket:
            request.getfixturevalue("emulator").empty()
    assert [state for state, _ in itertools.groupby(seen)] == ["old", "swap", "new"]


def test_the_same_command_completes_a_swap_without_its_source(pets, out, cli, monkeypatch):
    shardwright.convert(pets, out)
    command = ["convert", pets, out, "--labels", out, "--shards", "3", "--overwrite"]
    move, moves = LocalStore.move, itertools.count()

    def fail_at_the_second(store, source, target):
        if next(moves) == 1:
            raise shardwright.StorageError("cut off")
        move(store, source, target)

    monkeypatch.setattr(LocalStore, "move", fail_at_the_second)
    assert cli(*command).status == 1 and not (out / "dataset.json").exists()
    shutil.rmtree(pets.parent)
    result = cli(*command)
    assert (
        result.status == 0 and "did not read the source" in result.err and "3 shards" in result.out
    )
    assert shardwright.validate(out).ok and shardwright.open(out).labels == ["cat", "dog", "emu"]


@pytest.mark.parametrize("options", [{}, {"resize": "8x8", "overwrite": True}])
def test_a_failed_run_leaves_the_dataset_and_keeps_its_own_shards(pets, out, options):
    pets.unlink()
    shardwright.convert(pets.parent, out)
    before = files(out)
    put(pets.parent / "img/notes.jpg", "no image")
    with pytest.raises(shardwright.DataError, match="left as it is") as caught:
        shardwright.convert(pets.parent, out, **options)
    (listed,) = out.glob(".shardwright/runs/*/rejected.csv")
    assert str(listed) in str(caught.value) and "notes.jpg" in listed.read_text()
    assert files(out) == before and shardwright.validate(out).ok
    assert shardwright.convert(pets.parent, out, max_rejected=1, **options).reused_shards == 1
    assert "rejected.csv" in files(out) and shardwright.validate(out).ok


def test_a_first_conversion_writes_each_shard_once(pets, bucket, proxy):
    asked = []
    proxy.fault = lambda method, path: asked.append(path)
    shardwright.convert(pets, f"{bucket.url}/out", shards=3)
    assert [
        path.partition("?")[0].rpartition("%2F")[2] for path in asked if "/rewriteTo/" in path
    ] == ["records.index", "dataset.json"]


def test_steps_that_are_repeated_late_change_nothing(rivals, out):
    job, plan, written = rivals["dog"][0](out)
    claim_output(job, plan)
    assert commit(job, written).written == 2 and files(out) == rivals["dog"][1]
    rivals["beagle"][0](out)
    for step in (lambda: claim_output(job, plan), lambda: commit(job, written)):
        with pytest.raises(shardwright.ShardwrightError, match="taken over"):
            step()
    assert files(out) == rivals["beagle"][1]


@pytest.mark.parametrize(
    "name",
    [
        "train-00001-of-00002-6.tfrec",
        "TRAIN-00000-of-00002-6.tfrec",
        "index",
        "index/train-00000-of-00002-6.idx",
    ],
)
def test_a_users_file_at_a_newly_planned_name(pets, out, name):
    shardwright.convert(pets, out)
    put(out / name, "mine")
    before = files(out)
    with pytest.raises(shardwright.UsageError, match="a name that the dataset needs"):
        shardwright.convert(pets, out, shards=2, name="kaggle", index=True, overwrite=True)
    assert files(out) == before


def test_views_replace_only_their_own_files(pets, out, cli, tmp_path):
    shardwright.convert(pets, out)
    mine = put(pets.with_name("mine.png"), encoded(Image.new("RGB", (4, 4)), "PNG"))
    before = files(tmp_path)
    for path in (pets, out / "dataset.json", out / "rejected.csv", shards(out)[0], out):
        assert cli("validate", out, "--report", path).status == 2
    assert cli("preview", out, "-o", mine).status == 2 and files(tmp_path) == before
    for _ in range(2):
        assert cli("validate", out, "--report", tmp_path / "r.html").status == 0
        assert cli("preview", out, "-o", tmp_path / "p.png").status == 0


@pytest.mark.parametrize("how", ["renamed", "copied over"])
def test_files_of_one_size_and_time_that_swap_places(tmp_path, out, how):
    source = make_pets(tmp_path / "in", 2)
    one, two = paths = sorted(source.parent.glob("img/*"))
    contents = [encoded(Image.new("RGB", (8, 8), colour), "BMP") for colour in ("red", "blue")]

    def write(contents):
        for path, content in zip(paths, contents, strict=True):
            os.utime(put(path, content), (1, 1))

    write(contents)
    shardwright.convert(source, out)
    if how == "renamed":
        spare = one.rename(tmp_path / "spare")
        two.rename(one), spare.rename(two)
    else:
        write(contents[::-1])
    assert shardwright.convert(source, out).reused_shards == 0
    assert shardwright.validate(out, against_sources=True).ok


def test_fresh_reuses_nothing(pets, out, cli):
    shardwright.convert(pets, out)
    before = files(out)
    assert "kept" in cli("convert", pets, out).out
    assert "kept" not in cli("convert", pets, out, "--fresh").out and files(out) == before
