"""Loads packaged and own recipes, and explains mistakes in them."""

import re
import tomllib
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from shardwright import storage
from shardwright.errors import UsageError, choices
from shardwright.features import features_type
from shardwright.recipe.model import Recipe, from_table
from shardwright.storage.text import UTF8, read_text

_PACKAGED = Path(__file__).parent / "packaged"
# A conversion fills these in. They are accepted, since stored recipes hold them, but not offered.
_DERIVED = ("as_found", "found", "classes", "is_target", "scales")


def packaged() -> list[str]:
    return sorted(path.stem for path in _PACKAGED.glob("*.toml"))


def locate(recipe: str) -> str:
    """The path of a recipe that is given by name or by path."""
    if recipe.lower() in packaged():
        return str(_PACKAGED / f"{recipe.lower()}.toml")
    if not storage.exists(path := storage.absolute(recipe)):
        raise UsageError(
            f"{recipe!r} is neither a file nor a recipe. {choices(recipe, packaged())}"
        )
    return path


def load(recipe: str) -> tuple[Recipe, str]:
    """Returns the recipe, and the folder that its relative paths start from."""
    path = locate(recipe)
    try:
        written = tomllib.loads(read_text(path, UTF8))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{recipe} is not valid TOML: {error}") from error
    try:
        return build(written), path.rpartition("/")[0]
    except Mistake as mistake:
        raise UsageError(f"{recipe}: {mistake.key or 'the recipe'}: {mistake}") from mistake


class Mistake(Exception):
    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def build(written: dict[str, Any]) -> Recipe:
    """A mistake names its key, and what is allowed there."""
    if mistake := _find(written, inspect.type_info(Recipe), ""):
        raise mistake
    return from_table(written, Recipe)


def _find(value: Any, expected: inspect.Type, key: str) -> Mistake | None:
    if value is None:
        return None
    if isinstance(expected, inspect.CustomType):
        expected = inspect.type_info(features_type())
    options = expected.types if isinstance(expected, inspect.UnionType) else (expected,)
    structs = [option for option in options if isinstance(option, inspect.StructType)]
    if structs and isinstance(value, dict):
        return _find_in_table(value, structs, key)
    if isinstance(value, int) and any(isinstance(one, inspect.IntType) for one in options):
        return None
    for option in options:
        if isinstance(option, inspect.LiteralType) and value not in option.values:
            return Mistake(key, f"{value!r} is not allowed. {_choices(value, option.values)}")
        if isinstance(option, inspect.DictType) and isinstance(value, dict):
            for name, item in value.items():
                here = f"{key}.{name}"
                if found := _find(name, option.key_type, here) or _find(
                    item, option.value_type, here
                ):
                    return found
        if isinstance(option, inspect.ListType) and isinstance(value, list):
            return next(filter(None, (_find(item, option.item_type, key) for item in value)), None)
    return None


def _find_in_table(
    table: dict[str, Any], structs: list[inspect.StructType], key: str
) -> Mistake | None:
    by_tag = {struct.tag: struct for struct in structs}
    tag = str(table.get("type", "")) if structs[0].tag else None
    if tag not in by_tag:
        return Mistake(f"{key}.type", f"{tag!r} is not a feature type. {_choices(tag, by_tag)}")
    fields = {field.encode_name: field.type for field in by_tag[tag].fields}
    for name, value in table.items():
        here = f"{key}.{name}".lstrip(".")
        if name not in fields and not (tag and name == "type"):
            offered = (known for known in fields if known not in _DERIVED)
            return Mistake(here, f"there is no such key. {choices(name, offered)}")
        if name in fields and (found := _find(value, fields[name], here)):
            return found
    try:
        from_table(table, by_tag[tag].cls)
    except msgspec.ValidationError as error:
        return _mistake(error, key)
    return None


def _choices(given: object, allowed: Any) -> str:
    return choices(str(given), map(str, allowed))


def _mistake(error: msgspec.ValidationError, key: str) -> Mistake:
    message, _, where = str(error).partition(" - at `$")
    return Mistake((key + re.sub(r"\[.*|`", "", where)).lstrip("."), message.replace(" | null", ""))
