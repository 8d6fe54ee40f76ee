"""Sorts rows whose places are decided into pieces of shards, and lists the others."""

import collections
import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from shardwright.errors import Filtered, Reject
from shardwright.manifest.rows import ListedRow, Row
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.planning import fates
from shardwright.planning.fates import Fate
from shardwright.planning.job import Job
from shardwright.planning.outline import Outline
from shardwright.planning.plan import LeftOut, Shard, ShardId
from shardwright.planning.tiling import Tiler
from shardwright.runtime import limits
from shardwright.runtime.dtypes import Array

_LABELS = operator.attrgetter("labels")


@dataclass
class Dealer:
    job: Job
    labels: Vocabulary
    outline: Outline
    names: list[str]
    """Of the splits, by their numbers."""
    all_rows: int
    repeats: tuple[int, int] = (0, -1)
    """How many rows repeat an id, and the index of the first."""
    tiler: Tiler | None = None
    why_unwanted: Callable[[Row], Reject] | None = None
    listed: list[ListedRow] = field(default_factory=list)
    left_out: LeftOut = field(default_factory=LeftOut)
    warnings: list[str] = field(default_factory=list)
    together: int = 1
    """How many shards travel as one, so that many blocks do not make very many tiny pieces."""

    def deal(self, rows: list[Row], fate: Array, split: Array, position: Array) -> dict[int, Shard]:
        """Gives the pieces by their shards' numbers."""
        for row in [row for row in rows if row.index == self.repeats[1]] if self.repeats[0] else ():
            self.warnings.append(
                f"{self.repeats[0]:,} row(s) repeat an earlier id, such as "
                f"{row.id!r} in row {row.place}. All were kept."
            )
        self._leave_out([rows[at] for at in np.flatnonzero(fate).tolist()], fate[fate > 0].tolist())
        pieces = {}
        for name, (first, ends) in self.outline.items():
            numbers = [at for at, own in enumerate(self.names) if own == name]
            at = np.flatnonzero(np.isin(split, numbers) & (fate == Fate.KEPT))
            dealt = self._into_shards([rows[n] for n in at.tolist()], position[at], name, ends)
            for index, held in dealt.items():
                later = tuple(ends[index : min(index + self.together, len(ends)) - 1].tolist())
                labels = self.labels.part(
                    {*itertools.chain.from_iterable(map(_LABELS, held.values()))}
                )
                pieces[first + index] = Shard(ShardId(name, index, len(ends)), held, labels, later)
        return pieces

    def _into_shards(
        self, rows: list[Row], positions: Array, split: str, ends: Array
    ) -> dict[int, dict[int, Row]]:
        dealt: dict[int, dict[int, Row]] = collections.defaultdict(dict)
        shards = np.searchsorted(ends, positions, "right") // self.together * self.together
        for row, shard, position in zip(rows, shards.tolist(), positions.tolist(), strict=True):
            row.split = split
            if not self.tiler:
                dealt[shard][position] = row
                continue
            bounds = itertools.pairwise(itertools.chain([position], map(int, ends[shard:])))
            for step, run in self.tiler.cut(row, (end - start for start, end in bounds)):
                dealt[shard + step][position + run.first_tile] = run
        return dealt

    def _leave_out(self, rows: list[Row], found: list[int]) -> None:
        limit, lines = self.job.recipe.source.limit, []
        is_trial = self.job.output and limit and self.all_rows - limit > limits.LISTED_PAST_LIMIT
        for row, fate in zip(rows, found, strict=True):
            if is_trial and fate == Fate.PAST_LIMIT and not isinstance(row.problem, Filtered):
                continue
            if self.why_unwanted and fate == Fate.UNWANTED:
                lines.append(self.job.listed(row, self.why_unwanted(row)))
            else:
                lines.append(self.job.listed(row, fates.why_not(row, fate, self.labels, limit)))
        self.listed += lines
        self.left_out.merge(LeftOut.of(lines))
        if unlisted := len(rows) - len(lines):
            self.left_out.merge(LeftOut({"filtered": {fates.LIMIT: unlisted}}))
