"""Numbers and lists, as people and programs write them into cells."""

import ast
import re

import msgspec

TRUTHS = {"true": 1, "yes": 1, "1": 1, "false": 0, "no": 0, "0": 0}

_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+,\d+")
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def with_point(text: str, decimal_comma: bool = False) -> str:
    """`1,234` could be a thousand or one, so it needs a file that is known to use commas."""
    whole, comma, fraction = text.partition(",")
    if not comma:
        return text
    if _GROUPED.fullmatch(text):
        return f"{whole.replace('.', '')}.{fraction}"
    doubtful = len(fraction) == 3 and whole.lstrip("+-") != "0" and not decimal_comma
    return text if doubtful else f"{whole}.{fraction}"


def number(text: str, decimal_comma: bool = False) -> float:
    return float(with_point(text, decimal_comma))


def as_list(text: str) -> list[str] | None:
    """The items of a list as JSON, Python or NumPy writes it. None for any other text."""
    if not (text.startswith("[") and text.endswith("]")):
        return None
    try:
        return [str(item) for item in msgspec.json.decode(text, type=list[str | int | float])]
    except (msgspec.MsgspecError, UnicodeError):
        inner = text[1:-1]
    if quoted := _QUOTED.findall(inner):
        try:
            rest = _QUOTED.sub("", inner).replace(",", "").strip()
            return None if rest else [ast.literal_eval(item) for item in quoted]
        except (SyntaxError, ValueError):
            return None
    items = inner.replace(",", " ").split()
    return items if all(map(_NUMBER.fullmatch, items)) else None
