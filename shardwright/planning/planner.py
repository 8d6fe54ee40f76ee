"""Plans on one worker: the vocabulary, and each row's split, shard and position."""

import collections
from collections.abc import Iterator

import numpy as np

from shardwright.planning import choosing, fates, labels, outline, splits
from shardwright.planning.census import Facts, take_census
from shardwright.planning.choosing import Chooser
from shardwright.planning.dealing import Dealer
from shardwright.planning.fates import Fate
from shardwright.planning.job import Job
from shardwright.planning.keeping import Keeper
from shardwright.planning.outline import Contents
from shardwright.planning.plan import Plan, Shard
from shardwright.planning.spool import Spool
from shardwright.planning.tiling import Tiler
from shardwright.runtime.dtypes import Array
from shardwright.sources.table import Table


class Planner:
    """Reads the source once, and decides about every row."""

    def __init__(self, job: Job, scratch: str | None = None, known: Table | None = None) -> None:
        """`known` is the source after its rows have met those of the job's earlier versions."""
        table = known or job.open(scratch)
        self._keeper = Keeper(job) if known else None
        self._job, self._spool, keeper = job, Spool(table.rows), self._keeper
        self._chooser = Chooser(job)
        rows = self._chooser.noting(self._spool.first_pass())
        self._tiler = Tiler(job) if job.recipe.features.tiling else None
        rows = self._tiler.noting(rows) if self._tiler else rows
        census = take_census(keeper.noting(rows) if keeper else rows, job.recipe)
        self._census = census = keeper.in_source_order(census) if keeper else census
        if self._tiler:
            self._tiler.finish()
        plan = self._plan = Plan(len(census.order), {}, warnings=table.warnings)
        self._facts = Facts.of(census, job.recipe)
        whole, self.labels = labels.number_labels(job, seen := self._facts.labels)
        if keeper:
            whole, self.labels = keeper.number_labels(whole, self.labels, plan)
        plan.vocabulary, plan.splits_from = whole.numbers, outline.splits_from(job, table)
        self._fate = fates.judge(census, self._facts, seen - self.labels.numbers.keys())
        shuffled = np.argsort(census.order, kind="stable")
        kept = shuffled[self._fate[shuffled] == Fate.KEPT]
        repeats = kept[1:][np.diff(census.order[kept]) == 0]
        order = self._kept(shuffled if job.recipe.shards.shuffle else np.arange(len(shuffled)))
        order = self._chosen(order)
        self.kept = len(order)
        self._split, self._position = (np.zeros(plan.rows, np.int64) for _ in range(2))
        self._split[order], names = self._assign_splits(order)
        contents = {name: self._fill(order, names, name) for name in set(names)}
        self._dealer = Dealer(
            job, self.labels, outline.draw_up(job, plan, contents), names, plan.rows,
            (len(repeats), int(repeats.min(initial=plan.rows))), self._tiler, self._chooser.why,
            plan.listed, plan.left_out, plan.warnings,
        )  # fmt: skip
        outline.warn_of_labels(job, plan, seen, self.labels, contents)
        self._dealt = False

    def pieces(self) -> Iterator[tuple[int, Shard]]:
        """Pieces of shards by their number. They can be taken once."""
        for rows in self._spool.second_pass():
            at = [row.index for row in rows]
            yield from self._dealer.deal(
                rows, self._fate[at], self._split[at], self._position[at]
            ).items()
        self._plan.listed.sort(key=lambda line: line.index)
        self._dealt = True

    def plan(self) -> Plan:
        """Call it after taking the pieces, or in place of that."""
        if not self._dealt:
            collections.deque(self.pieces(), maxlen=0)
        return self._plan

    def _kept(self, order: Array) -> Array:
        """A trial run ends with its last good row, so faults beyond that are not its concern."""
        good = np.flatnonzero(self._fate[order] == Fate.KEPT)
        limit = self._job.recipe.source.limit
        if limit and limit < len(good):
            self._fate[order[good[limit - 1] + 1 :]] = Fate.PAST_LIMIT
        return np.asarray(order[good[:limit]])

    def _chosen(self, order: Array) -> Array:
        """After the limit, so that a trial run sees the same rows whatever is left out."""
        excluded = np.array(self._chooser.excluded(self._plan), np.int64)
        self._fate[excluded[self._fate[excluded] != Fate.PAST_LIMIT]] = Fate.UNWANTED
        wanted = order[self._fate[order] == Fate.KEPT]
        known = self._keeper.known if self._keeper and self._job.base else None
        spare = self._chooser.surplus(wanted, self._census, self.labels, known)
        self._fate[wanted[spare]] = Fate.UNWANTED
        self._plan.kept_splits = self._job.recipe.splits.stratify and (~spare).sum() < len(order)
        return np.asarray(wanted[~spare])

    def _assign_splits(self, rows: Array) -> tuple[Array, list[str]]:
        """The split of each row, as an index into the names."""
        settings, census, plan = self._job.recipe.splits, self._census, self._plan
        shares = list(settings.shares.values()) if len(rows) else []
        names = splits.names(settings, census.split_names, by_shares=bool(shares))
        strata = None
        if settings.stratify:
            uses = splits.label_uses(self._facts, self.labels)
            strata = splits.strata_of(census, self.labels, uses)[rows]

        def by(keys: Array) -> Array:
            if not shares:
                return np.asarray(census.split[rows])
            return (
                splits.by_hash(keys, shares)
                if strata is None
                else splits.stratified(keys, strata, shares)
            )

        assigned = plain = by(keys := census.group[rows])
        if units := self._chooser.units(rows, census):
            assigned = by(keys := choosing.shared_keys(units, rows, census))
        if self._keeper and self._job.base and len(rows):
            assigned, names = self._keeper.assign_splits(
                rows, assigned, names, keys, census, strata, plan
            )
        if units:
            assigned = choosing.gather(units, assigned, names, census.lacks_label[rows], plan)
        first = np.array([names.index(name) for name in names])
        plan.kept_splits = bool(plan.kept_splits or (first[assigned] != first[plain]).any())
        return assigned, names

    def _fill(self, order: Array, names: list[str], name: str) -> Contents:
        """Gives the rows of one split their positions."""
        rows = order[np.isin(self._split[order], [at for at, n in enumerate(names) if n == name])]
        counts = self._tiler.counts[rows] if self._tiler else np.ones(len(rows), np.int64)
        self._position[rows] = np.cumsum(counts) - counts
        return Contents.of(self._census, rows, int(counts.sum()))
