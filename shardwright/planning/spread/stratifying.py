"""Gives each split its share of each label. A range of the group's hash holds whole groups."""

import numpy as np

from shardwright.planning import splits
from shardwright.planning.job import Job
from shardwright.planning.spread import letters
from shardwright.planning.spread.judging import Sheet
from shardwright.planning.spread.letters import COORDINATOR, Inbox, Mail, Step
from shardwright.runtime.dtypes import Array


def send_groups(_: Job, inbox: Inbox) -> Mail:
    sheet: Sheet = inbox.one("sheet", keep=True)
    at = sheet.kept
    members = letters.table(
        group=sheet.group[at], stratum=sheet.stratum[at], at=at.astype(np.int32)
    )
    yield from letters.scatter(letters.range_of(members["group"], sheet.ranges), "members", members)


def count_strata(_: Job, inbox: Inbox) -> Mail:
    members, senders = inbox.gather("members")
    are_alone = len(np.unique(members["group"])) == len(members)
    yield inbox.number, "groups", (members, senders)
    yield COORDINATOR, "strata", (are_alone, *np.unique(members["stratum"], return_counts=True))


def share_out(job: Job, inbox: Inbox) -> Mail:
    """Where each row is a group of its own, the ranges fill the splits' quotas in turn."""
    strata, sizes, are_alone = np.zeros(0, np.int64), np.zeros(0, np.int64), True
    for _, (alone, own, counts) in inbox.peek("strata"):
        strata, at = np.unique(np.concatenate([strata, own]), return_inverse=True)
        sizes = np.bincount(at, np.concatenate([sizes, counts])).astype(np.int64)
        are_alone &= alone
    if not are_alone:
        yield [sender for sender, _ in inbox.take("strata")], "groups wanted", None
        return
    ends = splits.quotas(sizes, _shares(job)).cumsum(axis=1)
    for sender, (_, own, counts) in inbox.take("strata"):
        at = np.searchsorted(strata, own)
        yield sender, "quotas", np.diff(ends[at].clip(0, counts[:, None]), prepend=0)
        ends[at] -= counts[:, None]


def count_groups(_: Job, inbox: Inbox) -> Mail:
    inbox.take("groups wanted")
    pairs, _pair_of, counts = _pairs(inbox.one("groups", keep=True)[0])
    yield (
        COORDINATOR,
        "group counts",
        letters.table(group=pairs["group"], stratum=pairs["stratum"], rows=counts),
    )


def balance_groups(job: Job, inbox: Inbox) -> Mail:
    """The one step whose time and memory grow with the job: with the number of groups."""
    pairs, senders = inbox.gather("group counts")
    found = splits.balanced(pairs["group"], pairs["stratum"], pairs["rows"], _shares(job))
    yield from letters.scatter(senders, "balance", found)


def assign_splits(_: Job, inbox: Inbox) -> Mail:
    members, senders = inbox.one("groups")
    if (quotas := inbox.one("quotas")) is not None:
        split = splits.by_quota(members["group"], members["stratum"], quotas)
    else:
        split = inbox.one("balance")[_pairs(members)[1]]
    yield from letters.scatter(
        senders, "splits", letters.table(at=members["at"], split=split.astype(np.int16))
    )


def note_splits(_: Job, inbox: Inbox) -> Mail:
    sheet, (given, _senders) = inbox.one("sheet"), inbox.gather("splits")
    sheet.split[given["at"]] = given["split"]
    yield inbox.number, "sheet", sheet


def _pairs(members: Array) -> tuple[Array, Array, Array]:
    """The distinct pairs of group and stratum, each member's pair, and each pair's count."""
    order = np.lexsort((members["stratum"], members["group"]))
    pairs = members[["group", "stratum"]][order]
    is_new = np.concatenate([[True], pairs[1:] != pairs[:-1]])
    pair_of = np.empty(len(order), np.int64)
    pair_of[order] = is_new.cumsum() - 1
    return pairs[is_new], pair_of, np.bincount(pair_of)


def _shares(job: Job) -> list[float]:
    return list(job.recipe.splits.shares.values())


STEPS = [
    Step(send_groups, ("sheet",)),
    Step(count_strata, ("members",)),
    Step(share_out, ("strata",)),
    Step(count_groups, ("groups wanted",)),
    Step(balance_groups, ("group counts",)),
    Step(assign_splits, ("groups",)),
    Step(note_splits, ("splits",)),
]
