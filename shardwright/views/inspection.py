"""Says what is in TFRecord files, and how to parse them."""

from collections.abc import Iterator
from typing import Any

from shardwright import storage
from shardwright.containers import DEFAULT_FORMAT
from shardwright.dataset.stored import StoredDataset
from shardwright.errors import BadRecord
from shardwright.features.base import FieldSpec
from shardwright.features.infer import infer
from shardwright.features.survey import KeySurvey, Survey
from shardwright.views import text

_TF_TYPES = {"bytes": "tf.string", "int64": "tf.int64", "float": "tf.float32"}
_IMAGE_FORMATS = ("jpeg", "png", "gif", "webp", "bmp", "tiff")
_PLAINLY = {
    "SequenceExample": "These records are SequenceExamples, not Examples.",
    "other": "These records are not tf.train.Examples: they hold some other kind of data.",
}


def inspect(dataset: StoredDataset) -> dict[str, Any]:
    """Reads every record."""
    survey, compressions, problems = Survey(), set(), []
    for shard in dataset.shards:
        try:
            compressions.add(shard.container.compression(shard.path).upper())
            for record in shard.read(verify=False):
                survey.add(shard.container, record.payload)
            if shard.entry:
                shard.require(storage.checksum(shard.path))
        except (BadRecord, storage.Missing) as error:
            problems.append(str(error))
    payload = "unreadable" if problems and not survey.records else survey.payload
    found: dict[str, Any] = {
        "files": len(dataset.shards),
        "format": dataset.shards[0].format,
        "compression": ", ".join(sorted(compressions)),
        "records": survey.records,
        "payload": payload,
        "features": {},
        "problems": problems,
    }
    if payload in ("Example", "SequenceExample"):
        features = dataset.metadata.features if dataset.metadata else infer(survey)
        meanings = {key: spec.meaning for key, spec in features.schema.items()}
        found["features"] = _keys(survey.features, meanings)
        if payload == "SequenceExample":
            found["feature_lists"] = _keys(survey.feature_lists, {})
        schema = _schema(survey.features, survey.records)
        if dataset.metadata and not dataset.batch:  # The features know which lists may vary.
            schema |= {k: s for k, s in features.schema.items() if k in schema and s.count is None}
        found["snippet"] = "\n".join(_snippet(dataset, survey, schema, found["compression"]))
    return found


def describe(found: dict[str, Any]) -> Iterator[str]:
    yield (
        f"{text.counted(found['records'], 'record')} in {text.counted(found['files'], 'file')}, "
        f"compression: {found['compression'].lower()}"
    )
    yield from (f"Damaged: {text.printable(problem)}" for problem in found["problems"])
    if found["payload"] in _PLAINLY:
        yield _PLAINLY[found["payload"]]
    for title, section in (("key", "features"), ("feature list", "feature_lists")):
        rows = [
            [
                key,
                k["type"],
                "-".join(map(str, sorted({k["min_values"], k["max_values"]}))),
                k["records"],
                k["meaning"],
            ]
            for key, k in found.get(section, {}).items()
        ]
        if rows:
            yield from ("", *text.table([[title, "type", "values", "records", "meaning"], *rows]))
    if "snippet" in found:
        yield from ("", found["snippet"])


def _keys(surveys: dict[str, KeySurvey], meanings: dict[str, str]) -> dict[str, Any]:
    described = {}
    for key, found in sorted(surveys.items()):
        formats = sorted(content.upper() for content in found.contents if content in _IMAGE_FORMATS)
        contents = [c for c in sorted(found.contents) if c not in (*_IMAGE_FORMATS, "tensor")]
        tensors = [f"tensor {dtype}{list(shape)}" for dtype, shape in sorted(found.tensors)[:2]]
        seen = ", ".join(formats + tensors + contents)
        described[key] = {
            "type": "/".join(f"{kind}_list" for kind in sorted(found.kinds)),
            "records": found.records,
            "min_values": min(found.min_values, found.max_values),
            "max_values": found.max_values,
            "meaning": ": ".join(filter(None, (meanings.get(key), seen))),
            **({"image_formats": formats} if formats else {}),
        }
    return described


def _schema(surveys: dict[str, KeySurvey], records: int) -> dict[str, FieldSpec]:
    def spec(found: KeySurvey) -> FieldSpec:
        fixed = found.records == records and found.min_values == found.max_values
        return FieldSpec(min(found.kinds), found.max_values or None if fixed else None)

    return {key: spec(found) for key, found in sorted(surveys.items()) if len(found.kinds) == 1}


def _specs(name: str, schema: dict[str, FieldSpec], fixed: str) -> Iterator[str]:
    yield f"{name} = {{"
    for key, spec in schema.items():
        shape = [] if spec.count == 1 else [spec.count]
        start = "VarLenFeature(" if spec.count is None else f"{fixed}({shape}, "
        yield f"    {key!r}: tf.io.{start}{_TF_TYPES[spec.kind]}),"
    yield "}"


def _snippet(
    dataset: StoredDataset, survey: Survey, schema: dict[str, FieldSpec], compression: str
) -> Iterator[str]:
    if dataset.shards[0].format != DEFAULT_FORMAT:
        yield from (
            "import shardwright",
            "",
            f"dataset = shardwright.open({dataset.target!r}).tf()",
        )
        return
    paths = [shard.path for shard in dataset.shards]
    files = repr(paths) if len(paths) <= 3 else f"tf.io.gfile.glob({_pattern(dataset)!r})"
    packed = f", compression_type={compression!r}" if compression in ("GZIP", "ZLIB") else ""
    yield from ("import tensorflow as tf", "")
    yield from _specs("features", schema, "FixedLenFeature")
    if survey.feature_lists:
        yield from _specs(
            "lists", _schema(survey.feature_lists, survey.records), "FixedLenSequenceFeature"
        )
    yield from ("", "def parse(record):")
    if survey.feature_lists:
        yield "    return tf.io.parse_single_sequence_example(record, features, lists)"
    else:
        yield "    example = tf.io.parse_single_example(record, features)"
        for key in (key for key, spec in schema.items() if spec.count == 1):
            if step := _decoding(f"example[{key!r}]", survey.features[key]):
                yield f"    example[{key!r}] = {step}"
        yield "    return example"
    yield from ("", f"dataset = tf.data.TFRecordDataset({files}{packed}).map(parse)")


def _decoding(value: str, found: KeySurvey) -> str | None:
    if found.contents and found.contents <= set(_IMAGE_FORMATS) - {"tiff"}:
        return f"tf.io.decode_image({value}, expand_animations=False)"
    if found.contents == {"tensor"}:
        return f"tf.io.parse_tensor({value}, tf.{min(found.tensors)[0]})"
    if found.contents == {"base64"}:
        return f"tf.io.decode_raw(tf.io.decode_base64({value}), tf.uint8)"
    return f"tf.io.decode_raw({value}, tf.uint8)" if found.contents == {"raw"} else None


def _pattern(dataset: StoredDataset) -> list[str] | str:
    if not storage.is_folder(dataset.target):
        return dataset.target
    digits = str.maketrans("0123456789", "?" * 10)
    return sorted({f"{dataset.target}/{shard.name.translate(digits)}" for shard in dataset.shards})
