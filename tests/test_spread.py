"""A plan that is spread over workers gives what one planner gives."""

import gzip
import json
import random
import shutil

import pandas as pd
import pytest
from helpers import files, notes, put, write_csv

import shardwright
from shardwright.manifest import rows as manifest_rows
from shardwright.pipeline.runners import Runner
from shardwright.planning import spread
from shardwright.planning.job import Output
from shardwright.planning.plan import Shard
from shardwright.planning.planner import Planner
from shardwright.planning.spread import judging, letters, placing
from shardwright.runtime import limits
from shardwright.sources import blocks
from shardwright.sources.table import Source
from shardwright.storage import spill
from shardwright.writing.prepare import make_job

HEADER = ("id", "path", "label", "part", "place", "note")


@pytest.fixture
def as_large(monkeypatch):
    """From its call on, every manifest is a large one, of blocks of a few rows."""

    def switch(rows=7):
        monkeypatch.setattr(spread, "LEAST_TEXT_BYTES", 1)
        monkeypatch.setattr(blocks, "ROWS", rows)
        monkeypatch.setattr(manifest_rows, "_STRETCH_ROWS", 11)
        monkeypatch.setattr(Runner, "can_start_processes", lambda *_: False)
        monkeypatch.setattr(placing, "_BUNDLES_ELSEWHERE", 2)
        monkeypatch.setattr(Planner, "plan", None)

    return switch


def messy_rows(chance, count, *, repeats=True):
    def row(n):
        return (
            f"r{chance.randrange(count * 8) if repeats else n}",
            f"img/{chance.randrange(13) if n > 5 else n:03d}.jpg",  # One of them is missing.
            chance.choice(["cat", "cat", "dog", "emu", "cat dog", "Cat", ""]),
            chance.choice(["train", "train", "Training", "val", "test", ""]),
            f"p{chance.randrange(count // 3)}" * (chance.random() > 0.03),
            chance.choice(["", "plain", 'a "b"', "two\nlines,\r\n\nand more", "=1"]),
        )

    return [row(n) for n in range(count)]


def spread_plan(job):
    mail = list(letters.post(judging.cut(job, None), letters.COORDINATOR, None))
    for step in spread.steps(job):
        random.Random(0).shuffle(mail)  # No runner promises an order.
        mail = [
            one for group in letters.grouped(mail) for one in letters.run(group, job, step, None)
        ]
    assert {subject for _, (subject, _, _) in mail} <= {"shard", "lines", "plan", "dealt"}
    plan = placing.finished_plan(letters.Inbox(-1, [one for to, one in mail if to == -1]))
    lines = (line for _, (s, _, held) in mail if s == "lines" for line in spill.unpack(held))
    plan.listed = sorted(lines, key=lambda line: line.index)
    return [(to, spill.unpack(held)) for to, (s, _, held) in mail if s == "shard"], plan


def joined(pieces):
    bundles = (Shard.join(group) for _, group in letters.grouped(pieces))
    return {shard.id.key: shard for bundle in bundles for shard in bundle.apart()}


@pytest.mark.parametrize("seed", range(60))
def test_any_spread_plan_is_the_single_planners(pets, out, monkeypatch, seed):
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
    }
    job = make_job(Source(str(source)), None, options, output=Output(str(out))).job
    monkeypatch.setattr(blocks, "ROWS", chance.choice([2, 5, 16, 70]))
    monkeypatch.setattr(placing, "_BUNDLES_ELSEWHERE", chance.choice([1, 3, 1000]))
    monkeypatch.setattr(limits, "LISTED_PAST_LIMIT", 100)
    planner = Planner(job)
    wanted, (pieces, plan) = joined(planner.pieces()), spread_plan(job)
    assert plan == planner.plan()
    assert repr(sorted(joined(pieces).items())) == repr(sorted(wanted.items()))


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
    assert not list((tmp_path / "done1").rglob("lists"))
    assert {"missing_file", "missing_group"} <= {n["reason"] for n in notes(tmp_path / "done1")}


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
    report = json.loads(cli("validate", out, "--json", *["--against-sources"] * (not is_large)).out)
    assert report["ok"] and (report["rows"]["written"], report["rows"]["filtered"]) == (10, 1490)


def test_dataflows_workers_run_a_spread_plan(messy, out, bucket, replayed, as_large):
    shardwright.convert(messy, out, **OPTIONS)
    as_large(30)
    source = bucket.upload(messy.parent, "in") + "/m.csv"
    shardwright.convert(source, f"{bucket.url}/out", beam_args=replayed, **OPTIONS)
    assert {**bucket.files("out"), "rejected.csv": b""} == {**files(out), "rejected.csv": b""}
    here, there = str(messy.parent).encode(), f"{bucket.url}/in".encode()
    assert bucket.files("out")["rejected.csv"] == files(out)["rejected.csv"].replace(here, there)
