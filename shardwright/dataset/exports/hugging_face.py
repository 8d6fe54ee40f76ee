"""Writes the file by which Hugging Face's `datasets` finds each split under its own name."""

import glob
import re
from collections.abc import Iterable, Mapping
from typing import Any

from shardwright.dataset.metadata import SplitEntry
from shardwright.errors import UsageError

CARD = "README.md"


def split_name(name: str) -> str:
    """Returns the nearest name that `datasets` accepts: `test-dev` becomes `test_dev`."""
    if name.lower() == "all":  # It stands for all splits together.
        return f"{name}_"
    return name if re.fullmatch(r"\w+(\.\w+)*", name) else re.sub(r"\W", "_", name)


def check(splits: Iterable[str]) -> None:
    taken: dict[str, str] = {}
    for name in splits:
        if (other := taken.setdefault(split_name(name), name)) != name:
            raise UsageError(
                f"Hugging Face's datasets would take the splits {other!r} and {name!r} for one, "
                f"{split_name(name)!r}. Give one of them another name."
            )


def shards_of(splits: Iterable[tuple[str, SplitEntry]]) -> dict[str, list[str]]:
    return {name: [glob.escape(shard.name) for shard in split.shards] for name, split in splits}


def configs(patterns: Mapping[str, list[str]]) -> list[dict[str, Any]]:
    """Returns the header's list of the patterns of each split's files, in their order."""
    files = [{"split": split_name(name), "path": paths} for name, paths in patterns.items()]
    return [{"config_name": "default", "data_files": files}]


def card(patterns: Mapping[str, list[str]], **more: Any) -> bytes:
    """Returns a README that has nothing but a header."""
    import yaml

    header = yaml.safe_dump({"configs": configs(patterns), **more}, sort_keys=False)
    return f"---\n{header}---\n".encode()
