"""Writes a dataset's images into folders by split and label, with a manifest."""

import itertools
import json
import posixpath
import unicodedata

from shardwright import storage
from shardwright.containers.fields import Fields
from shardwright.dataset import metadata, selection
from shardwright.dataset.stored import StoredDataset
from shardwright.errors import DataError, UsageError
from shardwright.features.boxes import BoxesFeature
from shardwright.features.frames import FrameFeature
from shardwright.features.protocols import Extracted, Labelled, Tabulated
from shardwright.imaging import arrays
from shardwright.imaging.decoders import IMAGE_SUFFIXES
from shardwright.manifest import spreadsheet
from shardwright.recipe import naming

MANIFEST = "manifest.csv"
LABELS = "labels.json"


def extract(dataset: StoredDataset, folder: str, split: str | None = None) -> int:
    """Returns the number of samples. The folder must be new or empty, so nothing is overwritten."""
    if storage.exists(folder) or storage.children(folder):
        raise UsageError(f"{folder} is not empty. Extract into a new folder.")
    if not any(feature.role in ("picture", "mask") for feature in dataset.features.values()):
        raise DataError(f"{dataset.target} holds no image or array. See `shardwright inspect`.")
    taken: dict[str, int] = {MANIFEST: 1, LABELS: 1}
    rows: list[dict[str, object]] = []
    stored = ((shard.split, fields) for shard, fields in selection.samples(dataset, split))
    count = 0
    for count, (name, fields) in enumerate(stored, 1):
        dataset.features.check_schema(fields)
        row = _write_sample(
            dataset,
            folder,
            name,
            fields,
            dataset.with_place(dataset.id_of(fields) or "", fields) or f"{count:06d}",
            taken,
        )
        boxes = [box for key, f in _boxes(dataset) for box in f.table_rows(key, fields)]
        rows += [row | box for box in boxes] or [row]
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = ([row.get(column, "") for column in columns] for row in rows)
    storage.write(f"{folder}/{MANIFEST}", spreadsheet.to_csv(itertools.chain([columns], lines)))
    if dataset.vocabulary.numbers:
        storage.write(f"{folder}/{LABELS}", metadata.to_json(dataset.vocabulary.numbers))
    return count


def _write_sample(
    dataset: StoredDataset,
    folder: str,
    split: str,
    fields: Fields,
    name: str,
    taken: dict[str, int],
) -> dict[str, object]:
    labels = [] if _boxes(dataset) else dataset.label_names(fields)
    stem = posixpath.basename(name.replace("\\", "/"))
    if stem.lower().endswith(IMAGE_SUFFIXES + arrays.SUFFIXES):
        stem = stem.rpartition(".")[0]
    row: dict[str, object] = {}
    for key, feature in dataset.features.pictures_first:
        if not (extracted := dataset.features.having(Extracted).get(key)):
            continue
        suffix, content = extracted.extract(key, fields)
        column, parts = "image", [split, *labels[:1], stem]
        if row:
            column = key if feature.role != "mask" or "mask" in row else "mask"
            parts.insert(0, column)
        row[column] = path = _unused("/".join(map(naming.safe, parts)), suffix, taken)
        storage.write(f"{folder}/{path}", content)
    if labels:
        row["label"] = labels[0] if len(labels) == 1 else json.dumps(labels)
    elif any(dataset.features.is_labelled(k, fields) for k in dataset.features.in_role("label")):
        row |= {"label": "[]"} if dataset.features.having(Labelled) and not _boxes(dataset) else {}
    for key, tabulated in dataset.features.having(Tabulated).items():
        row.setdefault(key, tabulated.cell(key, fields))
    for key, frames in dataset.features.having(FrameFeature).items():
        unit = frames.unit_of(key, fields)
        row |= {
            "source_id": dataset.id_of(fields) or "",
            f"{key}/index": unit.number,
            f"{key}/time": round(unit.time, 4),
        }
    return row | {"split": split, "id": name}


def _unused(stem: str, suffix: str, taken: dict[str, int]) -> str:
    """Compares without case or accents' form, as some disks do."""
    path = stem + suffix
    key = unicodedata.normalize("NFC", path).casefold()
    taken[key] = taken.get(key, 0) + 1
    # `safe` never leaves a tilde and a short number at the end, so this name is free.
    return path if taken[key] == 1 else f"{stem}~{taken[key]}{suffix}"


def _boxes(dataset: StoredDataset) -> list[tuple[str, BoxesFeature]]:
    """The manifest has a row for each box, unless the image's own label takes that column."""
    features = dataset.features
    return [] if features.in_role("label") else list(features.having(BoxesFeature).items())[:1]
