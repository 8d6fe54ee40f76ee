"""Label names and their numbers."""

import collections
import functools
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from shardwright.runtime import limits

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


def is_integer(name: str) -> bool:
    return bool(_INTEGER.fullmatch(name)) and int(name) in limits.INT64


@dataclass(frozen=True)
class Vocabulary:
    """`classes` is the length of a one-hot vector. Several names may share a number."""

    numbers: dict[str, int] = field(default_factory=dict)
    classes: int = 0
    aliases: dict[str, str] = field(default_factory=dict)
    """The names of labels that a manifest gives by their numbers."""

    @classmethod
    def of(cls, numbers: dict[str, int]) -> "Vocabulary":
        ordered = dict(sorted(numbers.items(), key=lambda item: item[1]))
        return cls(ordered, max(numbers.values(), default=-1) + 1)

    @classmethod
    def from_names(cls, names: Collection[str], first: int = 0) -> "Vocabulary":
        """Sorted names count from `first`. Plain integers keep their value if they may."""
        if not all(map(is_integer, names)):
            return cls.of({name: number for number, name in enumerate(sorted(names), first)})
        shift = first if first and any(int(name) < first for name in names) else 0
        return cls.of({name: int(name) + shift for name in names})

    @functools.cached_property
    def names(self) -> dict[int, str]:
        names: dict[int, str] = {}
        for name, number in self.numbers.items():
            names.setdefault(number, name)
        return names

    def name(self, number: int) -> str:
        return self.names.get(number, str(number))

    def lookup(self, seen: Collection[str]) -> "Vocabulary":
        """The labels as a manifest writes them. One that holds numbers, not names, keeps them."""
        if all(map(is_integer, seen)) and not any(map(is_integer, self.numbers)):
            aliases = {label: self.names[int(label)] for label in seen if int(label) in self.names}
            return Vocabulary({label: int(label) for label in aliases}, self.classes, aliases)
        return self.part([label for label in seen if label in self.numbers])

    def renamed(self, names: Mapping[str, str]) -> "Vocabulary":
        """Returns the vocabulary with classes renamed.

        Where the new name is taken, the old one stays too, so that its number stays taken.
        """
        numbers = dict(self.numbers)
        for old, new in names.items():
            if old in numbers and new not in numbers:
                numbers[new] = numbers.pop(old)
        return Vocabulary.of(numbers)

    def without(self, names: Collection[str]) -> "Vocabulary":
        return Vocabulary.of({name: n for name, n in self.numbers.items() if name not in names})

    def extended(self, other: "Vocabulary") -> "Vocabulary":
        """Names that only `other` has come last. Integers keep their value where all do."""
        new = {name: n for name, n in other.numbers.items() if name not in self.numbers}
        integers = all(is_integer(name) and int(name) == n for name, n in self.numbers.items())
        if not self.numbers:
            return other
        if integers and all(map(is_integer, new)):
            return Vocabulary.of(self.numbers | {name: int(name) for name in new})
        taken = {n: self.numbers[name] for name, n in other.numbers.items() if name in self.numbers}
        fresh = dict.fromkeys(n for n in new.values() if n not in taken)
        taken |= {n: at for at, n in enumerate(fresh, self.classes)}
        return Vocabulary.of(self.numbers | {name: taken[n] for name, n in new.items()})

    def part(self, labels: Collection[str]) -> "Vocabulary":
        aliases = {label: self.aliases[label] for label in sorted(self.aliases.keys() & labels)}
        return Vocabulary({label: self.numbers[label] for label in labels}, self.classes, aliases)


def told_apart(names: Mapping[int, str]) -> dict[int, str]:
    """Gives classes of one name their numbers, as ImageNet's `crane (134)` and `crane (517)`."""
    uses = collections.Counter(names.values())
    return {n: name if uses[name] == 1 else f"{name} ({n})" for n, name in names.items()}


def looking_alike(names: Iterable[str]) -> list[list[str]]:
    spellings = collections.defaultdict(list)
    for name in sorted(names):
        spellings[unicodedata.normalize("NFKC", name).casefold().rstrip(".。")].append(name)
    return [same for same in spellings.values() if len(same) > 1]
