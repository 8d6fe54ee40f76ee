"""Reading from a bucket: the index of records, and the cache on disk."""

import io
import os
import shutil
import signal
import sys

import numpy as np
import pytest
from helpers import ROOT, encoded, files, make_pets, photo, put, run, shards
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import shardwright
from shardwright.readers import shard_records
from shardwright.storage.disk_cache import DiskCache, size_in_bytes

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader")
IDS = [b"img/%03d.jpg" % number for number in range(60)]


@pytest.fixture
def source(tmp_path):
    return make_pets(tmp_path / "pets", 60)


@pytest.fixture
def requests(proxy, monkeypatch):
    """The paths of the requests so far. A block has about five records."""
    monkeypatch.setattr(shard_records, "BLOCK_BYTES", 8000)
    monkeypatch.setenv("SHARDWRIGHT_STORAGE_TIMEOUT", "20")
    seen = []
    proxy.fault = lambda _, path: seen.append(path)
    return seen


@pytest.fixture
def uploaded(source, out, bucket):
    """It is converted without any option, and uploaded without its working folder."""
    shardwright.convert(source, out, shards=2)
    return bucket.upload(out, "d")


def epoch(dataset, number, workers=0, **options):
    (data := dataset.torch(shuffle=True, **options)).set_epoch(number)
    return sorted(one["id"] for one in DataLoader(data, None, num_workers=workers))


def pieces(cache):
    return [path for kind in ("kept", "passing") for path in cache.glob(f"*/{kind}/*")]


def test_random_access_needs_no_walk_and_no_option(uploaded, out, requests):
    source, local = shardwright.open(uploaded).source(), shardwright.open(out).source()
    requests.clear()
    for number in (59, 0, 31, 17):
        np.testing.assert_equal(source[number], local[number])
    assert len(requests) == 4 + 2  # The records, and each shard's part of the index.


def test_workers_fetch_each_block_once_even_without_a_cache(uploaded, requests):
    dataset, counts = shardwright.open(uploaded), []
    for workers in (0, 3):
        requests.clear()
        assert epoch(dataset, 0, workers) == IDS
        counts.append(sum(".tfrecord" in path for path in requests))
    assert counts[0] == counts[1] < 20


@pytest.mark.parametrize(
    "kind", ["indexed", "gzip", "parquet", "arrayrecord", "webdataset", "anybody's"]
)
def test_a_second_epoch_that_fits_makes_no_request(kind, source, out, bucket, requests, tmp_path):
    options = {"indexed": {}, "anybody's": {}, "gzip": {"compression": "gzip"}}.get(
        kind, {"format": kind}
    )
    shardwright.convert(source, out, shards=2, **options)
    target = bucket.upload(out, "d") + ("/*.tfrecord" if kind == "anybody's" else "")
    dataset = shardwright.open(target, cache_dir=tmp_path / "cache", cache_size="10MB")
    graph = dataset.tf(shuffle=True)  # It looks at anybody's first records for their labels.
    assert epoch(dataset, 0, workers=2) == IDS
    requests.clear()
    assert epoch(dataset, 1, workers=2) == IDS == sorted(one["id"] for one in dataset.records())
    assert sorted(one["id"] for one in dataset.source()) == IDS
    assert sorted(one["id"] for one in graph.as_numpy_iterator()) == IDS
    assert requests == []


def test_one_that_does_not_fit_still_gains(uploaded, out, requests, tmp_path):
    half = sum(shard.stat().st_size for shard in shards(out)) // 2
    dataset, counts = shardwright.open(uploaded, cache_dir=tmp_path / "cache", cache_size=half), []
    for number in range(4):
        requests.clear()
        assert epoch(dataset, number) == IDS
        counts.append(sum(".tfrecord" in path for path in requests))
        assert sum(path.stat().st_size for path in pieces(tmp_path / "cache")) <= half
    assert max(counts[1:]) <= 0.75 * counts[0]


READ = """
import os, shutil, signal, sys, shardwright
from shardwright.readers import shard_records
shard_records.BLOCK_BYTES = 8000
if sys.argv[3] == "die":
    def die(source, target, _):
        target.write(source.read(100)), target.flush(), os.kill(os.getpid(), signal.SIGKILL)
    shutil.copyfileobj = die
print(len(list(shardwright.open(sys.argv[1], cache_dir=sys.argv[2]).records())))
"""


def test_processes_share_one_download_and_a_kill_leaves_nothing_half_written(
    uploaded, requests, tmp_path
):
    from concurrent.futures import ThreadPoolExecutor

    def read(how):
        return run(sys.executable, "-c", READ, uploaded, tmp_path / "cache", how)

    assert read("die").status == -signal.SIGKILL and not pieces(tmp_path / "cache")
    requests.clear()
    assert [result.out for result in ThreadPoolExecutor().map(read, "ab")] == ["60\n"] * 2
    blocks = [path for path in pieces(tmp_path / "cache") if path.suffix != ".index"]
    assert sum(".tfrecord" in path for path in requests) == len(blocks) > 5
    assert not list(tmp_path.glob("cache/*/draft"))


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}], ids=str)
def test_damage_on_the_way_or_in_the_cache_is_never_served(
    options, source, out, bucket, proxy, tmp_path
):
    shardwright.convert(source, out, **options)
    expected, faults = list(shardwright.open(out).records()), iter(["corrupt"])
    dataset = shardwright.open(bucket.upload(out, "d"), cache_dir=tmp_path / "cache")
    proxy.fault = lambda _, path: next(faults, None) if ".tfrecord" in path else None
    np.testing.assert_equal(list(dataset.records()), expected)
    for path in pieces(tmp_path / "cache"):
        put(path, bytes(path.stat().st_size))
    np.testing.assert_equal(list(dataset.records()), expected)
    assert proxy.injected == ["corrupt"]


def test_an_update_is_never_served_from_stale_files(source, bucket, tmp_path):
    options = {"encoding": "raw", "resize": "8x8"}  # Every record keeps its place and size.
    shardwright.convert(source, target := f"{bucket.url}/d", **options)
    cache = {"cache_dir": tmp_path / "cache", "cache_size": 25_000}
    before, unread = (
        list(shardwright.open(target, **cache).records()),
        shardwright.open(target).torch(),
    )
    for number in range(60):
        put(source.parent / f"img/{number:03d}.jpg", encoded(photo(100 + number)))
    shardwright.convert(source, target, **options)
    after = list(shardwright.open(target, **cache).records())
    np.testing.assert_equal(after, list(shardwright.open(target).records()))
    assert not np.array_equal(before[0]["image"], after[0]["image"])
    assert sum(path.stat().st_size for path in pieces(tmp_path / "cache")) <= 25_000
    with pytest.raises(shardwright.DataError, match="not the shard"):
        next(iter(unread))


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 12)), max_size=40), st.integers(1, 60)
)
def test_a_cache_never_passes_its_size_and_gives_what_was_put_in(tmp_path_factory, reads, size):
    folder = tmp_path_factory.mktemp("cache") / "own"
    for key, number in reads:
        content, cache = key.encode() * number, DiskCache(folder, size, frozenset(key))
        cache.tidy()
        with cache.open(f"{key}.{number}", lambda content=content: io.BytesIO(content)) as file:
            assert file.read() == content
        assert sum(path.stat().st_size for path in pieces(folder.parent)) <= size


def test_another_datasets_files_give_way(tmp_path):
    for key in "ab":
        (cache := DiskCache(tmp_path / "own", 100, frozenset(key))).tidy()
        for number in range(10):
            cache.open(f"{key}.{number}", lambda: io.BytesIO(bytes(10))).close()
        assert sorted(path.name for path in pieces(tmp_path)) == [f"{key}.{n}" for n in range(10)]
        for path in pieces(tmp_path):
            os.utime(path, (0, 0))


def test_sizes_as_people_write_them(out):
    written = [5000, 5e3, "5kB", "5 KB", "1.5GiB", "2g"]
    assert [*map(size_in_bytes, written)] == [5000] * 4 + [3 << 29, 2 * 10**9]
    for wrong in (0, -1, "much", True):
        with pytest.raises(shardwright.UsageError, match="20GB"):
            size_in_bytes(wrong)
    with pytest.raises(shardwright.UsageError, match="needs a cache_dir"):
        shardwright.open(out, cache_size=1)


def test_validate_checks_the_index_and_readers_do_without_it(source, out):
    shardwright.convert(source, out)
    index = files(out)["records.index"]
    put(out / "records.index", index[:-1] + bytes([index[-1] ^ 1]))
    assert [problem.file for problem in shardwright.validate(out).problems] == ["records.index"]
    assert epoch(shardwright.open(out), 0) == IDS
    shardwright.convert(source, out)
    assert files(out)["records.index"] == index


@pytest.mark.parametrize("name", ["tfrecord", "parquet"])
def test_a_dataset_of_the_last_release_streams(name, bucket, tmp_path):
    local = shardwright.open(folder := ROOT / "tests/release_d41480d" / name)
    remote = shardwright.open(bucket.upload(folder, "old"), cache_dir=tmp_path)
    assert epoch(remote, 0) == sorted(one["id"] for one in local.records())
    assert len(epoch(remote, 0, balance=True)) == sum(local.splits.values())


def test_a_reader_outlives_an_update_of_another_split(tmp_path, out):
    for number, split in enumerate(("train", "train", "val")):
        put(tmp_path / f"in/{split}/a/{number}.jpg", encoded(photo(number)))
    shardwright.convert(tmp_path / "in", out)
    source = shardwright.open(out).source("val")
    put(tmp_path / "in/train/a/new.jpg", encoded(photo(9)))
    shardwright.convert(tmp_path / "in", out)
    assert source[0]["id"] == b"val/a/2.jpg"


def test_a_cache_may_be_deleted_or_made_smaller(uploaded, requests, tmp_path):
    dataset = shardwright.open(uploaded, cache_dir=(cache := tmp_path / "cache"))
    assert epoch(dataset, 0) == IDS
    shutil.rmtree(cache)
    assert epoch(dataset, 1) == IDS and len(pieces(cache)) > 5
    shardwright.open(uploaded, cache_dir=cache, cache_size=20_000)
    assert 0 < sum(path.stat().st_size for path in pieces(cache)) <= 20_000
