"""Tells from their names which of a source's folders or columns are an image and its target."""

import itertools
import re
from collections.abc import Collection

from shardwright.manifest.columns import column_name


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(^|_)({pattern})(_|\d|$)")


_SURE_IMAGE = _words(r"l[rq](bic(ubic)?)?x?|low_?res|condition(ing)?s?|control")
_SURE_TARGET = _words(r"h[rq]x?|high_?res|depths?")
_IMAGE = _words(
    r"inputs?|source|src|low|nois[ey]|blur(ry|red)?|haz[ey]|rainy?|degraded|before|original|^a"
)
_TARGET = _words(
    r"targets?|outputs?|gt(mod)?|ground_?truths?|high|clean|sharp|clear|norain|after|edited|^b"
)
_EITHER = re.compile(
    r"(images?|imgs?|rgb|colou?r|photos?|file|path|file_?name)(_(path|file|name))?"
)
_SPLIT = re.compile(r"(?<![a-z])(train(ing)?|val(id(ation)?)?|test(ing)?)(?=[ab]?(?![a-z]))")


def plain(name: str) -> str:
    """Returns a name without its split, so that `DIV2K_train_HR` and `DIV2K_valid_HR` are one."""
    return column_name(_SPLIT.sub("", column_name(name.replace("/", "_")))).strip("_")


def role_of(name: str) -> str:
    """Returns "image", "target", "either", or nothing for a name that says nothing."""
    for role, pattern in (
        ("image", _SURE_IMAGE), ("target", _SURE_TARGET), ("target", _TARGET), ("image", _IMAGE),
    ):  # fmt: skip
        if pattern.search(name):
            return role
    return "either" if _EITHER.fullmatch(name) else ""


def are_usual(image: str, target: str) -> bool:
    roles = (role_of(image), role_of(target))
    return roles in (("image", "target"), ("image", "either"), ("either", "target"))


def are_sure(image: str, target: str) -> bool:
    """True for names that nobody gives to two classes, as `blur` and `sharp` may be."""
    return are_usual(image, target) and bool(
        _SURE_IMAGE.search(image) or _SURE_TARGET.search(target)
    )


def candidates(
    names: Collection[str], image: str | None, target: str | None
) -> list[tuple[str, str]]:
    """Returns the ordered pairs of names that agree with those that the user has given."""
    pairs = itertools.permutations(sorted(names), 2)
    return [
        (one, other) for one, other in pairs if image in (None, one) and target in (None, other)
    ]


def likeliest(pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
    usual = [pair for pair in pairs if are_usual(*pair)]
    return [pair for pair in usual if "either" not in map(role_of, pair)] or usual or pairs
