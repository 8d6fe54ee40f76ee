"""The part of a card that follows from `dataset.json`: counts, features, and how to load it."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from shardwright.dataset.card import loading
from shardwright.dataset.card.readme import as_code, as_text
from shardwright.dataset.metadata import Metadata
from shardwright.features.base import FieldSpec

SHEET = "samples.png"
_LABELS_SHOWN = 200
_LANGUAGES = {"bib": "bibtex", "cff": "yaml"}
# What a key holds, by the end of its name, where its feature does not say.
_MEANINGS = {
    "(^|/|_)id": "the sample's id",
    "filename": "the name of its source file",
    "bbox/[xy]min|bbox/[xy]max|keypoint/[xy]": "a fraction of the image's side",
    "class/label": "the number of a label",
    "class/text": "the name of a label",
    "is_crowd": "1 for a crowd region",
    "area": "the area in pixels",
}
_FORMATS = {
    "tfrecord": "TFRecord",
    "arrayrecord": "ArrayRecord",
    "webdataset": "WebDataset",
    "parquet": "Parquet",
}


def markdown(dataset: Metadata, licence: str, licence_files: list[str]) -> str:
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


def citation(file_name: str, text: str) -> str:
    language = _LANGUAGES.get(file_name.rpartition(".")[2].lower(), "")
    return f"## Citation\n\n{as_code(text, language)}"


def _counts(dataset: Metadata) -> Iterator[str]:
    splits, kind = dataset.splits, dataset.recipe.shards.format
    yield "## Contents"
    total = sum(split.samples for split in splits.values())
    yield f"The dataset has {total:,} samples, stored as {_FORMATS.get(kind, kind)} files."
    rows = (
        [name, split.samples, len(split.shards), f"{sum(s.size for s in split.shards) / 1e6:,.2f}"]
        for name, split in splits.items()
    )
    yield _table(["split", "samples", "files", "MB"], rows)
    labelled = {name: split.labels for name, split in splits.items() if split.labels}
    if not (names := dataset.labels.names):
        return
    yield "This many samples have each label:" if labelled else "The classes have these numbers:"
    rows = (
        [name, str(number), *(counts.get(name, 0) for counts in labelled.values())]
        for number, name in itertools.islice(names.items(), _LABELS_SHOWN)
    )
    yield _table(["label", "number", *labelled], rows)
    if len(names) > _LABELS_SHOWN:
        yield f"`dataset.json` has the counts of the other {len(names) - _LABELS_SHOWN:,} labels."
    if labelled and (bare := [as_text(name) for name in splits if name not in labelled]):
        yield f"There are no labels in {', '.join(bare)}."


def _features(dataset: Metadata) -> Iterator[list[str]]:
    for key, spec in dataset.features.schema.items():
        count = "" if spec.count == 1 else f"{spec.count or 'a list of'} "
        yield [key, f"{count}{spec.kind}", _content(key, spec)]


def _content(key: str, spec: FieldSpec) -> str:
    shape = " x ".join("any" if side < 0 else str(side) for side in spec.shape)
    meaning = next((text for end, text in _MEANINGS.items() if re.search(f"({end})$", key)), "")
    return ", ".join(filter(None, (meaning, spec.meaning, spec.encoding, spec.dtype, shape)))


def _licence(stated: str, files: list[str]) -> str:
    text = "No licence has been stated for this dataset."
    text = f"The licence is {as_text(stated)}." if stated else text
    links = ", ".join(f"[{as_text(name)}]({name})" for name in files)
    return f"{text} Also see {links} for the terms and credits of the images." if files else text


def _table(titles: Sequence[str], rows: Iterable[Sequence[object]], *, numbers: bool = True) -> str:
    def line(cells: Sequence[object]) -> str:
        texts = (f"{cell:,}" if isinstance(cell, int) else as_text(cell) for cell in cells)
        return f"| {' | '.join(texts)} |"

    rule = "| --- |" + (" ---: |" if numbers else " --- |") * (len(titles) - 1)
    return "\n".join([line(titles), rule, *map(line, rows)])
