"""One planner serves every job, and its result does not depend on how the rows are cut."""

import gzip
import json
import random
import shutil

import apache_beam as beam
import pandas as pd
import pytest
from apache_beam.portability import common_urns
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from helpers import files, notes, put, write_csv
from plain_steps import plan_shards

import shardwright
from shardwright.job.model import Output
from shardwright.output import lists
from shardwright.pipeline.convert import graph
from shardwright.planning import sizes
from shardwright.preparing.prepare import make_job
from shardwright.runtime import limits
from shardwright.sources import blocks
from shardwright.sources.table import Source

HEADER = ("id", "path", "label", "part", "place", "note")


@pytest.fixture
def as_large(monkeypatch):
    """From its call on, every manifest is a large one, of blocks of a few rows."""

    def switch(rows=7):
        monkeypatch.setattr(blocks, "ROWS", rows)
        monkeypatch.setattr(blocks, "PARSED_ROWS", rows)
        monkeypatch.setattr(sizes, "LEAST_BUNDLES", 2)
        monkeypatch.setattr(lists, "ROWS_IN_A_PART", 11)

    return switch


def messy_rows(chance, count, *, repeats=True):
    def row(n):
        return (
            f"r{chance.randrange(count * 8) if repeats else n}",
            f"img/{chance.randrange(13) if n > 5 else n:03d}.jpg",  # One of them is missing.
            chance.choice(["cat", "cat", "dog", "emu", "cat dog", "Cat", ""]),
            chance.choice(["train", "train", "Training", "val", "test", ""]),
            f"p{chance.randrange(count // 3)}" if chance.random() > 0.03 else "",
            chance.choice(["", "plain", 'a "b"', "two\nlines,\r\n\nand more", "=1"]),
        )

    return [row(n) for n in range(count)]


def planned(job, seed):
    plan, tasks, batches = plan_shards(job, seed)
    shards = [(task.id, task.vocabulary, repr(list(task.rows()))) for task in tasks]
    issues = sorted((one for batch in batches for one in batch.issues), key=lambda one: one.index)
    assert plan.rows == sum(plan.sizes) + plan.issues.count("rejected") + plan.issues.count(
        "filtered"
    )
    assert [len(task.indices) for task in tasks] == plan.sizes
    return plan, shards, issues, [one for batch in batches for one in batch.warnings]


@pytest.mark.parametrize("seed", range(60))
def test_any_blocks_in_any_order_give_one_plan(pets, out, monkeypatch, as_large, seed):
    chance = random.Random(seed)
    rows = messy_rows(chance, chance.choice([9, 60, 300]), repeats=chance.random() < 0.4)
    if seed % 6 == 0:
        name = chance.choice(["m.jsonl", "m.parquet"])
        frame, source = pd.DataFrame(rows, columns=HEADER), pets.with_name(name)
        frame.to_json(source, orient="records", lines=True) if "json" in name else frame.to_parquet(
            source, row_group_size=50
        )
    elif seed % 6 == 1:
        write_csv(pets.with_name("m-train.csv"), [HEADER, *rows[:5]])
        write_csv(pets.with_name("m-val.csv"), [HEADER, *rows[5:]])
        source = pets.with_name("m-*.csv")
    else:
        for odd in ((), HEADER, (*rows[0], "a cell too many"), *[("",) * 6] * 20):
            rows.insert(chance.randrange(6, len(rows)), odd)
        source = write_csv(pets.with_name("m.csv"), [("My pets",), (), HEADER, *rows])
        if seed % 6 == 2:
            source = put(pets.with_name("m.csv.gz"), gzip.compress(source.read_bytes()))
    options = chance.choice(
        [{}, {"split_column": "part"}, {"folds": 3}, {"split": "train=0.7,val=0.3"}]
    )
    if options.keys() & {"folds", "split"}:
        options |= {"stratify": chance.random() < 0.8, "group": chance.choice([None, "place"])}
    options |= {
        "limit": chance.choice([None, None, 1, 20, 1000]),
        "no_shuffle": chance.random() < 0.3,
        "multi_label": chance.choice([None, " "]),
        "labels": chance.choice([None, str(put(pets.with_name("labels.txt"), "dog\ncat\nemu\n"))]),
        "records_per_shard": chance.choice([None, 8]),
        "keep": ["note"],
        "seed": seed,
        "max_per_label": chance.choice([None, None, 6]),
        "range": chance.choice([None, None, "2:40"]),
    }
    exclude = chance.choice(["", str(put(pets.with_name("drop.txt"), "img/002.jpg\nr0\nr7\n"))])
    job = make_job(Source(str(source)), None, options, output=Output(str(out), exclude=exclude)).job
    monkeypatch.setattr(limits, "LISTED_PAST_LIMIT", 100)
    wanted = planned(job, seed)
    as_large(chance.choice([2, 5, 16, 70]))
    assert planned(job, seed) == wanted


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"folds": 3, "stratify": True, "limit": 9},
        {"tile": 32},
        {"max_per_label": 2},
        {"batch": 2},
    ],
    ids=str,
)
def test_a_job_has_six_shuffles_and_an_update_two_more(pets, out, options):
    def shuffles(**output):
        job = make_job(Source(str(pets)), None, options, output=Output(str(out), **output)).job
        graph(pipeline := beam.Pipeline(FnApiRunner()), job)
        steps = pipeline.to_runner_api().components.transforms.values()
        return sum(step.spec.urn == common_urns.primitives.GROUP_BY_KEY.urn for step in steps)

    exclude = str(put(out.with_name("drop.txt"), "img/002.jpg\n"))
    assert shuffles() == shuffles(exclude=exclude) == 6
    shardwright.convert(pets, out, **options)
    assert shuffles() == shuffles(base=str(out), exclude=exclude) == 8


@pytest.mark.parametrize(("options", "records"), [({}, 5000), ({"batch": 100}, 50)], ids=str)
def test_every_record_passes_through_the_write_step(pets, out, options, records):
    def written():
        job = make_job(Source(str(source)), None, options, output=Output(str(out))).job
        graph(pipeline := beam.Pipeline(FnApiRunner()), job)
        counters = pipeline.run().metrics().query()["counters"]
        (found,) = (one for one in counters if one.key.metric.name == "records_written")
        assert "WriteToTFRecord" in found.key.step
        return found.committed

    rows = [(n, f"img/{n % 12:03d}.jpg", "abc"[n % 3]) for n in range(5000)]
    source, options = write_csv(pets, [("id", "path", "label"), *rows]), options | {"resize": "8x8"}
    assert written() == records
    write_csv(pets, [("id", "path", "label"), *reversed(rows)])  # Now all come from the cache.
    assert written() == records and shardwright.validate(out, against_sources=True).ok


@pytest.fixture
def messy(pets):
    return write_csv(pets.with_name("m.csv"), [HEADER, *messy_rows(random.Random(1), 80)])


OPTIONS = {"folds": 2, "stratify": True, "group": "place", "shards": 2, "max_rejected": "50%"}


def test_a_large_job_and_its_update_give_the_same_files(messy, out, tmp_path, as_large):
    def run(folder):
        shutil.copy(messy, source := messy.with_name("now.csv"))
        said = [
            shardwright.convert(source, folder, dry_run=dry, **OPTIONS) for dry in (True, False)
        ]
        first = files(folder)
        put(source, source.read_bytes().replace(b"emu", b"ostrich") + b"new,img/001.jpg,cat,,p1,\n")
        said.append(shardwright.convert(source, folder, **OPTIONS))
        shutil.move(folder, tmp_path / f"done{len(list(tmp_path.glob('done*')))}")
        return said, first

    wanted = run(out)
    as_large()
    assert run(out) == wanted and wanted[0][2].changes.renamed_labels == {"emu": "ostrich"}
    assert files(tmp_path / "done1") == files(tmp_path / "done0")
    assert {"missing_file", "missing_group"} <= {n["reason"] for n in notes(tmp_path / "done1")}


def test_tiles_that_span_shards_and_bundles(pets, out, tmp_path, as_large):
    options = {"tile": 16, "records_per_shard": 5}  # Each image has twelve.
    shardwright.convert(pets, tmp_path / "plain", **options)
    as_large(5)
    assert shardwright.convert(pets, out, **options).splits == {"train": 144}
    assert files(out) == files(tmp_path / "plain")


def test_a_large_job_that_loses_too_much_lists_its_rows(messy, out, as_large):
    as_large()
    with pytest.raises(shardwright.DataError, match="80 of 80 rows"):
        shardwright.convert(
            messy,
            out,
            labels=put(out.with_name("labels.txt"), "ant\nbee\n"),
            group="note",
            folds=2,
            max_rejected="1%",
        )
    assert len(notes(out)) == 80 and not (out / "dataset.json").exists()


def test_an_open_quote_is_reported_at_its_row(pets, out, as_large):
    lines = ["path,label", *["img/000.jpg,cat"] * 500]
    lines[400] = 'img/000.jpg,"cat'
    as_large(30)
    with pytest.raises(shardwright.DataError, match="row 401: a quoted cell"):
        shardwright.convert(put(pets, "\n".join(lines)), out)


@pytest.mark.parametrize("is_large", [False, True])
def test_rows_far_past_the_limit_are_counted_and_not_listed(pets, out, as_large, cli, is_large):
    rows = [(n, f"img/{n % 12:03d}.jpg", "cat") for n in range(1500)]
    source = write_csv(pets, [("id", "path", "label"), *rows])
    if is_large:
        as_large(400)
    said = cli("convert", source, out, "--limit", 10).out
    assert "filtered: 1,490 limit" in said and "filtered.csv" not in said
    assert not (out / "filtered.csv").exists()
    report = json.loads(cli("validate", out, "--json", "--against-sources").out)
    assert report["ok"] and (report["rows"]["written"], report["rows"]["filtered"]) == (10, 1490)


def test_dataflows_workers_plan_many_blocks(messy, out, bucket, replayed, as_large):
    shardwright.convert(messy, out, **OPTIONS)
    as_large(30)
    source = bucket.upload(messy.parent, "in") + "/m.csv"
    shardwright.convert(source, f"{bucket.url}/out", beam_args=replayed, **OPTIONS)
    assert {**bucket.files("out"), "rejected.csv": b""} == {**files(out), "rejected.csv": b""}
    here, there = str(messy.parent).encode(), f"{bucket.url}/in".encode()
    assert bucket.files("out")["rejected.csv"] == files(out)["rejected.csv"].replace(here, there)
