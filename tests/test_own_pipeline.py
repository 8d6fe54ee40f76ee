"""The public transforms, in pipelines that are built as a user would build them."""

import io
import sys

import apache_beam as beam
import pytest
from apache_beam.io.tfrecordio import WriteToTFRecord
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.worker import statesampler
from apache_beam.testing.util import assert_that, equal_to
from helpers import (
    ROOT,
    encoded,
    examples,
    files,
    meta,
    notes,
    photo,
    put,
    shards,
    succeed,
    write_csv,
)

import shardwright
from shardwright.containers.tfrecord import framing
from shardwright.transforms import (
    DecodeAndResize,
    EncodeShards,
    MapSamples,
    PlanShards,
    ReadManifest,
    WriteDataset,
    beam_private,
    prepare,
)


def write(source, out, step=None, **options):
    job = prepare(source, output=out, **options)
    with beam.Pipeline(FnApiRunner()) as pipeline:
        parts = pipeline | PlanShards(job) | EncodeShards(job)
        (parts | MapSamples(job, step) if step else parts) | WriteDataset(job)


def test_without_a_step_it_gives_the_bytes_of_convert(pets, out, tmp_path):
    options = {"resize": "short:20", "split": "train=0.5,val=0.5", "shards": 2, "name": "tfds"}
    write(pets, out, **options)
    shardwright.convert(pets, tmp_path / "plain", **options)
    assert files(out) == files(tmp_path / "plain")


def test_a_step_may_add_keys_and_change_the_number_of_samples(pets, out):
    def by_label(sample):
        copies = range(sample["label"].values[0])
        return [sample | {"copy": ("int64", [n]), "upto": ("float", range(n))} for n in copies]

    write(pets, out, by_label, shards=2)
    assert meta(out)["rows"] == {
        "read": 12,
        "written": 8,
        "rejected": 0,
        "filtered": 4,
        "samples": 12,
    }
    assert {line["reason"] for line in notes(out, "filtered")} == {"own_step"}
    assert sorted(one["copy"][0] for one in examples(shards(out))) == [0] * 8 + [1] * 4
    report, dataset = shardwright.validate(out), shardwright.open(out)
    assert report.ok and report.splits["train"].labels == {"dog": 4, "emu": 8}
    assert dataset.labels == ["cat", "dog", "emu"]
    assert all(len(one["upto"]) == one["copy"] for one in dataset.tf().as_numpy_iterator())


def test_batches_stay_full_when_a_step_drops_samples(pets, out):
    write(pets, out, lambda sample: [sample] * (sample["label"].values != [0]), batch=3)
    assert [len(one["id"]) for one in examples(shards(out))] == [3, 3, 2]
    assert shardwright.validate(out).ok


@pytest.mark.parametrize(
    ("step", "said"),
    [
        (lambda s: [s | {"label": ("int64", [7])}], "7 is not one of the dataset's labels"),
        (lambda s: [s | {"width": ("int64", [1])}], "width is 1 but should be 64"),
        (lambda s: [{k: v for k, v in s.items() if k != "label"}], "'label' is missing"),
        (lambda s: [s | {"new": ("int64", ["text"])}], "does not fit the recipe"),
        (lambda s: s, "list of dicts"),
    ],
)
def test_a_step_cannot_make_a_wrong_dataset(pets, out, step, said):
    with pytest.raises(shardwright.DataError, match=f"Row .*{said}"):
        write(pets, out, step)
    assert not files(out)


def test_shards_from_a_step_are_never_reused(pets, out):
    for value in (1, 2):
        write(pets, out, lambda sample, value=value: [sample | {"v": ("int64", [value])}])
        assert {one["v"][0] for one in examples(shards(out))} == {value}
    with pytest.raises(shardwright.UsageError, match="own_steps was True"):
        shardwright.convert(pets, out)


def test_row_by_row_reports_adjustments_and_counts_only_what_it_did(tmp_path):
    put(tmp_path / "a.jpg", encoded(photo(0)))
    rows = [
        ("image", "label", "x", "y", "w", "h"),
        ("a.jpg", "cat", 9, 9, 99, 9),
        ("b.jpg", "cat", 1, 1, 9, 9),
    ]
    job, pipeline = (
        prepare(write_csv(tmp_path / "m.csv", rows), "detection"),
        beam.Pipeline(FnApiRunner()),
    )
    rows = pipeline | ReadManifest(job)
    samples, left_out, adjusted = rows | DecodeAndResize(job, adjusted=True)
    for name, found, expected in [
        ("ids", rows | beam.Map(lambda row: row.cells["@id"]), ["a.jpg", "b.jpg"]),
        ("edges", samples | beam.Map(lambda s: s["image/object/bbox/xmax"].values), [[1.0]]),
        ("left", left_out | beam.Map(lambda line: line.reason), ["missing_file"]),
        (
            "adjusted",
            adjusted | beam.Map(lambda line: (line.row, line.reason)),
            [("2", "box_clipped")],
        ),
    ]:
        assert_that(found, equal_to(expected), label=name)
    counters = {
        c.key.metric.name: c.committed for c in pipeline.run().metrics().query()["counters"]
    }
    assert counters == {"rows_read": 2, "rows_encoded": 1, "rows_rejected": 1, "rows_adjusted": 1}


def test_the_graph_names_its_steps(pets, out):
    job, pipeline = prepare(pets, output=out), beam.Pipeline(FnApiRunner())
    pipeline | PlanShards(job) | EncodeShards(job) | WriteDataset(job)
    names = {
        t.unique_name.rpartition("/")[2]
        for t in pipeline.to_runner_api().components.transforms.values()
    }
    steps = "ReadRows Decide DecodeAndResize SerializeExamples WriteToTFRecord CommitDataset"
    assert names >= set(steps.split()) and not out.exists()


def test_beams_sink_frames_a_record():
    beam_private.record_writer(WriteToTFRecord("unused"))(file := io.BytesIO(), b"abc")
    assert file.getvalue() == framing.frame(b"abc")


def test_beams_parser_gives_only_what_was_given():
    given, rest = beam_private.options_parser().parse_known_args(["--region", "r", "--regio"])
    assert (vars(given), rest) == ({"region": "r"}, ["--regio"])


def test_the_sampling_short_cut_works_or_is_skipped(monkeypatch):
    start = statesampler.StateSampler.__init__
    monkeypatch.setattr(start, "__defaults__", (statesampler.DEFAULT_SAMPLING_PERIOD_MS,))
    beam_private.shorten_sampling(7)
    assert start.__defaults__ == (7,)
    monkeypatch.delattr(statesampler, "StateSampler")
    beam_private.shorten_sampling(9)
    assert start.__defaults__ == (7,)


def test_the_example_with_a_step(pets, out):
    assert "written=12" in succeed(sys.executable, ROOT / "examples/own_step.py", pets, out)
    assert all(5 < one["brightness"] < 255 for one in shardwright.open(out).records())
