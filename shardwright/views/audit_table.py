"""An audit as a table with a row for each image, which `convert --exclude` takes back."""

import codecs

from shardwright.auditing.report import OF_COPIES, Audit, Member
from shardwright.manifest import spreadsheet

_COLUMNS = ("id", "keep", "kind", "group", "split", "labels", "size", "detail")
SIGNATURE = ",".join(_COLUMNS).encode()


def render(audit: Audit) -> bytes:
    """Copies stand together, the best first. Findings about labels come last, without an id."""
    images: dict[Member, tuple[int | str, list[str], list[str]]] = {}
    groups = 0
    for finding in audit.findings:
        groups += finding.kind in OF_COPIES and finding.members[0] not in images
        for member in finding.members:
            group = groups if finding.kind in OF_COPIES else ""
            _, kinds, details = images.setdefault(member, (group, [], []))
            kinds.append(finding.kind)
            details.append(finding.message)
    rows = [
        [
            member.id, "yes" if member.keep else "no", " ".join(kinds), group, member.split,
            "; ".join(member.labels), "{}x{}".format(*member.size) if member.size else "",
            "; ".join(details),
        ]
        for member, (group, kinds, details) in images.items()
    ]  # fmt: skip
    rows += (
        ["", "", one.kind, "", "; ".join(one.splits), "; ".join(one.labels), "", one.message]
        for one in audit.findings
        if not one.members
    )
    text = spreadsheet.to_csv([_COLUMNS, *rows])
    return text if text.isascii() else codecs.BOM_UTF8 + text  # Or Excel takes it for cp1252.
