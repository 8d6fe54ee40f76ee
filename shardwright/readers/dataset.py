"""What `shardwright.open` returns."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

from shardwright.dataset.stored import StoredDataset
from shardwright.errors import UsageError
from shardwright.features.base import Values
from shardwright.features.protocols import HasVocabulary
from shardwright.manifest.vocabulary import Vocabulary

if TYPE_CHECKING:
    from PIL.Image import Image

    from shardwright.readers.torch_reader import TorchDataset


class Dataset:
    """A converted dataset, or anybody's TFRecords. Without a split, a reader covers all."""

    def __init__(self, dataset: StoredDataset) -> None:
        self._dataset = dataset

    def __repr__(self) -> str:
        return f"<shardwright.Dataset {self._dataset.target}: {', '.join(self._dataset.splits)}>"

    @property
    def labels(self) -> list[str] | dict[int, str]:
        """`labels[number]` is a label's name: a list where the numbers run 0, 1, 2, else a dict."""
        return _by_number(self._dataset.vocabulary)

    @property
    def vocabularies(self) -> dict[str, list[str] | dict[int, str]]:
        """By key, the same for each label that is numbered apart."""
        own = self._dataset.features.having(HasVocabulary)
        return {key: _by_number(feature.vocabulary) for key, feature in own.items()}

    @property
    def splits(self) -> dict[str, int]:
        """The number of samples in each split."""
        dataset = self._dataset
        return {name: sum(dataset.count(dataset.select(name))) for name in dataset.splits}

    def records(self, split: str | None = None) -> Iterator[Values]:
        """One pass over the samples as dicts of NumPy values, with every checksum checked."""
        dataset = self._dataset
        stored = itertools.chain.from_iterable(map(dataset.samples, dataset.select(split)))
        return map(dataset.features.decode, stored)

    def tf(
        self,
        split: str | None = None,
        *,
        cache: bool = False,
        shuffle: bool | int = False,
        seed: int | None = None,
        repeat: bool | int = False,
        random_crop: bool = False,
        resize: int | tuple[int, int] | None = None,
        scale: Literal["0-1", "imagenet"] | tuple[Sequence[float], Sequence[float]] | None = None,
        pairs: bool = False,
        batch: int | None = None,
        drop_remainder: bool = False,
    ) -> Any:
        """A `tf.data.Dataset` of graph ops. See docs/reading.md for the options."""
        with _needs("tensorflow"):
            from shardwright.readers import tf_images, tf_reader

        order = tf_reader.Order(cache, shuffle, seed, repeat, batch, drop_remainder)
        changes = tf_images.Changes(random_crop, resize, scale, pairs)
        return tf_reader.read(self._dataset, split, order, changes)

    def torch(
        self,
        split: str | None = None,
        *,
        shuffle: bool | int = False,
        seed: int = 0,
        equal_length: Literal["drop", "pad"] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        transform: Callable[[Values], Any] | None = None,
    ) -> "TorchDataset":
        """An `IterableDataset` that gives each sample once an epoch over all workers and ranks."""
        with _needs("torch"):
            from shardwright.readers.torch_reader import TorchDataset

        return TorchDataset(
            self._dataset, split, shuffle, seed, equal_length, rank, world_size, transform
        )

    def preview(self, split: str | None = None, grid: str = "6x4") -> "Image":
        """A captioned grid of samples. A notebook shows it inline."""
        from shardwright.views import preview

        return preview.grid(self._dataset, split, grid)


def _by_number(vocabulary: Vocabulary) -> list[str] | dict[int, str]:
    names = vocabulary.names
    return list(names.values()) if list(names) == list(range(len(names))) else dict(names)


@contextlib.contextmanager
def _needs(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name != extra:
            raise
        raise UsageError(f"This reader needs {extra}. Install it: pip install {extra}") from error
