"""What a plan learns from the version that it follows, and what it keeps of a base."""

import array
import functools
from collections.abc import Iterable, Iterator

import numpy as np

from shardwright.dataset.stored import StoredDataset
from shardwright.dataset.traces import renamed_classes
from shardwright.errors import DataError, UsageError, some
from shardwright.features.protocols import Labelled
from shardwright.manifest.rows import Row
from shardwright.manifest.vocabulary import Vocabulary, is_integer
from shardwright.planning import labels, splits
from shardwright.planning.census import Census
from shardwright.planning.earlier import Earlier, KnownRow
from shardwright.planning.job import Job
from shardwright.planning.plan import Plan
from shardwright.runtime.dtypes import Array

LabelPairs = set[tuple[tuple[str, ...], tuple[str, ...]]]
"""The old and the new labels of known rows."""


@functools.lru_cache(4)
def opened(earlier: Earlier) -> StoredDataset:
    dataset = StoredDataset.of(earlier.folder)
    if not dataset.metadata or dataset.metadata.seal() != earlier.seal:
        raise DataError(f"{earlier.folder} was replaced while the job ran. Run it again.")
    return dataset


class Keeper:
    """It notes a few numbers of each row, as the census does. Rows may come in any order."""

    def __init__(self, job: Job) -> None:
        self._job, self._old = job, opened(job.earlier[0])
        self._numbers, self._crossed = array.array("q"), 0
        self.label_pairs: LabelPairs = set()

    def noting(self, rows: Iterable[Row]) -> Iterator[Row]:
        number = {name: at for at, name in enumerate(self._old.splits)}
        for row in rows:
            assert isinstance(row, KnownRow)
            # A new copy of a known picture joins it, unless the source says where it belongs.
            split = row.twin_split if self._job.recipe.splits.shares else ""
            if row.was:
                split = row.was.split
                self._crossed += row.twin_split not in ("", split)
                if not row.problem:
                    self.label_pairs.add((row.was.labels, row.labels))
            self._numbers.extend((row.index, number.get(split, -1)))
            yield row

    def in_source_order(self, census: Census) -> Census:
        index, split = np.frombuffer(self._numbers, np.int64).reshape(-1, 2).T
        self.known = split[order := np.argsort(index)]
        return census.take(order)

    def number_labels(
        self, whole: Vocabulary, written: Vocabulary, plan: Plan
    ) -> tuple[Vocabulary, Vocabulary]:
        """Takes and gives what `labels.number_labels` gives, and notes renamed classes."""
        job, rename, before = self._job, self._job.recipe.labels.rename, self._old.vocabulary
        meant = {label: written.aliases.get(label, label) for label in written.numbers}
        labels.require_renamed(job, meant, before.numbers)
        pairs = ((old, tuple(meant.get(n, n) for n in new)) for old, new in self.label_pairs)
        found = renamed_classes(pairs, before.numbers, whole.numbers)
        plan.earlier_vocabulary = before.numbers
        plan.renamed = {old: new for old, new in (found | rename).items() if old in before.numbers}
        if not job.base:
            return whole, written
        kept = before.renamed(plan.renamed)
        shifted = [name for name, n in whole.numbers.items() if kept.numbers.get(name, n) != n]
        by_number = any(is_integer(label) and label not in rename for label in written.aliases)
        features = job.recipe.features
        if by_number or not (features.having(Labelled) or labels.draws_classes(job.recipe)):
            if shifted:
                raise UsageError(
                    f"The source holds numbers, and names {some(map(repr, shifted), 3)} by other "
                    f"numbers than {job.base.folder} does. Mend its list of names, or "
                    "leave out --base."
                )
            return whole, written
        if shifted and job.vocabulary:
            plan.warnings.append(
                f"The source or --labels numbers {some(map(repr, shifted), 3)} otherwise. "
                "The base's numbers were kept."
            )
        whole = kept.extended(whole)
        labels.require_room(job, whole)
        numbers = {label: whole.numbers[name] for label, name in meant.items()}
        return whole, Vocabulary(numbers, whole.classes, written.aliases)

    def assign_splits(
        self,
        rows: Array,
        assigned: Array,
        names: list[str],
        keys: Array,
        census: Census,
        strata: Array | None,
        plan: Plan,
    ) -> tuple[Array, list[str]]:
        """Takes what a conversion without a base would do."""
        old, shares = self._old.metadata, list(self._job.recipe.splits.shares.values())
        assert old
        names = [*names, *(name for name in old.splits if name not in names)]
        known = np.array([*map(names.index, old.splits), -1])[self.known[rows]]
        if shares:
            strata = np.zeros(len(rows), np.int64) if strata is None else strata
            kept = splits.around(known, keys, strata, shares)
        else:
            labelled = [name in old.splits and old.splits[name].labelled for name in names]
            if any(labelled) and self._job.recipe.features.in_role("label"):
                # A row that gained or lost its label cannot stay among rows of the other kind.
                known[np.array(labelled)[known] == census.lacks_label[rows]] = -1
            kept = np.where(known < 0, assigned, known)
        text = np.array(names, object)
        stayed = int((text[kept] != text[assigned]).sum())
        if stayed and not shares:
            plan.warnings.append(
                f"The source puts {stayed:,} known image(s) into other splits, and they stayed "
                "where they were. To follow the source and keep the numbers, give --labels in "
                "place of --base."
            )
        if self._crossed:
            plan.warnings.append(
                f"{self._crossed:,} id(s) now have a picture that the base holds in another split. "
                "They kept their ids' splits. If ids only count the rows, give --id a "
                "lasting column."
            )
        return kept, names
