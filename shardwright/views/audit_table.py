"""An audit as a table with a row for each image, which `convert --review` takes back."""

import codecs

from shardwright.auditing.report import OF_GROUPS, Audit, Finding, Member
from shardwright.manifest import spreadsheet

_COLUMNS = ("id", "keep", "kind", "group", "split", "labels", "size", "detail")
SIGNATURE = ",".join(_COLUMNS).encode()


def render(audit: Audit) -> bytes:
    """Copies stand together, the best first. Findings about labels come last, without an id."""
    images: dict[object, tuple[Member, int | str, list[Finding]]] = {}
    groups = 0
    for finding in audit.findings:
        is_group = finding.kind in OF_GROUPS
        groups += is_group and any(member.image not in images for member in finding.members)
        for member in finding.members:
            first, group, own = images.get(member.image) or (member, groups if is_group else "", [])
            # A model's findings say yes, which must not save a blank image or a spare copy.
            images[member.image] = (first if member.keep else member), group, [*own, finding]
    rows = [
        [
            member.id, "yes" if member.keep else "no", " ".join(dict.fromkeys(f.kind for f in own)),
            group, member.split, "; ".join(member.labels),
            "{}x{}".format(*member.size) if member.size else "", "; ".join(f.message for f in own),
        ]
        for member, group, own in images.values()
    ]  # fmt: skip
    rows += (
        ["", "", one.kind, "", "; ".join(one.splits), "; ".join(one.labels), "", one.message]
        for one in audit.findings
        if not one.members
    )
    text = spreadsheet.to_csv([_COLUMNS, *rows])
    return text if text.isascii() else codecs.BOM_UTF8 + text  # Or Excel takes it for cp1252.
