"""Leaves out the rows that the user chose to lose, and keeps copies in one split."""

import collections
import itertools
from collections.abc import Iterable, Iterator

import msgspec
import numpy as np

from shardwright import storage
from shardwright.errors import DataError, Filtered, UsageError, some
from shardwright.manifest.privacy import public_name
from shardwright.manifest.rows import Row
from shardwright.manifest.split_names import usual_order
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.planning.census import Census
from shardwright.planning.job import Job
from shardwright.planning.plan import Plan
from shardwright.runtime.dtypes import Array
from shardwright.runtime.linking import groups_of
from shardwright.sources import exclusions
from shardwright.web import urls

Copies = list[list[tuple[int, str]]]
"""Groups of rows by their index and id, each with its best first."""
REASONS = ("excluded", "duplicate", "max_per_label")


class Chooser:
    def __init__(self, job: Job) -> None:
        self._job, self._file = job, job.output.exclude if job.output else ""
        self._marks = exclusions.read(self._file) if self._file else {}
        # A list may name a file as the source writes it, or as the dataset stores it.
        self._spellings = {one: name for name in self._marks for one in (public_name(name), name)}
        self._copies = (
            msgspec.json.decode(storage.read(job.copies), type=Copies) if job.copies else []
        )
        self._named = collections.defaultdict[str, list[tuple[int, str]]](list)
        self._unpadded = collections.defaultdict[str, list[tuple[int, str]]](list)
        self._best: dict[int, str] = {}
        self._excluded: set[int] = set()

    def noting(self, rows: Iterable[Row]) -> Iterator[Row]:
        ids = dict(itertools.chain.from_iterable(self._copies))
        for row in rows:
            if ids.get(row.index, row.id) != row.id:
                raise DataError(
                    f"{self._job.source.location} changed while the job ran. Run it again."
                )
            if self._marks and (name := self._listed_as(row)):
                self._named[name].append((row.index, row.split))
            elif (
                self._marks
                and row.id.isdigit()
                and (bare := row.id.lstrip("0") or "0") in self._marks
            ):
                self._unpadded[bare].append((row.index, row.split))  # As a spreadsheet saves it.
            yield row

    def _listed_as(self, row: Row) -> str | None:
        names = (row.id, row.path, urls.without_credentials(row.id))
        return next((self._spellings[name] for name in names if name in self._spellings), None)

    def excluded(self, plan: Plan) -> list[int]:
        if self._job.recipe.source.duplicates != "keep" and not self._job.copies:
            plan.warnings.append(
                "Copies are found only in a real run, so --duplicates is not counted here."
            )
        if self._file and not self._marks:
            plan.warnings.append(f"{self._file} marks no id to leave out.")
        named = self._unpadded | self._named
        if absent := [name for name in self._marks if name not in named]:
            said = (
                f"{len(absent):,} id(s) in {self._file} are not in the source: "
                f"{some(map(repr, absent), 3)}."
            )
            if not named:
                raise UsageError(
                    f"{said} None is. Is it this source's list, made with the same --id?"
                )
            plan.warnings.append(said)
        for name, rows in named.items():
            # Where rows share an id, the lines' splits tell them apart, and each yes spares one.
            marks = self._marks[name]
            meant = sorted([row for row in rows if row[1] in (*marks.dropped, *marks.kept)] or rows)
            for split in marks.kept[: len(meant)]:
                meant.remove(next((row for row in meant if row[1] == split), meant[0]))
            self._excluded.update(index for index, _ in meant)
        return sorted(self._excluded)

    def surplus(
        self, order: Array, census: Census, labels: Vocabulary, known: Array | None
    ) -> Array:
        """Marks the rows in `order` that are spare copies, or past their class's cap."""
        source, spare = self._job.recipe.source, np.zeros(len(order), bool)
        if source.duplicates == "drop":
            ids = dict(itertools.chain.from_iterable(self._copies))
            for best, *others in self._groups(order):
                spare[others] = True
                self._best |= dict.fromkeys(order[others].tolist(), ids[order[best]])
        if source.max_per_label:
            sets = [{labels.numbers.get(name) for name in held} for held in census.label_sets]
            # A base's rows go first, and then a sample that more rows do not reshuffle.
            is_new = np.zeros(len(order), bool) if known is None else known[order] < 0
            turns, uses = (
                np.lexsort((census.order[order], is_new)),
                collections.Counter[int | None](),
            )
            turns = turns[~spare[turns]]
            for at, held in zip(turns.tolist(), census.labels[order[turns]].tolist(), strict=True):
                if any(uses[label] >= source.max_per_label for label in sets[held]):
                    spare[at] = True
                else:
                    uses.update(sets[held])
        return spare

    def why(self, row: Row) -> Filtered:
        if row.index in self._excluded:
            return Filtered("excluded", "It is listed in --exclude.")
        if row.index in self._best:
            return Filtered("duplicate", f"It is a copy of {self._best[row.index]}.")
        return Filtered(
            "max_per_label",
            f"Its class has {self._job.recipe.source.max_per_label:,} rows already.",
        )

    def units(self, rows: Array, census: Census) -> list[list[int]]:
        """The places among `rows` that must share a split: copies, and their groups."""
        copies = self._groups(rows) if self._job.recipe.source.duplicates == "together" else []
        keys = census.group[rows]
        linked = groups_of((int(keys[group[0]]), int(keys[at])) for group in copies for at in group)
        unit = {key: number for number, held in enumerate(linked) for key in held}
        units: list[list[int]] = [[] for _ in linked]
        for at in np.flatnonzero(np.isin(keys, np.array([*unit], np.uint64))).tolist():
            units[unit[int(keys[at])]].append(at)
        return units

    def _groups(self, rows: Array) -> list[list[int]]:
        """Of copies, as places among `rows`."""
        wanted = [index for group in self._copies for index, _ in group]
        at = np.flatnonzero(np.isin(rows, wanted))
        place = dict(zip(rows[at].tolist(), at.tolist(), strict=True))
        groups = ([place[index] for index, _ in group if index in place] for group in self._copies)
        return [group for group in groups if len(group) > 1]


def shared_keys(units: list[list[int]], rows: Array, census: Census) -> Array:
    """Each unit takes one member's key. The least key would favour the first split."""
    keys = census.group[rows]
    for unit in units:
        keys[unit] = keys[unit[census.order[rows[unit]].argmin()]]
    return np.asarray(keys)


def gather(
    units: list[list[int]], assigned: Array, names: list[str], lacks_label: Array, plan: Plan
) -> Array:
    """Moves each unit that is still apart into its first split: what was trained on is spent."""
    assigned, moved, stuck = assigned.copy(), 0, 0
    for unit in map(np.array, units):
        kinds = [unit[lacks_label[unit] == lacking] for lacking in {*lacks_label[unit].tolist()}]
        for alike in kinds:
            first = min({*assigned[alike].tolist()}, key=lambda at: usual_order(names[at]))
            moved += sum(names[at] != names[first] for at in assigned[alike].tolist())
            assigned[alike] = first
        stuck += len({names[at] for at in assigned[unit].tolist()}) > 1
    if moved:
        plan.warnings.append(
            f"{moved:,} image(s) left the split that they had, to join their copies."
        )
    if stuck:
        plan.warnings.append(
            f"{stuck:,} group(s) of copies still span splits, since an unlabelled row cannot join "
            "labelled ones. Leave one side out with --exclude."
        )
    return assigned
