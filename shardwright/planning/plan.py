"""The plan of a whole dataset: its labels, its shards, and counts of the rows left out."""

import re

import msgspec

from shardwright.containers import CONTAINERS, DEFAULT_FORMAT
from shardwright.features.image import ImageFeature
from shardwright.manifest.rows import IssueCounts
from shardwright.notices import Notice
from shardwright.planning.removals import Removed
from shardwright.recipe import naming
from shardwright.recipe.model import Recipe


class ShardId(msgspec.Struct, frozen=True):
    """A shard's place in the dataset."""

    split: str
    index: int
    total: int

    @property
    def key(self) -> str:
        return f"{naming.safe(self.split)}-{self.index}-of-{self.total}"

    def file_name(self, recipe: Recipe, count: int) -> str:
        shards, images = recipe.shards, recipe.features.having(ImageFeature).values()
        size = next((image.size_name() for image in images), "full")
        name, container = shards.name, CONTAINERS[shards.format]
        if shards.format != DEFAULT_FORMAT:
            folder = container.folder if name == naming.DEFAULT else ""
            name = folder + naming.STYLES.get(name, name)
            name = (
                re.sub(r"\.tfrec\w*$", "", name).removesuffix(container.suffix) + container.suffix
            )
        return naming.shard_name(
            name, self.split, self.index + shards.first, self.total, count, size
        )


class Plan(msgspec.Struct):
    rows: int
    vocabulary: dict[str, int]
    shards: list[ShardId] = []
    sizes: list[int] = []
    labelled: dict[str, bool] = {}
    issues: IssueCounts = msgspec.field(default_factory=IssueCounts)
    """Counts the rows that are left out before any file is read."""
    first_rejected: int | None = None
    """The index of the first of those that is rejected."""
    warnings: list[Notice] = []
    splits_from: str = ""
    previous_splits: list[str] = []
    """Those that had records. A repeated commit cannot ask a version that it has replaced."""
    counts_filtered_files: bool = False
    """A known row whose file a filter leaves out counts as removed."""
    previous_vocabulary: dict[str, int] = {}
    renamed: dict[str, str] = {}
    """The classes of the previous version that have new names."""
    kept_splits: bool = False
    """True if the splits cannot be made again from the source and the recipe alone."""
    retired_labels: dict[str, int] = {}
    follows_history: bool = False
    """True if the rows keep the splits that earlier versions gave them."""
    history: bytes = b""
    """What is remembered so far. The claim saves it in a file of its own."""
    reviewed: bytes = b""
    """The dataset's `reviewed.csv`, if it has one."""
    removed: Removed = msgspec.field(default_factory=Removed)

    @property
    def kept(self) -> int:
        """Counts rows. `sizes` count the samples, of which a row may give several."""
        return self.rows - self.issues.count("rejected") - self.issues.count("filtered")
