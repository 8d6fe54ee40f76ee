"""The cards that a person goes through in an audit's page: one for each image, worst first."""

from collections.abc import Iterator
from typing import NamedTuple

from shardwright.auditing.report import Audit, Finding, Member

MOST = 10_000
_FIRST = ("wrong_label", "outlier", "label_conflict", "leak", "similar")
_OTHERS_SHOWN = 3


class Card(NamedTuple):
    member: Member
    notes: list[str]
    suggested: str | None
    others: list[Member]
    """Some of its copies, or of the other shots of its scene."""
    compared: list[str]
    """The labels whose typical images it is shown beside."""


def of(audit: Audit) -> list[Card]:
    cards: dict[object, Card] = {}
    for finding in sorted(audit.findings, key=_rank):
        for card in _of_finding(finding):
            notes = cards.setdefault(card.member.image, card).notes
            notes.append(f"{finding.kind.replace('_', ' ').capitalize()}: {finding.message}")
    return list(cards.values())


def _rank(finding: Finding) -> int:
    return _FIRST.index(finding.kind) if finding.kind in _FIRST else len(_FIRST)


def _of_finding(finding: Finding) -> Iterator[Card]:
    is_about_a_label = finding.kind in ("wrong_label", "outlier")
    compared = [*finding.labels[:1], *filter(None, [finding.suggested])] if is_about_a_label else []
    shown = varied(finding.members, 1 + _OTHERS_SHOWN)
    for member in finding.members:
        others = [one for one in shown if one is not member][:_OTHERS_SHOWN]
        yield Card(member, [], finding.suggested, others, compared)


def varied(members: list[Member], most: int) -> list[Member]:
    """One of each split and label goes first, so that a shortened group still shows its fault."""
    firsts = {(member.split, member.labels): member for member in reversed(members)}
    return sorted(members, key=lambda m: firsts[m.split, m.labels] is not m)[:most]
