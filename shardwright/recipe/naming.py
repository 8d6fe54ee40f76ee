"""File names of shards, and of anything else that is named after a user's text."""

import hashlib
import re
import string

DEFAULT = "{split}-{shard:05d}-of-{shards:05d}.tfrecord"
STYLES = {
    # Notebooks take the digits between the last dash and the first dot for the record count.
    "kaggle": "{split}-{shard:05d}-of-{shards:05d}-{count}.tfrec",
    "tfds": DEFAULT,
}
FIELDS = ("split", "shard", "shards", "count", "size")

_UNSAFE = re.compile(r"[^\w .+,=@()-]|^[. ]|[. ]$")
_LONGEST_BYTES = 120


def safe(text: str) -> str:
    """Turns text into one path component that stays where it is put.

    Different texts give different results.
    """
    name = _UNSAFE.sub(lambda found: "".join(f"%{b:02X}" for b in found[0].encode()), text) or "%"
    if len(name.encode()) <= _LONGEST_BYTES:
        return name
    start = name.encode()[: _LONGEST_BYTES - 17].decode(errors="ignore")
    return f"{start}~{hashlib.sha256(text.encode()).hexdigest()[:16]}"


def fields_in(template: str) -> set[str]:
    parts = string.Formatter().parse(STYLES.get(template, template))
    return {name for _, name, _, _ in parts if name is not None}


def shard_name(template: str, split: str, shard: int, shards: int, count: int, size: str) -> str:
    return STYLES.get(template, template).format(
        split=safe(split), shard=shard, shards=shards, count=count, size=size
    )


def check(template: str) -> None:
    usage = f"the name {template!r} must be kaggle, tfds, or a template over {', '.join(FIELDS)}"
    try:
        specs = [spec or "" for _, _, spec, _ in string.Formatter().parse(template)]
        known = fields_in(template) <= set(FIELDS)
        plain = all(re.fullmatch(r"(0?\d{1,2})?[ds]?", spec) for spec in specs)
        example = shard_name(template, "train", 0, 1, 1, "1x1") if known and plain else None
    except ValueError:
        example = None
    if not example or not (fields_in(template) or "." in template):
        raise ValueError(usage)
    if any(not part or part.startswith(".") for part in example.split("/")):
        raise ValueError(f"the name {template!r} must stay inside the output and not be hidden")
    if example.endswith((".json", ".csv", ".pbtxt", ".txt")):
        raise ValueError(
            f"the name {template!r} could be taken for one of the dataset's other files"
        )


def index_name(shard: str) -> str:
    """Returns the name of a shard's index.

    It has a folder of its own and lacks the shard's suffix, so that no shard glob matches.
    """
    return "index/" + re.sub(r"\.tfrec[a-z]*", "", shard).replace("/", ".") + ".idx"
