"""From a census to a plan: the vocabulary, and each row's split, shard and position."""

import collections
import enum
import itertools
import shlex
from collections.abc import Iterator

import numpy as np

from shardwright.dataset import columns
from shardwright.dataset.exports import exports_for
from shardwright.errors import Filtered, Reject, UsageError, some
from shardwright.manifest.columns import PATH
from shardwright.manifest.rows import ListedRow, Row
from shardwright.manifest.split_names import usual_order
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.planning import choosing, labels, splits
from shardwright.planning.census import take_census
from shardwright.planning.choosing import Chooser
from shardwright.planning.job import Job
from shardwright.planning.keeping import Keeper
from shardwright.planning.plan import Plan, Shard, ShardId
from shardwright.planning.sizes import shard_sizes
from shardwright.planning.spool import Spool
from shardwright.planning.tiling import Tiler
from shardwright.runtime.dtypes import Array
from shardwright.sources.table import Table


class _Fate(enum.IntEnum):
    KEPT = 0
    OWN_PROBLEM = 1
    UNKNOWN_LABEL = 2
    MISSING_LABEL = 3
    MISSING_SPLIT = 4
    PAST_LIMIT = 5
    UNWANTED = 6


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
        self._plan = Plan(len(census.order), {}, warnings=table.warnings)
        seen = {name for names in census.label_sets for name in names}
        whole, self.labels = labels.number_labels(job, seen)
        if keeper:
            whole, self.labels = keeper.number_labels(whole, self.labels, self._plan)
        self._plan.vocabulary, self._fate = whole.numbers, self._fates()
        self._shard, self._position = (np.zeros(len(self._fate), np.int64) for _ in range(2))
        shuffled = np.argsort(census.order, kind="stable")
        self._repeats = self._repeated_ids(shuffled)
        order = self._kept(shuffled if job.recipe.shards.shuffle else np.arange(len(shuffled)))
        order = self._chosen(order)
        self.kept = len(order)
        self._ends: list[int] = []
        self._split_labels: dict[str, set[str]] = {}
        self._fill_shards(order, *self._assign_splits(order))
        self._plan.splits_from = _splits_from(job, table)
        self._check_names(whole)
        self._plan.warnings += labels.warnings(job, seen, self.labels, len(self._fate))
        self._plan.warnings += labels.look_alikes("splits", self._plan.labelled)
        self._plan.warnings += labels.disjoint_splits(self._split_labels)
        self._dealt = False

    def pieces(self) -> Iterator[tuple[int, Shard]]:
        """Pieces of shards by their number. They can be taken once."""
        for rows in self._spool.second_pass():
            yield from self._deal(rows).items()
        self._plan.listed.sort(key=lambda line: line.index)
        self._dealt = True

    def plan(self) -> Plan:
        """Call it after taking the pieces, or in place of that."""
        if not self._dealt:
            collections.deque(self.pieces(), maxlen=0)
        return self._plan

    def _fates(self) -> Array:
        census = self._census
        known = np.array([set(names) <= self.labels.numbers.keys() for names in census.label_sets])
        labelled_splits = np.unique(census.split[census.usable & ~census.lacks_label])
        unnamed = np.array(
            [not name and len(census.split_names) > 1 for name in census.split_names]
        )
        faults = {
            _Fate.OWN_PROBLEM: ~census.usable,
            _Fate.UNKNOWN_LABEL: ~known[census.labels],
            _Fate.MISSING_LABEL: census.lacks_label & np.isin(census.split, labelled_splits),
            _Fate.MISSING_SPLIT: unnamed[census.split],
        }
        return np.select(list(faults.values()), list(faults), _Fate.KEPT).astype(np.int8)

    def _repeated_ids(self, shuffled: Array) -> Array:
        kept = shuffled[self._fate[shuffled] == _Fate.KEPT]
        return np.sort(kept[1:][np.diff(self._census.order[kept]) == 0])

    def _kept(self, order: Array) -> Array:
        """A trial run ends with its last good row, so faults beyond that are not its concern."""
        good = np.flatnonzero(self._fate[order] == _Fate.KEPT)
        limit = self._job.recipe.source.limit
        if limit and limit < len(good):
            self._fate[order[good[limit - 1] + 1 :]] = _Fate.PAST_LIMIT
        return np.asarray(order[good[:limit]])

    def _chosen(self, order: Array) -> Array:
        """After the limit, so that a trial run sees the same rows whatever is left out."""
        excluded = np.array(self._chooser.excluded(self._plan), np.int64)
        self._fate[excluded[self._fate[excluded] != _Fate.PAST_LIMIT]] = _Fate.UNWANTED
        wanted = order[self._fate[order] == _Fate.KEPT]
        known = self._keeper.known if self._keeper and self._job.base else None
        spare = self._chooser.surplus(wanted, self._census, self.labels, known)
        self._fate[wanted[spare]] = _Fate.UNWANTED
        self._plan.kept_splits = self._job.recipe.splits.stratify and (~spare).sum() < len(order)
        return np.asarray(wanted[~spare])

    def _assign_splits(self, rows: Array) -> tuple[Array, list[str]]:
        """The split of each row, as an index into the names."""
        settings, census, plan = self._job.recipe.splits, self._census, self._plan
        shares = list(settings.shares.values()) if len(rows) else []
        names = (
            list(settings.shares) if shares else [name or "train" for name in census.split_names]
        )
        names = [settings.rename.get(name, name) for name in names]
        strata = self._strata()[rows] if settings.stratify else None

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

    def _strata(self) -> Array:
        """A row with several labels counts for its rarest."""
        census = self._census
        sets = [[self.labels.numbers.get(name, 0) for name in held] for held in census.label_sets]
        uses: collections.Counter[int] = collections.Counter()
        for numbers, count in zip(sets, np.bincount(census.labels).tolist(), strict=False):
            uses.update(dict.fromkeys(numbers, count))
        rarest = [min(numbers, key=lambda n: (uses[n], n), default=-1 << 62) for numbers in sets]
        return np.asarray(np.array(rarest)[census.labels])

    def _fill_shards(self, order: Array, assigned: Array, names: list[str]) -> None:
        recipe, plan = self._job.recipe, self._plan
        for name in sorted(set(names), key=usual_order):
            rows = order[np.isin(assigned, [at for at, n in enumerate(names) if n == name])]
            if not len(rows):
                if recipe.splits.shares:
                    plan.warnings.append(f"The split {name!r} got no rows.")
                continue
            counts = self._tiler.counts[rows] if self._tiler else np.ones(len(rows), np.int64)
            sizes = self._job.shard_sizes.get(name, [])
            if sum(sizes) != counts.sum():
                sizes = shard_sizes(int(counts.sum()), name, recipe.shards, self._job.sample_bytes)
            self._position[rows] = starts = np.cumsum(counts) - counts
            self._shard[rows] = len(plan.shards) + np.searchsorted(
                ends := np.cumsum(sizes), starts, "right"
            )
            self._ends += ends.tolist()
            plan.shards += [ShardId(name, index, len(sizes)) for index in range(len(sizes))]
            plan.sizes += sizes
            sets = (self._census.label_sets[at] for at in np.unique(self._census.labels[rows]))
            self._split_labels[name] = {label for held in sets for label in held}
            has_labels = (
                recipe.features.in_role("label") and not self._census.lacks_label[rows].any()
            )
            plan.labelled[name] = bool(has_labels)
        bare = [name for name, labelled in plan.labelled.items() if not labelled]
        features = recipe.features
        is_annotated = features.in_role("boxes") or features.in_role("mask")
        is_named = self._job.transcodes or features.naming_column()
        if bare and recipe.shards.shuffle and not (is_annotated or is_named):
            plan.warnings.append(
                f"{some(bare)} has no labels, is shuffled and keeps no id, so "
                "predictions cannot be "
                f"matched to rows. Pass --no-shuffle --keep {shlex.quote(recipe.source.id or PATH)}"
            )
        if recipe.features.in_role("label") and set(bare) - {"test", "pred"}:
            plan.warnings.append(f"No row of {some(bare)} has a label.")

    def _check_names(self, vocabulary: Vocabulary) -> None:
        job, plan = self._job, self._plan
        names = collections.Counter(
            shard_id.file_name(job.recipe, 0).lower() for shard_id in plan.shards
        )
        if clash := next((name for name, uses in names.items() if uses > 1), None):
            raise UsageError(
                f"Two shards would be named {clash}. Put {{split}} and {{shard}} into --name, "
                "and give splits names that differ in more than letter case."
            )
        columns.check(job.recipe, plan.labelled)
        for export in exports_for(job.recipe):
            export.check(job.recipe, plan.labelled, vocabulary)

    def _deal(self, rows: list[Row]) -> dict[int, Shard]:
        """Sorts some rows into pieces of shards. Those that get none go into the plan."""
        plan, at = self._plan, [row.index for row in rows]
        dealt: dict[int, dict[int, Row]] = collections.defaultdict(dict)
        first_repeat = int(self._repeats[0]) if len(self._repeats) else None
        places = (column[at].tolist() for column in (self._fate, self._shard, self._position))
        for row, fate, shard, position in zip(rows, *places, strict=True):
            if row.index == first_repeat:
                plan.warnings.append(
                    f"{len(self._repeats):,} row(s) repeat an earlier id, such as "
                    f"{row.id!r} in row {row.place}. All were kept."
                )
            if fate:
                plan.listed.append(ListedRow.of(row, self._why_not(row, fate)))
                continue
            row.split = plan.shards[shard].split
            if not self._tiler:
                dealt[shard][position] = row
                continue
            later = (plan.sizes[at] for at in range(shard + 1, len(plan.sizes)))
            for step, run in self._tiler.cut(
                row, itertools.chain([self._ends[shard] - position], later)
            ):
                dealt[shard + step][position + run.first_tile] = run
        return {
            shard: Shard(
                plan.shards[shard],
                held,
                self.labels.part({name for row in held.values() for name in row.labels}),
            )
            for shard, held in dealt.items()
        }

    def _why_not(self, row: Row, fate: int) -> Reject:
        if fate == _Fate.UNWANTED:
            return self._chooser.why(row)
        if fate == _Fate.UNKNOWN_LABEL:
            unknown = next(name for name in row.labels if name not in self.labels.numbers)
            return Reject("unknown_label", f"{unknown!r} is not in --labels. Add it there.")
        if fate == _Fate.MISSING_LABEL:
            return Reject("missing_label", "The label is empty in a labelled split. Fill it in.")
        if fate == _Fate.MISSING_SPLIT:
            return Reject("missing_split", "The split is empty, unlike other rows'. Fill it in.")
        if fate == _Fate.PAST_LIMIT and not isinstance(row.problem, Filtered):
            return Filtered("limit", f"Past the limit of {self._job.recipe.source.limit} rows.")
        assert row.problem
        return row.problem


def _splits_from(job: Job, table: Table) -> str:
    splits = job.recipe.splits
    if splits.shares:
        return "--folds" if splits.folds else "--split"
    if splits.column == "split" and table.splits_from:
        return table.splits_from
    return f"the column {splits.column!r}" if splits.column else ""
