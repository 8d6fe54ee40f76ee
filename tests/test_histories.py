"""Seeded histories of a dataset, each judged by pictures that spell their own number."""

import os
import random
import shutil

import pytest
from helpers import meta, put
from spelling import SHARES, picture, records

import shardwright
from shardwright.output import commit, remember, shard_file
from shardwright.workspace import swap

SEEDS = int(os.environ.get("SHARDWRIGHT_TEST_HISTORIES", "6"))
PLACES_TO_DIE = [
    (shard_file.ShardFile, "commit"), (remember, "remember"), (commit, "_swap"),
    (swap.parallel, "fetch"),
]  # fmt: skip


class Killed(Exception):
    pass


class Life:
    """A source that changes, the dataset that follows it, and what must stay true of that."""

    def __init__(self, seed, folder, patch):
        self.chance, self.folder, self.patch = random.Random(seed), folder, patch
        self.is_named, self.has_base = seed % 3 == 2, seed % 2 == 1
        self.options = {"records_per_shard": 9, "format": "tfrecord"}
        if not self.is_named:
            self.options |= {"split": SHARES, "stratify": seed % 3 == 1}
        self.source, self.out = folder / "source", folder / "out"
        self.files, self.away, self.names = {}, [], iter(range(1, 60_000))
        self.split_of, self.number_of = {}, {}
        for split in ("train", "val") * 8:
            self.files[self.name(split)] = next(self.names)

    def name(self, split=None, labels="bdf"):
        folder = f"{split or self.chance.choice(['train', 'val'])}/" if self.is_named else ""
        return f"{folder}{self.chance.choice(labels)}/{next(self.names)}.jpg"

    def any_file(self):
        return self.chance.choice(sorted(self.files))

    # Changes to the source. None of them asks for a picture to change its split.

    def add(self):
        self.files[self.name(labels="abcdef")] = next(self.names)

    def remove(self):
        self.away.append(self.files.pop(self.any_file()))

    def bring_back(self):
        if self.away:
            number = self.away.pop(self.chance.randrange(len(self.away)))
            self.files[self.name(self.split_of.get(number))] = number

    def rename(self):
        old = self.any_file()
        self.files[f"{old.rpartition('/')[0]}/{next(self.names)}.jpg"] = self.files.pop(old)

    def relabel(self):
        old = self.any_file()
        self.files[self.name(old.partition("/")[0], "abcdef")] = self.files.pop(old)

    def copy(self):
        self.files[self.name()] = self.files[self.any_file()]

    def overwrite_with_a_copy(self):
        self.files[self.any_file()] = self.files[self.any_file()]

    # Ways to make the next version.

    def update(self, **options):
        options |= {"base": self.out} if self.has_base else {}
        self.convert(self.source, self.out, overwrite=True, **self.options | options)
        self.judge(self.files)

    def other_size_or_format(self):
        self.options["format"] = self.chance.choice(["tfrecord", "parquet", "webdataset"])
        self.options["resize"] = self.chance.choice([None, "16x16", "24x24"])
        self.update()

    def outage(self):
        files, self.files = self.files, {name: self.files[name] for name in self.survivors()}
        self.write(self.source, self.files)
        try:
            self.update(max_removed=self.chance.choice([0, "100%"]))
        except shardwright.DataError as error:
            assert "--max-removed" in str(error)
        self.files = files

    def survivors(self):
        return {name.rpartition("/")[0]: name for name in sorted(self.files)}.values()

    def append(self):
        batch = self.batch(with_copies=True)
        held = {name: number for number, _, name, _ in self.records()}
        self.convert(self.folder / "batch", self.out, append=True)
        self.judge(held | batch)

    def merge(self):
        batch, other, both = (
            self.batch(with_copies=False),
            self.folder / "other",
            self.folder / "both",
        )
        held = {name: number for number, _, name, _ in self.records()}
        shutil.rmtree(other, ignore_errors=True)
        shardwright.convert(self.folder / "batch", other, **self.options)
        shardwright.convert([self.out, other], both, format=self.options["format"])
        shutil.rmtree(self.out)
        both.rename(self.out)
        self.judge(held | batch)

    def batch(self, with_copies):
        """Writes some files apart from the source, which gets them too under other names."""
        batch = {
            self.name(split, label): next(self.names)
            for split in ("train", "val")
            for label in "ag"
        }
        self.files |= {name.replace(".jpg", "b.jpg"): number for name, number in batch.items()}
        if with_copies:
            batch[self.name()] = self.chance.choice(sorted(self.split_of))
        self.write(self.folder / "batch", batch)
        return batch

    def live(self, weeks, ways):
        changes = [self.add, self.remove, self.bring_back, self.rename, self.relabel]
        self.write(self.source, self.files)
        self.update()
        for _ in range(weeks):
            # A copy in one split whose original goes in the same week is the source's own move.
            kinds = (
                [self.add, self.copy, self.bring_back] if self.chance.random() < 0.4 else changes
            )
            if not self.is_named:
                kinds = [*changes, self.copy, self.overwrite_with_a_copy]
            for change in self.chance.choices(kinds, k=5):
                change()
            self.write(self.source, self.files)
            self.update(max_removed="100%")
            getattr(self, self.chance.choice(ways))()

    def convert(self, source, output, **options):
        if self.chance.random() < 0.4:
            owner, name = self.chance.choice(PLACES_TO_DIE)
            real, left = getattr(owner, name), [self.chance.randrange(4)]

            def dying(*arguments):
                left[0] -= 1
                if left[0] < 0:
                    raise Killed
                return real(*arguments)

            with self.patch.context() as patch:
                patch.setattr(owner, name, dying)
                try:
                    shardwright.convert(source, output, **options)
                except (Killed, RuntimeError, ValueError) as error:
                    assert left[0] < 0, error
        shardwright.convert(source, output, **options)

    def write(self, folder, files):
        shutil.rmtree(folder, ignore_errors=True)
        for name, number in files.items():
            put(folder / name, picture(number))

    def records(self):
        return list(records(self.out))

    def judge(self, expected):
        found = self.records()
        for number, split, name, label in found:
            assert self.split_of.setdefault(number, split) == split, name
            assert self.number_of.setdefault(name.split("/")[-2], label) == label, name
            assert expected[name] == number
        assert len({*self.number_of.values()}) == len(self.number_of)
        assert self.number_of.items() <= meta(self.out)["vocabulary"].items()
        # Only a copy that the source puts into another split may be missing.
        for name in expected.keys() - {name for _, _, name, _ in found}:
            assert self.is_named and self.split_of[expected[name]] != name.partition("/")[0]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_any_history_keeps_the_guarantee(seed, tmp_path, monkeypatch):
    life = Life(seed, tmp_path, monkeypatch)
    life.live(4, ["other_size_or_format", "outage", "append", "merge"])
    assert shardwright.validate(life.out).ok


class LifeOnDataflow(Life):
    """Its jobs are replayed with bundles that are killed, repeated, or run twice at once."""

    def convert(self, source, output, **options):
        self.dataflow.seed, url = self.chance.randrange(1000), f"{self.bucket.url}/out"
        options |= {"base": url} if options.get("base") else {}
        uploaded = self.bucket.upload(source, f"source{next(self.names)}")
        try:
            shardwright.convert(uploaded, url, beam_args=self.dataflow.flags, **options)
        finally:
            shutil.rmtree(output, ignore_errors=True)
            for name, content in self.bucket.files("out").items():
                put(output / name, content)


@pytest.mark.parametrize("seed", [1, 2])
def test_it_does_so_under_the_hostile_replay(seed, tmp_path, monkeypatch, bucket, dataflow):
    life = LifeOnDataflow(seed, tmp_path, monkeypatch)
    life.bucket, life.dataflow = bucket, dataflow
    for _ in range(0 if life.is_named else 8):
        life.copy()
    life.live(1, ["append" if life.is_named else "outage"])
    assert dataflow.events.total()
