"""The file formats of shards, by the name that a recipe's `shards.format` gives."""

from shardwright.containers.base import Container
from shardwright.containers.tfrecord import TFRecord

CONTAINERS: dict[str, Container] = {
    "tfrecord": TFRecord(),
}
DEFAULT_FORMAT = "tfrecord"


def format_by_name(path: str) -> str | None:
    return next((name for name, one in CONTAINERS.items() if one.file_name.search(path)), None)
