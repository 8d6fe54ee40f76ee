"""Joins pairs into groups."""

import collections
from collections.abc import Iterable, Sequence


class Linked:
    """Numbers that a chain of pairs links are in one group."""

    def __init__(self) -> None:
        self._parent: dict[int, int] = {}

    def add(self, pairs: Iterable[Sequence[int]]) -> None:
        for one, other in pairs:
            self._parent.setdefault(other, other)
            self._parent[self._root(one)] = self._root(other)

    def are_linked(self, one: int, other: int) -> bool:
        return self._root(one) == self._root(other)

    def groups(self) -> list[list[int]]:
        """All sorted."""
        groups = collections.defaultdict(list)
        for number in sorted(self._parent):
            groups[self._root(number)].append(number)
        return list(groups.values())

    def _root(self, number: int) -> int:
        parent = self._parent
        while (above := parent.get(number, number)) != number:
            parent[number] = number = parent[above]
        return number


def groups_of(pairs: Iterable[Sequence[int]]) -> list[list[int]]:
    linked = Linked()
    linked.add(pairs)
    return linked.groups()
