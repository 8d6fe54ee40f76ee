"""The one rule for the names of splits."""

import re
import unicodedata

_USUAL = {
    "train": "train", "training": "train",
    "val": "val", "valid": "val", "validate": "val", "validation": "val",
    "test": "test", "testing": "test",
}  # fmt: skip

UNNAMED = "all"


def is_usual_split(name: str) -> bool:
    return name.lower() in _USUAL


def split_name(written: str) -> str:
    """`TRAIN`, `Training`, `valid` and the like become train, val or test. Others are kept."""
    return _USUAL.get(written.lower(), unicodedata.normalize("NFC", written))


def usual_order(name: str) -> tuple[int, int, str]:
    """A sort key: train, val, test, and then the others with fold9 before fold10."""
    return {"train": 0, "val": 1, "test": 2}.get(split_name(name), 3), len(name), name


def split_of_folder(path: str) -> str:
    """Returns the split that a path's folders name, as `train2017/` and `obj_val_data/` do."""
    folders = (re.sub(r"^obj_|_data$|\d{4}$", "", name) for name in path.lower().split("/")[:-1])
    return next((_USUAL[name] for name in folders if name in _USUAL), "")


def split_of_list(path: str) -> str:
    """Returns the split that a file lists, by its folder or else by one word of its name."""
    words = re.findall(r"[a-z]+", path.lower().rpartition("/")[2])
    named = {_USUAL[word] for word in words if word in _USUAL}
    return split_of_folder(path) or (named.pop() if len(named) == 1 else "")


def split_of_file(path: str) -> str:
    """The split that the name of somebody's TFRecord file, or of its folder, announces."""
    *_, folder, name = ("/" + path.lower()).split("/")
    words = [*re.findall(r"fold\d+|[a-z]+", name), folder]
    found = (word for word in words if word in _USUAL or re.fullmatch(r"fold\d+", word))
    return split_name(next(found, UNNAMED))


def splits_of_files(paths: list[str]) -> list[str]:
    """Returns the split of each shard, by its name.

    Beside `val-00000-of-00001`, `val_hard-00000-of-00001` is a split of its own.
    """
    found = [re.fullmatch(r"(?:.*/)?(.+)-\d{5}-of-\d{5}[^/]*", path) for path in paths]
    prefixes = [match[1] if match else "" for match in found]
    exact = {split_name(prefix) for prefix in prefixes if is_usual_split(prefix)}
    return [
        prefix if prefix and split in exact and not is_usual_split(prefix) else split
        for prefix, split in zip(prefixes, map(split_of_file, paths), strict=True)
    ]
