"""The last steps: count the splits, draw up the shards, and deal the rows into them."""

import collections

import numpy as np

from shardwright.manifest.rows import in_stretches
from shardwright.planning import outline
from shardwright.planning.census import Census
from shardwright.planning.dealing import Dealer
from shardwright.planning.job import Job
from shardwright.planning.outline import Contents, Outline
from shardwright.planning.plan import Plan
from shardwright.planning.sizes import MOST_RECORDS
from shardwright.planning.spread import letters
from shardwright.planning.spread.judging import Rules, Sheet
from shardwright.planning.spread.letters import COORDINATOR, MERGERS, Inbox, Mail, Step

# What the last step gives.
SHARD, LINES = "shard", "lines"
_BUNDLES_HERE, _BUNDLES_ELSEWHERE = 128, 4096


def send_order(job: Job, inbox: Inbox) -> Mail:
    sheet: Sheet = inbox.one("sheet", keep=True)
    census: Census = inbox.one("census")
    at, contents = sheet.kept, {}
    for split in np.unique(sheet.split[at]).tolist():
        rows = at[sheet.split[at] == split]
        contents[split] = Contents.of(census, rows, len(rows))
    yield inbox.number % MERGERS, "contents", contents
    queue = letters.table(
        order=sheet.order[at], index=sheet.index[at], split=sheet.split[at], at=at.astype(np.int32)
    )
    is_shuffled = job.recipe.shards.shuffle
    ranges = (
        letters.range_of(queue["order"], sheet.ranges)
        if is_shuffled
        else queue["index"] // sheet.range_rows
    )
    yield from letters.scatter(ranges, "queue", queue)


def count_ranges(_: Job, inbox: Inbox) -> Mail:
    if contents := _added_up(inbox, "contents"):
        yield COORDINATOR, "all contents", contents
    splits = [queue["split"] for _, queue in inbox.peek("queue")]
    if splits:
        yield COORDINATOR, "counts", np.bincount(np.concatenate(splits))
    if found := [ids for _, ids in inbox.take("ids")]:
        ids = np.concatenate(found)
        ids = ids[np.lexsort((ids["index"], ids["hash"]))]
        if len(repeats := ids["index"][1:][np.diff(ids["hash"]) == 0]):
            yield COORDINATOR, "repeats", (len(repeats), int(repeats.min()))


def draw_up_shards(job: Job, inbox: Inbox) -> Mail:
    rules: Rules = inbox.one("rules")
    plan, seen, blocks = inbox.one("draft")
    contents = {name: Contents() for name in rules.names}
    for split, own in _added_up(inbox, "all contents").items():
        contents[rules.names[split]].merge(own)
    shards = outline.draw_up(job, plan, contents)
    outline.warn_of_labels(job, plan, seen, inbox.one("labels"), contents)
    repeats = [found for _, found in inbox.take("repeats")]
    first_repeat = min((index for _, index in repeats), default=-1)
    yield blocks, "outline", (shards, (sum(count for count, _ in repeats), first_repeat))
    yield COORDINATOR, "plan", plan
    # Splits that have one name share their positions.
    shared, starts = (
        np.array([*map(rules.names.index, rules.names)]),
        np.zeros(len(rules.names), np.int64),
    )
    for sender, counts in inbox.take("counts"):
        yield sender, "starts", (shared, starts.copy())
        np.add.at(starts, shared[: len(counts)], counts)


def place_rows(_: Job, inbox: Inbox) -> Mail:
    (queue, senders), (shared, starts) = inbox.gather("queue"), inbox.one("starts")
    split = shared[queue["split"]]
    order, counts = (
        np.lexsort((queue["index"], queue["order"], split)),
        np.bincount(split, minlength=len(starts)),
    )
    position = np.empty(len(queue), np.int64)
    position[order] = np.arange(len(queue)) + np.repeat(starts - (counts.cumsum() - counts), counts)
    yield from letters.scatter(
        senders, "positions", letters.table(at=queue["at"], position=position)
    )


def deal_rows(job: Job, inbox: Inbox) -> Mail:
    rules: Rules = inbox.one("rules")
    sheet: Sheet = inbox.one("sheet")
    (shards, repeats), rows = inbox.one("outline"), inbox.one("rows")
    position = np.zeros(len(rows), np.int64)
    for _, given in inbox.take("positions"):
        position[given["at"]] = given["position"]
    for row, index in zip(rows, sheet.index.tolist(), strict=True):
        row.index = index
    dealer = Dealer(job, inbox.one("labels"), shards, rules.names, rules.rows, repeats)
    dealer.together = _together(job, shards)
    for number, piece in dealer.deal(rows, sheet.fate, sheet.split, position).items():
        yield number, SHARD, piece
    for stretch, lines in in_stretches(dealer.listed):
        yield stretch, LINES, lines
    yield COORDINATOR, "dealt", (dealer.left_out, dealer.warnings)


def finished_plan(inbox: Inbox) -> Plan:
    """From the coordinator's letters after the last step."""
    plan: Plan = inbox.one("plan")
    for _, (left_out, warnings) in inbox.take("dealt"):
        plan.left_out.merge(left_out)
        plan.warnings += warnings
    return plan


def _together(job: Job, shards: Outline) -> int:
    """Enough bundles to keep all workers busy, and none of more rows than a shard may have."""
    count = sum(len(ends) for _, ends in shards.values())
    largest = max((int(ends[0]) for _, ends in shards.values()), default=1)
    wanted = _BUNDLES_HERE if job.in_processes else _BUNDLES_ELSEWHERE
    return max(1, min(count // wanted, MOST_RECORDS // largest))


def _added_up(inbox: Inbox, subject: str) -> dict[int, Contents]:
    total = collections.defaultdict[int, Contents](Contents)
    for _, contents in inbox.take(subject):
        for split, own in contents.items():
            total[split].merge(own)
    return dict(total)


STEPS = [
    Step(send_order, ("sheet",)),
    Step(count_ranges, ("contents", "queue", "ids")),
    Step(draw_up_shards, ("draft",)),
    Step(place_rows, ("starts",)),
    Step(deal_rows, ("outline",)),
]
