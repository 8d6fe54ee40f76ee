"""What makes two runs the same conversion, and where two differ."""

import contextlib
import functools
import hashlib
import importlib.metadata
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from shardwright.dataset.tables import recipe_table
from shardwright.planning.job import Job
from shardwright.recipe.model import Recipe, from_table
from shardwright.web.addresses import shown

# The packages whose versions decide a shard's bytes.
_CODECS = (
    "shardwright", "pillow", "simplejpeg", "cykooz.resizer", "pillow-heif", "numpy", "protobuf",
    "tifffile", "imagecodecs", "pydicom",
)  # fmt: skip
NOT_RECORDED = "not recorded"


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
    """Like `dataset.json`, it may gain keys, each with a default."""

    source: str
    image_root: str
    labels: str | None
    recipe: dict[str, Any]
    own_steps: bool = False
    other_sources: list[str] = []

    @classmethod
    def of(cls, job: Job) -> "Settings":
        labels = digest(job.vocabulary.numbers)[:12] if job.vocabulary else None
        own_steps = bool(job.output and job.output.own_steps)
        return cls(
            job.source.location,
            shown(job.root),
            labels,
            recipe_table(job.recipe),
            own_steps,
            [*job.source.others],
        )

    def of_a_copy(self, recipe: Recipe) -> "Settings":
        """A dataset that came without its working folder tells its recipe and not its source."""
        return msgspec.structs.replace(self, source=NOT_RECORDED, recipe=recipe_table(recipe))

    def changes_to(self, new: "Settings", ignored: str = "") -> list[str]:
        """`ignored` is a pattern of keys."""
        before, after = (dict(flattened(one._with_defaults())) for one in (self, new))
        return [
            f"{key.removeprefix('recipe.')} was {before.get(key)!r} and is now {after.get(key)!r}"
            for key in dict.fromkeys([*before, *after])
            if before.get(key) != after.get(key) and not re.fullmatch(ignored, key)
        ]

    def _with_defaults(self) -> dict[str, Any]:
        table = {key: getattr(self, key) for key in Settings.__struct_fields__}
        with contextlib.suppress(
            msgspec.ValidationError
        ):  # Such a recipe differs from any of ours.
            table["recipe"] = msgspec.to_builtins(from_table(self.recipe, Recipe))
        return table


def flattened(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from flattened(item, f"{key}.{name}" if key else name)
    else:
        yield key, value
