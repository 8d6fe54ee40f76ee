"""Splits from files such as `train.txt` and `val.txt`, which name an image a line."""

import collections
import posixpath
from collections.abc import Iterator

from shardwright.errors import Reject
from shardwright.manifest.rows import Row
from shardwright.manifest.split_names import is_usual_split, split_name
from shardwright.sources.files import is_wanted
from shardwright.sources.table import Source, Table
from shardwright.storage.text import text_lines


def lists_in(source: Source) -> dict[str, str]:
    """Returns the split of each list of images, by the list's name.

    The lists must lie in one folder, and name images that are there.
    """
    seen, found = source.seen, collections.defaultdict[str, dict[str, str]](dict)
    for name, head in seen.heads.items():
        folder, base = posixpath.split(name.lower())
        stem = base.removesuffix(".txt").replace("trainval", "train")
        lines = head.decode().splitlines()
        if is_usual_split(stem) and any(posixpath.basename(_key(x)) in seen.stems for x in lines):
            found[folder][name] = split_name(stem)
    several = [lists for lists in found.values() if len(set(lists.values())) > 1]
    return several[0] if len(several) == 1 else {}


def apply(source: Source, table: Table, image: str, encoding: str) -> list[str]:
    """Gives splits to a table that has none, and returns the lists. `image` is its column."""
    lists = {} if "split" in table.columns else lists_in(source)
    listed: dict[str, str] = {}
    twice = set()
    # VOC's trainval.txt repeats val.txt, so it comes first and gives way.
    for name in sorted(lists, key=lambda name: "trainval" not in name.lower()):
        own = {_key(line) for line in text_lines(f"{source.folder}/{name}", encoding)}
        twice |= {
            key
            for key in own
            if key and listed.get(key, "trainval") not in ("trainval", lists[name])
        }
        listed |= dict.fromkeys(own, "trainval" if "trainval" in name.lower() else lists[name])

    def rows(read: Iterator[Row]) -> Iterator[Row]:
        for row in read:
            key = _key(row.cells.get(image, ""))
            key = key if key in listed else posixpath.basename(key)
            row.cells["split"] = listed.get(key, "unassigned").replace("trainval", "train")
            if key in twice:
                row.problem = Reject("ambiguous_split", "Two splits list it. Remove one line.")
            yield row

    if lists:
        table.columns = [*table.columns, "split"]
        table.rows, table.splits_from = rows(table.rows), ", ".join(lists)
    return list(lists)


def _key(line: str) -> str:
    """An image's stem, with its own folder if that is given."""
    words = line.strip().replace("\\", "/").split(" ")
    end = next((at + 1 for at, word in enumerate(words) if is_wanted(word.rpartition("/")[2])), 0)
    path = " ".join(words[:end]).rpartition(".")[0] if end else words[0]
    return "/".join(path.removeprefix("./").split("/")[-2:])
