"""The file formats of shards, by the name that a recipe's `shards.format` gives."""

from shardwright.containers.array_record import ArrayRecord
from shardwright.containers.base import Container
from shardwright.containers.parquet import Parquet
from shardwright.containers.tfrecord import TFRecord
from shardwright.containers.webdataset import WebDataset

CONTAINERS: dict[str, Container] = {
    "tfrecord": TFRecord(),
    "arrayrecord": ArrayRecord(),
    "webdataset": WebDataset(),
    "parquet": Parquet(),
}
DEFAULT_FORMAT = "tfrecord"


def any_format_by_name(path: str) -> str | None:
    """TFRecord comes last, since it also takes names without a suffix."""
    return next(
        (name for name in reversed(CONTAINERS) if CONTAINERS[name].file_name.search(path)), None
    )


def format_by_name(path: str) -> str | None:
    """Returns the format of a file whose name can mean nothing but records.

    A tar or a table may be much else, and gives None.
    """
    name = any_format_by_name(path)
    return None if name and CONTAINERS[name].has_columns else name
