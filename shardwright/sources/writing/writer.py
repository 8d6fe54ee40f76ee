"""The base of every layout's writer."""

import abc
from collections.abc import Collection, Iterator
from typing import ClassVar, NamedTuple

from shardwright.dataset import metadata
from shardwright.errors import some
from shardwright.manifest.rows import BoxAttribute
from shardwright.manifest.split_names import is_usual_split
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.notices import Notice
from shardwright.sources.writing.contents import Contents, Part
from shardwright.sources.writing.folder import Folder
from shardwright.sources.writing.samples import Instance, Sample

LABELS = "labels.json"


class Loss(NamedTuple):
    """Something of one sample that the layout cannot hold."""

    code: str
    what: str
    """It follows their number in the warning, as in "10 crowd region(s) are left out"."""
    detail: str


class Writer(abc.ABC):
    """It is shown each sample in `examine` if it asks for that, and then again in `add`."""

    holds: ClassVar[Collection[Part]]
    needs: ClassVar[Collection[Part]] = ()
    """A dataset that has none of these parts is refused."""
    examines: ClassVar[bool] = False
    """True if it must see all samples before it writes any. The shards are then read twice."""

    def __init__(self, contents: Contents, folder: Folder, splits: list[str]) -> None:
        self.contents, self.folder = contents, folder
        self.splits = {name: folder.subfolder(name) for name in splits}
        """The safe name of each split."""
        self._numbers: dict[str, int | None] = {}

    def left_out(self) -> list[Part]:
        return [part for part in self.contents.parts if part not in self.holds]

    def examine(self, sample: Sample) -> Iterator[Loss]:
        self._numbers |= {one.label: one.number for one in sample.objects}
        return iter(())

    def warnings(self) -> Iterator[Notice]:
        """Says what else the user should know. It is called once all samples were examined."""
        return iter(())

    @abc.abstractmethod
    def add(self, sample: Sample) -> dict[str, bytes]:
        """Returns the sample's own files by their names, and notes it for the lists."""

    @abc.abstractmethod
    def finish(self) -> None:
        """Writes the files that describe all samples."""

    def classes(self) -> dict[str, int]:
        """Returns the number of each class, in order. Anybody's records name theirs themselves."""
        seen = {name: number for name, number in self._numbers.items() if number is not None}
        taken = set(seen.values())
        if len(taken) < len(self._numbers):
            return Vocabulary.from_names(self._numbers, 1).numbers
        known = self.contents.dataset.vocabulary.names.items()
        return Vocabulary.of({name: n for n, name in known if n not in taken} | seen).numbers

    def write_labels(self) -> None:
        """Writes the classes' numbers as `convert --labels` takes them."""
        if numbers := self.contents.dataset.vocabulary.numbers or self.classes():
            self.folder.write(LABELS, [metadata.to_json(numbers)])

    def unusual_splits(self, readers: str) -> Iterator[Notice]:
        if names := [name for name in self.splits if not is_usual_split(name)]:
            yield Notice(
                "splits_unusual",
                f"{readers} only train, val and test, and this dataset has {some(names)}. They "
                "are written under their own names.",
            )


def lost_attributes(sample: Sample, held: Collection[BoxAttribute]) -> Iterator[Loss]:
    """Yields a loss for each attribute that is not `held`, and says more than its default does."""
    for at, one in enumerate(sample.objects, 1):
        for name, value in one.attributes.items():
            if name not in held and value not in (0, "", "Unspecified") and name != "area":
                what = f"object(s) have the attribute {name}, which is left out"
                yield Loss("attribute_left_out", what, f"{about(at, one)}: {name} is {value}")


def about(number: int, one: Instance) -> str:
    return f"object {number} ({one.label})"
