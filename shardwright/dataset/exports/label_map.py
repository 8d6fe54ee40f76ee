"""The label map of TensorFlow's Object Detection API."""

from google.protobuf.text_encoding import CEscape

from shardwright.dataset.metadata import Metadata
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.recipe.model import Recipe

FILE_NAMES: tuple[str, ...] = ("label_map.pbtxt",)


def wanted(recipe: Recipe) -> bool:
    return recipe.labels.pbtxt


def check(recipe: Recipe, labelled: dict[str, bool], vocabulary: Vocabulary) -> None:
    """Refuses nothing, since a label map can hold any labels."""


def files(dataset: Metadata) -> dict[str, bytes]:
    items = (
        f'item {{\n  id: {number}\n  name: "{CEscape(name.encode(), as_utf8=True)}"\n}}\n'
        for number, name in dataset.labels.names.items()
    )
    return {FILE_NAMES[0]: "".join(items).encode()}
