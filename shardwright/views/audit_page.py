"""An audit as one HTML page that needs no other file. Its one script lets a person review it."""

import base64
import collections
import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from shardwright.auditing.by_model.views import region_of
from shardwright.auditing.report import OF_GROUPS, Audit, Finding, Member
from shardwright.checking.shards import Checker
from shardwright.errors import as_utf8
from shardwright.features.splitter import Splitter
from shardwright.imaging.geometry import turned
from shardwright.imaging.picture import Picture
from shardwright.job.model import Job
from shardwright.views import page, review_cards, text, thumbnails
from shardwright.views.review_cards import Card

SIGNATURE = b": audit report</title>"
_GROUPS, _MEMBERS, _IMAGES, _LINES = 60, 6, 24, 30
_SMALL = 200
# The later a card comes, the smaller is its picture, so that the page stays quick to open.
_SIDES_UP_TO = {300: 480, 2000: 256, review_cards.MOST: 160}

Drawing = tuple[Member, int]
"""An image or one of its boxes, and the longest side at which it is shown."""


def render(target: str, audit: Audit, subject: Checker | Job) -> bytes:
    # A review acts on whole files, and not on their frames or tiles.
    is_split = isinstance(subject, Checker) and subject.dataset.features.having(Splitter)
    shown, all_cards = _listed(audit), [] if is_split else review_cards.of(audit)
    cards = all_cards[: review_cards.MOST]
    listed = {
        (member, _SMALL)
        for kind, findings in shown.items()
        if kind != "unreadable"
        for finding in findings
        for member in _some_of(finding)
    }
    typical = (member for members in audit.typical.values() for member in members)
    sides = dict.fromkeys([*typical, *(one for card in cards for one in card.others)], _SMALL)
    for at, card in enumerate(cards):
        sides[card.member] = next(side for end, side in _SIDES_UP_TO.items() if at < end)
    pictures = _draw(subject, {*listed, *sides.items()})
    script = Path(__file__).with_name("review.js").read_text(encoding="utf-8")
    of_cards = {member: pictures.get((member, side), "") for member, side in sides.items()}
    return page.fill(
        "audit.html",
        target,
        audit=audit,
        shown=shown,
        pictures={member: pictures.get((member, side)) for member, side in listed},
        some_of=_some_of,
        kinds=text.KINDS_OF_FINDING,
        of_groups=OF_GROUPS,
        charts={split: page.largest(counts) for split, counts in audit.labels.items() if counts},
        review=cards and _for_the_script(target, audit, cards, of_cards, subject),
        cards_left_out=len(all_cards) - len(cards),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _listed(audit: Audit) -> dict[str, list[Finding]]:
    """Returns the findings of each kind that the page shows without its script."""
    shown: dict[str, list[Finding]] = collections.defaultdict(list)
    for finding in audit.findings:
        most = _GROUPS if finding.kind in OF_GROUPS else _IMAGES if finding.members else _LINES
        if len(shown[finding.kind]) < (_LINES if finding.kind == "unreadable" else most):
            shown[finding.kind].append(finding)
    return shown


def _some_of(finding: Finding) -> list[Member]:
    return review_cards.varied(finding.members, _MEMBERS)


def _draw(subject: Checker | Job, wanted: Iterable[Drawing]) -> dict[Drawing, str]:
    by_image = collections.defaultdict[Any, list[Drawing]](list)
    for member, side in wanted:
        if member.size:  # The others cannot be decoded.
            by_image[member.place if isinstance(subject, Checker) else member.row].append(
                (member, side)
            )
    draw = functools.partial(_draw_image, dict(by_image))
    if isinstance(subject, Checker):
        found = list(thumbnails.of_samples(subject.dataset, by_image, draw).values())
    else:
        found = list(thumbnails.of_rows(subject, by_image, draw).values())
    return {drawing: data for drawings in found for drawing, data in drawings}


def _draw_image(
    by_image: dict[Any, list[Drawing]], key: Any, picture: Picture
) -> list[tuple[Drawing, str]]:
    whole, size = picture.cuttable(), turned(picture.size, picture.orientation)
    return [
        (
            (m, side),
            thumbnails.drawn(
                whole.part(region_of(m.box.corners, size)) if m.box else picture, side
            ),
        )
        for m, side in by_image[key]
    ]


def _for_the_script(
    target: str,
    audit: Audit,
    cards: list[Card],
    pictures: dict[Member, str],
    subject: Checker | Job,
) -> dict[str, object]:
    features = subject.dataset.features if isinstance(subject, Checker) else subject.recipe.features
    label = features.class_of_image
    known = {name for own in audit.labels.values() for name in own}
    places = {member: at for at, member in enumerate(pictures)}

    def described(member: Member) -> dict[str, object]:
        labels = "; ".join(member.labels)
        return {"id": member.id, "split": member.split, "labels": labels, "picture": places[member]}

    # A browser keeps the choices under this name, apart from those about any other audit.
    names = [as_utf8(target), [(c.member.id, c.member.split, c.member.labels) for c in cards]]
    return {
        "name": hashlib.sha256(msgspec.json.encode(names)).hexdigest()[:16],
        "labels": sorted(known) if label else [],
        "several": bool(label and label.separator),
        "typical": [[name, [places[m] for m in own]] for name, own in audit.typical.items()],
        "cards": [
            described(card.member)
            | {"notes": card.notes[:4], "suggested": card.suggested, "compared": card.compared}
            | {"others": [*map(described, card.others)]}
            for card in cards
        ],
        "pictures": list(pictures.values()),
    }
