"""The settings that make two runs the same conversion, and their differences."""

import contextlib
import functools
import hashlib
import importlib.metadata
import re
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from shardwright.dataset.tables import recipe_table
from shardwright.job.model import Job
from shardwright.recipe.model import Recipe, from_table
from shardwright.workspace import locations

# The packages whose versions decide a shard's bytes.
_CODECS = (
    "shardwright", "pillow", "simplejpeg", "cykooz.resizer", "pillow-heif", "numpy", "protobuf",
    "tifffile", "imagecodecs", "pydicom", "av",
)  # fmt: skip
NOT_RECORDED = "not recorded"
RULES = 4
"""Raise it when equal files and settings give other pixels than before, or when earlier receipts
and ledgers may be wrong. Nothing that was made under another number is reused."""


@functools.cache
def codec_versions() -> dict[str, str]:
    versions = {}
    for name in _CODECS:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()


class Settings(msgspec.Struct, omit_defaults=True):
    """A run's source and recipe, as they are stored. A new key needs a default."""

    source: str
    image_root: str
    """The places here and in `other_sources` are as `locations.record` gives them."""
    recipe: dict[str, Any]
    own_steps: bool = False
    other_sources: list[str] = []
    append: bool = False

    @classmethod
    def of(cls, job: Job) -> "Settings":
        assert job.output
        places = (job.source.location, job.root, *job.source.others)
        source, root, *others = (locations.record(path, job.output.folder) for path in places)
        recipe = locations.hide_templates(recipe_table(job.recipe))
        return cls(source, root, recipe, job.output.own_steps, others, job.appends)

    def of_a_copy(self, recipe: Recipe) -> "Settings":
        """A dataset that came without its working folder tells its recipe and not its source."""
        return msgspec.structs.replace(self, source=NOT_RECORDED, recipe=recipe_table(recipe))

    def has_other_source(self, new: "Settings", output: str) -> bool:
        changes = self.changes_to(new, output, r"(?!source$|other_sources$).*")
        return self.source != NOT_RECORDED and bool(changes)

    def changes_to(self, new: "Settings", output: str, ignored: str = "") -> list[str]:
        """Says what differs. `ignored` is a pattern of keys."""

        def path(recorded: str) -> str:
            return locations.find(recorded, output) or "a path on another machine"

        def shown(settings: dict[str, Any], key: str) -> str:
            return "not set" if settings.get(key) is None else repr(settings[key])

        before, after = (dict(flattened(one._table(locations.identity))) for one in (self, new))
        was, now = (dict(flattened(one._table(path))) for one in (self, new))
        return [
            f"{key.removeprefix('recipe.')} was {shown(was, key)} and is now {shown(now, key)}"
            for key in dict.fromkeys([*before, *after])
            if before.get(key) != after.get(key) and not re.fullmatch(ignored, key)
        ]

    def _table(self, place: Callable[[str], str]) -> dict[str, Any]:
        """Returns every key, also those at their defaults. `place` rewrites the locations."""
        table = {key: getattr(self, key) for key in Settings.__struct_fields__}
        table["source"], table["image_root"] = place(self.source), place(self.image_root)
        table["other_sources"] = [*map(place, self.other_sources)]
        with contextlib.suppress(
            msgspec.ValidationError
        ):  # Such a recipe differs from any of ours.
            table["recipe"] = msgspec.to_builtins(from_table(self.recipe, Recipe))
        table["recipe"] = locations.hide_templates(table["recipe"])
        return table


def flattened(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from flattened(item, f"{key}.{name}" if key else name)
    else:
        yield key, value
