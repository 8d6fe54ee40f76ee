"""The dataset that `shardwright.open` returns."""

import collections
import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

from shardwright.dataset import selection
from shardwright.dataset.selection import Choice
from shardwright.dataset.stored import StoredDataset
from shardwright.errors import UsageError, some
from shardwright.features.base import Values
from shardwright.features.category import CategoryFeature
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.readers import random_access, table
from shardwright.readers.augmentation import Options, Resizing, Scale
from shardwright.readers.chosen import Chosen
from shardwright.readers.mixing import MixedDataset, share_of
from shardwright.readers.parts import Part, is_remote
from shardwright.readers.plan import Plan
from shardwright.readers.preparing import changes_for

if TYPE_CHECKING:
    from PIL.Image import Image

    from shardwright.readers.torch_reader import TorchDataset


class Dataset:
    """A converted dataset, or anybody's TFRecords. Without a split, a reader covers all."""

    def __init__(self, dataset: StoredDataset, parts: list[Part]) -> None:
        self._dataset, self._parts = dataset, parts

    @classmethod
    def mixed(cls, weighted: Sequence[tuple["Dataset", object]]) -> "Dataset":
        """A mix among them gives its weight to its own parts."""
        parts = [
            dataclasses.replace(
                part,
                weight=share_of(weight) * part.weight / sum(one.weight for one in dataset._parts),
            )
            for dataset, weight in weighted
            for part in dataset._parts
        ]
        return cls(MixedDataset.of_parts(parts), parts)

    def __repr__(self) -> str:
        return f"<shardwright.Dataset {self._dataset.target}: {', '.join(self._dataset.splits)}>"

    @property
    def labels(self) -> list[str] | dict[int, str]:
        """`labels[number]` is a label's name: a list where the numbers run 0, 1, 2, else a dict."""
        return _by_number(self._dataset.vocabulary)

    @property
    def vocabularies(self) -> dict[str, list[str] | dict[int, str]]:
        """The names, as in `labels`, of each key whose labels are numbered apart."""
        own = self._dataset.features.having(CategoryFeature)
        return {key: _by_number(feature.vocabulary) for key, feature in own.items()}

    @property
    def splits(self) -> dict[str, int]:
        """The number of samples in each split."""
        dataset = self._dataset
        return {name: sum(dataset.count(dataset.select(name))) for name in dataset.splits}

    def fold(self, k: int) -> tuple[str, str]:
        """The other folds and fold `k`, counted from 0, each as a `split` for any reader."""
        folds = [name for name in self._dataset.splits if re.fullmatch(r"fold\d+", name)]
        if f"fold{k}" not in folds or len(folds) < 2:
            known = f"Its folds are {some(folds)}." if folds else "Convert it with --folds."
            raise UsageError(
                f"{self._dataset.target} has no fold {k!r}, or has only that one. {known}"
            )
        return "+".join(name for name in folds if name != f"fold{k}"), f"fold{k}"

    def class_weights(self, split: Choice = None) -> dict[int, float]:
        """Returns a weight for each label number that makes all count alike, as Keras takes it."""
        dataset, counts = self._dataset, collections.Counter[int]()
        for _, fields in selection.samples(dataset, split):
            counts.update(dataset.features.label_numbers(fields))
        return random_access.class_weights(counts)

    def to_pandas(self, split: Choice = None) -> Any:
        """Ids, splits, labels and plain columns, in the order of `records` and `source`."""
        with _needs("pandas"):
            import pandas as pd

        frame = pd.DataFrame(table.rows(self._dataset, split))
        # With an unlabelled split, pandas would turn the numbers into floats.
        has_gaps = "label_name" in frame and frame["label"].dtype.kind == "f"
        return frame.astype({"label": "Int64"}) if has_gaps else frame

    def records(
        self, split: Choice = None, *, balance: bool = False, seed: int = 0, epoch: int = 0
    ) -> Iterator[Values]:
        """Yields each sample once as a dict of NumPy values, with every checksum checked.

        Of a mix, or with `balance`, it yields the draw that `seed` and `epoch` decide.
        """
        if balance or isinstance(self._dataset, MixedDataset) or self._is_cached:
            plan = self._plan(split, False, balance, seed)
            return map(self._dataset.features.decode, plan.samples(plan.epoch(epoch)))
        stored = selection.samples(self._dataset, split)
        return map(self._dataset.features.decode, (fields for _, fields in stored))

    def source(
        self,
        split: Choice = None,
        *,
        resize: Resizing = None,
        random_crop: bool = False,
        flip: bool = False,
        scale: Scale = None,
        pairs: bool | str = False,
        multi_hot: bool = False,
        channels_first: bool = False,
        seed: int | None = None,
        balance: bool = False,
    ) -> random_access.SampleSource:
        """The samples of `records` by number or id: a map-style dataset, and a source for Grain."""
        options = Options(resize, random_crop, flip, scale, pairs, multi_hot, channels_first)
        plan = self._plan(split, False, balance, seed, streaming=False)
        changes = changes_for(self._dataset, plan.chosen.slices, options, one_form=bool(pairs))
        return random_access.SampleSource(plan, split, changes, seed)

    def tf(
        self,
        split: Choice = None,
        *,
        cache: bool = False,
        shuffle: bool | int = False,
        seed: int | None = None,
        repeat: bool | int = False,
        random_crop: bool = False,
        resize: Resizing = None,
        flip: bool = False,
        scale: Scale = None,
        pairs: bool | str = False,
        multi_hot: bool = False,
        batch: int | None = None,
        drop_remainder: bool = False,
        balance: bool = False,
    ) -> Any:
        """A `tf.data.Dataset`. See docs/reading.md for the options."""
        with _needs("tensorflow"):
            from shardwright.readers import tf_reader

        order = tf_reader.Order(cache, shuffle, seed, repeat, batch, drop_remainder)
        options = Options(resize, random_crop, flip, scale, pairs, multi_hot)
        plan = None
        if balance or isinstance(self._dataset, MixedDataset):
            plan = self._plan(split, bool(shuffle), balance, seed)
        elif self._is_cached:
            plan = self._plan(
                split, bool(shuffle), False, tf_reader.any_seed() if seed is None else seed
            )
        return tf_reader.read(self._dataset, split, order, options, plan)

    def torch(
        self,
        split: Choice = None,
        *,
        shuffle: bool | int = False,
        seed: int = 0,
        equal_length: Literal["drop", "pad"] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        transform: Callable[[Any], Any] | None = None,
        resize: Resizing = None,
        random_crop: bool = False,
        flip: bool = False,
        scale: Scale = None,
        pairs: bool | str = False,
        multi_hot: bool = False,
        channels_first: bool = False,
        batch: int | None = None,
        drop_remainder: bool = False,
        balance: bool = False,
    ) -> "TorchDataset":
        """An `IterableDataset` that gives each sample once an epoch over all workers and ranks.

        With `batch` it gives whole batches of one shape, and each rank equally many.
        """
        with _needs("torch"):
            from shardwright.readers import ranks
            from shardwright.readers.torch_reader import Batching, TorchDataset

        options = Options(resize, random_crop, flip, scale, pairs, multi_hot, channels_first)
        share, settings = (
            ranks.given(rank, world_size),
            Batching(batch, drop_remainder, equal_length),
        )
        plan = self._plan(split, bool(shuffle), balance, seed)
        changes = changes_for(
            self._dataset, plan.chosen.slices, options, one_form=bool(pairs or batch)
        )
        return TorchDataset(plan, changes, settings, share, transform)

    def preview(
        self,
        split: Choice = None,
        grid: str = "6x4",
        *,
        label: str | Sequence[str] = (),
        ids: str | Sequence[str] = (),
    ) -> "Image":
        """A captioned grid of samples. A notebook shows it inline."""
        from shardwright.views import preview

        wanted = preview.Wanted(*([one] if isinstance(one, str) else one for one in (label, ids)))
        return preview.grid(self._dataset, split, grid, wanted)

    def _plan(
        self,
        split: Choice,
        shuffle: bool,
        balance: bool,
        seed: int | None,
        *,
        streaming: bool = True,
    ) -> Plan:
        chosen = Chosen(self._dataset, self._parts, split, streaming=streaming)
        return Plan(chosen, shuffle=shuffle, balance=balance, seed=seed)

    @property
    def _is_cached(self) -> bool:
        return bool(self._parts[0].cache) and any(map(is_remote, self._dataset.shards))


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
