"""Files beside the shards that let other tools open a dataset."""

from typing import Protocol

from shardwright.dataset.exports import label_map, parquet, tfds, webdataset
from shardwright.dataset.metadata import Metadata
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.recipe.model import Recipe


class Export(Protocol):
    FILE_NAMES: tuple[str, ...]

    def wanted(self, recipe: Recipe) -> bool: ...

    def check(self, recipe: Recipe, labelled: dict[str, bool], vocabulary: Vocabulary) -> None:
        """Refuses what the tool cannot read. `labelled` has the splits that are known so far."""

    def files(self, dataset: Metadata) -> dict[str, bytes]: ...


EXPORTS: list[Export] = [
    label_map,
    parquet,
    tfds,
    webdataset,
]


def exports_for(recipe: Recipe) -> list[Export]:
    return [export for export in EXPORTS if export.wanted(recipe)]
