"""The part of a card that follows from `dataset.json`: counts, features, and how to load it."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from shardwright.dataset.card import loading
from shardwright.dataset.card.readme import as_code, as_text
from shardwright.dataset.metadata import Metadata
from shardwright.features.base import FieldSpec

SHEET = "samples.png"
_LABELS_SHOWN = 200
_FORMATS = {
    "tfrecord": "TFRecord",
    "arrayrecord": "ArrayRecord",
    "webdataset": "WebDataset",
    "parquet": "Parquet",
}


def markdown(dataset: Metadata, licence: object, licence_files: list[str]) -> str:
    blocks = [
        "<!-- Each conversion rewrites this section. What you write outside it is kept. -->",
        *(
            [f"![Some samples with their labels]({SHEET})"]
            if dataset.features.in_role("picture")
            else []
        ),
        *_counts(dataset),
        "## Features",
        _table(["key", "type", "content"], _features(dataset), numbers=False),
        "## Loading",
        "These lines run in the dataset's folder. With Shardwright:",
        as_code(loading.with_shardwright(dataset), "python"),
    ]
    if plain := loading.without_shardwright(dataset):
        blocks += ["Without it:", as_code(plain, "python")]
    return "\n\n".join([*blocks, "## Licence", _licence(licence, licence_files)])


def _counts(dataset: Metadata) -> Iterator[str]:
    splits, kind = dataset.splits, dataset.recipe.shards.format
    yield "## Contents"
    total = sum(split.samples for split in splits.values())
    yield f"The dataset has {total:,} samples, stored as {_FORMATS.get(kind, kind)} files."
    rows = (
        [name, split.samples, len(split.shards), f"{sum(s.size for s in split.shards) / 1e6:,.1f}"]
        for name, split in splits.items()
    )
    yield _table(["split", "samples", "files", "MB"], rows)
    labelled = {name: split.labels for name, split in splits.items() if split.labels}
    if not labelled:
        return
    names = dataset.labels.names
    yield "These are the samples that have each label:"
    rows = (
        [name, str(number), *(counts.get(name, 0) for counts in labelled.values())]
        for number, name in itertools.islice(names.items(), _LABELS_SHOWN)
    )
    yield _table(["label", "number", *labelled], rows)
    if len(names) > _LABELS_SHOWN:
        yield f"`dataset.json` has the counts of the other {len(names) - _LABELS_SHOWN:,} labels."
    if bare := [as_text(name) for name in splits if name not in labelled]:
        yield f"There are no labels in {', '.join(bare)}."


def _features(dataset: Metadata) -> Iterator[list[str]]:
    for key, spec in dataset.features.schema.items():
        count = "" if spec.count == 1 else f"{spec.count or 'a list of'} "
        yield [key, f"{count}{spec.kind}", _content(key, spec)]


def _content(key: str, spec: FieldSpec) -> str:
    shape = " x ".join("any" if side < 0 else str(side) for side in spec.shape)
    unit = (
        "a fraction of the image"
        if "/bbox/" in key or (key.endswith(("/x", "/y")) and spec.kind == "float")
        else ""
    )
    return ", ".join(filter(None, (unit, spec.meaning, spec.encoding, spec.dtype, shape)))


def _licence(stated: object, files: list[str]) -> str:
    names = ", ".join(map(as_text, stated if isinstance(stated, list) else [stated]))
    text = f"The licence is {names}." if stated else "No licence has been stated for this dataset."
    links = ", ".join(f"[{as_text(name)}]({name})" for name in files)
    return f"{text} See {links} for the terms and credits." if files else text


def _table(titles: Sequence[str], rows: Iterable[Sequence[object]], *, numbers: bool = True) -> str:
    def line(cells: Sequence[object]) -> str:
        texts = (f"{cell:,}" if isinstance(cell, int) else as_text(cell) for cell in cells)
        return f"| {' | '.join(texts)} |"

    rule = "| --- |" + (" ---: |" if numbers else " --- |") * (len(titles) - 1)
    return "\n".join([line(titles), rule, *map(line, rows)])
