"""Tells from their names which of a source's folders or columns are an image and its target."""

import itertools
import re
import shlex
from collections.abc import Collection

from shardwright.errors import UsageError, some
from shardwright.manifest.columns import column_name
from shardwright.recipe.model import Recipe


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(^|_)({pattern})(_|\d|$)")


_SMALLER = _words(r"l[rq](bic(ubic)?)?x?|low_?res")
_LARGER = _words(r"h[rq]x?|high_?res")
_CONDITION = re.compile(r"conditioning(_images?)?|conditions?|control_images?")
_DEPTH = re.compile(r"(gt_)?depths?(_?(maps?|images?|gt|raw|png|npy))?")
_NO_CLASS = re.compile(r"targets?|outputs?|gt|ground_?truths?")
_IMAGE = _words(
    r"inputs?|source|src|low|nois[ey]|blur(ry|red)?|haz[ey]|rainy?|degraded|before|original|^a"
    r"|^control"
)
_TARGET = _words(
    r"targets?|outputs?|gt(mod)?|ground_?truths?|high|clean|sharp|clear|norain|after|edited|^b"
    r"|normal|depths?"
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
    if _SMALLER.search(name) or _CONDITION.match(name):
        return "image"
    if _LARGER.search(name) or _TARGET.search(name) or _DEPTH.fullmatch(name):
        return "target"
    return "image" if _IMAGE.search(name) else "either" if _EITHER.fullmatch(name) else ""


def are_usual(image: str, target: str) -> bool:
    roles = (role_of(image), role_of(target))
    return roles in (("image", "target"), ("image", "either"), ("either", "target"))


def are_sure(image: str, target: str) -> bool:
    """True for names that nobody gives to two classes, of pictures that need not look alike."""
    is_sure = _CONDITION.fullmatch(image) or _DEPTH.fullmatch(target)
    return are_usual(image, target) and bool(is_sure)


def name_two_scales(image: str, target: str) -> bool:
    return are_usual(image, target) and bool(_SMALLER.search(image) or _LARGER.search(target))


def may_be_a_class(target: str) -> bool:
    """True for a name such as `clear` or `high`, and false for one such as `target`."""
    return not _NO_CLASS.fullmatch(target)


def given_in(recipe: Recipe) -> tuple[str | None, str | None]:
    """Returns the folders or columns that the user has named as the image and the target."""
    if not recipe.features.pair:
        return None, None
    image, target = (next(iter(recipe.features[k].templates()), None) for k in recipe.features.pair)
    return image, target


def require_one(location: str, pairs: list[tuple[str, str]], otherwise: str = "") -> None:
    if len(pairs) > 1:
        options = (f"--image {shlex.quote(a)} --target {shlex.quote(b)}" for a, b in pairs)
        raise UsageError(
            f"{location} can be paired in several ways. Choose: {some(options, 8)}.{otherwise}"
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
