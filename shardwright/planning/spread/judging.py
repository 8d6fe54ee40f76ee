"""The first steps: read the blocks, number the labels, and decide which rows are kept."""

import dataclasses
import itertools
from dataclasses import dataclass, field

import numpy as np

from shardwright.manifest.rows import Rows
from shardwright.planning import fates, labels, outline, splits
from shardwright.planning.census import Census, Facts, limit_splits, take_census
from shardwright.planning.earlier import KnownRow
from shardwright.planning.fates import Fate
from shardwright.planning.job import Job
from shardwright.planning.keeping import Keeper, LabelPairs
from shardwright.planning.plan import Plan
from shardwright.planning.spread import letters
from shardwright.planning.spread.letters import COORDINATOR, MERGERS, Inbox, Mail, Step
from shardwright.runtime import progress
from shardwright.runtime.dtypes import Array
from shardwright.sources import blocks
from shardwright.sources.reading import read_table
from shardwright.sources.rows import read_rows
from shardwright.sources.table import Table

_BLOCKS_TO_A_RANGE = 4


@dataclass
class Found:
    """In some blocks."""

    rows: dict[int, int] = field(default_factory=dict)
    facts: Facts = field(default_factory=Facts)
    label_pairs: LabelPairs = field(default_factory=set)

    @classmethod
    def in_all(cls, inbox: Inbox, subject: str) -> "Found":
        total = cls()
        for _, one in inbox.take(subject):
            total.rows |= one.rows
            total.facts.merge(one.facts)
            total.label_pairs |= one.label_pairs
        return total


@dataclass
class Rules:
    """What the coordinator tells every block."""

    rows: int
    ranges: int
    names: list[str]
    """Of the splits, by their numbers."""
    facts: Facts
    unknown: set[str]
    uses: dict[int, int]


@dataclass
class Sheet:
    """A few numbers for each of a block's rows."""

    index: Array
    order: Array
    """The id's hash or, without a shuffle, the index."""
    fate: Array
    split: Array
    group: Array
    stratum: Array
    ranges: int
    range_rows: int
    """Without a shuffle, how many rows a range spans."""

    @property
    def kept(self) -> Array:
        return np.flatnonzero(self.fate == Fate.KEPT)


def cut(job: Job, scratch: str | None) -> Mail:
    """It only finds where rows end."""
    source = read_table(job.layout, job.source, job.recipe, scratch)
    for number, block in enumerate(blocks.of(source.rows)):
        progress.of(job.token).advance(0)
        yield number, "block", (source.columns, block)
    yield COORDINATOR, "source", source.without_rows()


def read_blocks(job: Job, inbox: Inbox) -> Mail:
    if job.earlier:
        rows = inbox.one("block")
    else:
        columns, block = inbox.one("block")
        rows = list(
            read_rows(Table(columns, iter(block()), ""), job.recipe, all_cells=job.all_cells)
        )
    census = take_census(rows, job.recipe)
    found = Found({inbox.number: len(rows)}, Facts.of(census, job.recipe))
    for row in rows if job.earlier else ():
        if isinstance(row, KnownRow) and row.was and not row.problem:
            found.label_pairs.add((row.was.labels, row.labels))
    yield inbox.number, "rows", Rows(rows)
    yield inbox.number, "census", census
    yield inbox.number, "index", np.array([row.index for row in rows], np.int64)
    yield inbox.number % MERGERS, "found", found


def merge_facts(_: Job, inbox: Inbox) -> Mail:
    yield COORDINATOR, "facts", Found.in_all(inbox, "found")


def number_labels(job: Job, inbox: Inbox) -> Mail:
    source, found, settings = inbox.one("source"), Found.in_all(inbox, "facts"), job.recipe.splits
    facts, numbers = found.facts, sorted(found.rows)
    limit_splits(len(facts.splits), job.recipe)
    plan = Plan(sum(found.rows.values()), {}, warnings=source.warnings)
    whole, written = labels.number_labels(job, seen := facts.labels)
    if job.earlier:
        (keeper := Keeper(job)).label_pairs = found.label_pairs
        whole, written = keeper.number_labels(whole, written, plan)
    plan.vocabulary, plan.splits_from = whole.numbers, outline.splits_from(job, source)
    rules = Rules(
        plan.rows,
        1 + plan.rows // (_BLOCKS_TO_A_RANGE * blocks.ROWS),
        splits.names(settings, sorted(facts.splits or [""]), by_shares=bool(settings.shares)),
        Facts(splits=facts.splits, labelled_splits=facts.labelled_splits),
        seen - written.numbers.keys(),
        splits.label_uses(facts, written) if settings.stratify else {},
    )
    yield [COORDINATOR, *numbers], "rules", rules
    yield [COORDINATOR, *numbers], "labels", written
    yield COORDINATOR, "draft", (plan, seen, numbers)
    starts = itertools.accumulate(map(found.rows.__getitem__, numbers), initial=0)
    for number, start in zip(numbers, starts, strict=False):
        yield number, "start", 0 if job.earlier else start  # An update has counted its rows.


def judge_rows(job: Job, inbox: Inbox) -> Mail:
    rules: Rules = inbox.one("rules", keep=True)
    census: Census = inbox.one("census", keep=True)
    settings, index = job.recipe.splits, inbox.one("index") + inbox.one("start")
    if settings.shares:
        split = splits.by_hash(census.group, list(settings.shares.values()))
    else:
        numbers = {name: at for at, name in enumerate(sorted(rules.facts.splits))}
        split = np.array([numbers.get(name, 0) for name in census.split_names])[census.split]
    sheet = Sheet(
        index,
        census.order if job.recipe.shards.shuffle else index,
        fates.judge(census, rules.facts, rules.unknown),
        split.astype(np.int16),
        census.group if settings.stratify else index[:0],
        splits.strata_of(census, inbox.one("labels", keep=True), rules.uses)
        if settings.stratify
        else index[:0],
        rules.ranges,
        1 + rules.rows // rules.ranges,
    )
    yield inbox.number, "sheet", sheet
    ids = letters.table(hash=census.order, index=index)[sheet.kept]
    yield from letters.scatter(letters.range_of(ids["hash"], rules.ranges), "ids", ids)


def offer_first_rows(job: Job, inbox: Inbox) -> Mail:
    sheet: Sheet = inbox.one("sheet", keep=True)
    kept = letters.table(order=sheet.order, index=sheet.index)[sheet.kept]
    yield COORDINATOR, "first rows", _first(job, kept)


def find_limit(job: Job, inbox: Inbox) -> Mail:
    """A trial run ends with its last good row, so faults beyond that are not its concern."""
    senders, first = [], None
    for sender, rows in inbox.take("first rows"):
        senders.append(sender)
        first = rows if first is None else _first(job, np.concatenate([first, rows]))
    if first is not None and len(first) > (job.recipe.source.limit or 0):
        yield senders, "last row", first[-2]


def apply_limit(_: Job, inbox: Inbox) -> Mail:
    sheet, (order, index) = inbox.one("sheet"), inbox.one("last row")
    is_later = (sheet.order > order) | ((sheet.order == order) & (sheet.index > index))
    yield (
        inbox.number,
        "sheet",
        dataclasses.replace(sheet, fate=np.where(is_later, Fate.PAST_LIMIT, sheet.fate)),
    )


def _first(job: Job, rows: Array) -> Array:
    """One more than the limit, which tells whether any row lies past it."""
    return np.asarray(
        rows[np.lexsort((rows["index"], rows["order"]))[: (job.recipe.source.limit or 0) + 1]]
    )


STEPS = [
    Step(read_blocks, ("block",)),
    Step(merge_facts, ("found",)),
    Step(number_labels, ("source",)),
    Step(judge_rows, ("start",)),
]
LIMIT_STEPS = [
    Step(offer_first_rows, ("sheet",)),
    Step(find_limit, ("first rows",)),
    Step(apply_limit, ("last row",)),
]
