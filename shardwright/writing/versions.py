"""Finds the earlier versions that a conversion follows, and reads what they know of their rows."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator

import msgspec

from shardwright import storage
from shardwright.containers.fields import Fields
from shardwright.dataset import metadata, traces
from shardwright.dataset.metadata import Metadata
from shardwright.dataset.stored import StoredDataset, StoredShard
from shardwright.errors import BadRecord, DataError, UsageError
from shardwright.features.image import ImageFeature
from shardwright.features.protocols import HasVocabulary
from shardwright.planning.earlier import Earlier, Entry
from shardwright.planning.job import Job, Output
from shardwright.planning.keeping import opened
from shardwright.planning.plan import ShardId
from shardwright.recipe.model import Recipe
from shardwright.runtime import parallel
from shardwright.writing import ledger
from shardwright.writing.old_samples import Held, Locate
from shardwright.writing.workspace import Receipt, Workspace


def load_base(output: Output) -> Metadata | None:
    """None if there is no base, or if it is an output that has yet to be written."""
    if not output.base:
        return None
    storage.require_known(output.base)
    if not storage.exists(f"{output.base}/{metadata.FILE_NAME}"):
        state = Workspace(Output(output.base)).state()
        if output.is_own_base and not (state and state.finished):
            return None
        if not state:
            raise UsageError(f"--base {output.base} is no dataset: it has no {metadata.FILE_NAME}.")
    return metadata.load(output.base)


def with_decisions(recipe: Recipe, base: Metadata) -> tuple[Recipe, list[str]]:
    """The base's numbers for each category, and its shares where nothing else gives splits."""
    before, said = base.features.having(HasVocabulary), []
    features = recipe.features.changed(
        HasVocabulary,
        lambda key, f: (
            recipe.features[key].replace(
                labels=before[key].vocabulary.extended(f.vocabulary).numbers
            )
            if key in before
            else recipe.features[key]
        ),
    )
    recipe = recipe.replace(features=features)
    if base.recipe.splits.shares and not (recipe.splits.shares or recipe.splits.column):
        recipe = recipe.replace(splits=base.recipe.splits)
        said.append("No splits were given, so new rows were placed by the base's shares.")
    return recipe, said


def with_earlier(job: Job) -> Job:
    output, found = job.output, []
    if output is None or output.own_steps:
        return job
    if base := load_base(output):
        found.append(_describe(job, output.base, base, is_base=True))
    if not output.is_own_base:
        try:
            own = _describe(job, output.folder, metadata.load(output.folder), is_base=False)
        except DataError:  # There is none, or the claim will say what is wrong with it.
            own = None
        if own and (not found or (own.run and found[0].run)):
            found.append(own)
    return dataclasses.replace(job, earlier=tuple(found))


def with_draft(job: Job, folder: str) -> Job:
    draft = _describe(job, folder, metadata.load(folder), is_base=False)
    return dataclasses.replace(
        job, earlier=(*job.earlier, msgspec.structs.replace(draft, is_draft=True))
    )


def _describe(job: Job, folder: str, dataset: Metadata, *, is_base: bool) -> Earlier:
    workspace = Workspace(Output(folder))
    state = workspace.state()
    run = state.finished if state and state.seal == dataset.seal() else ""

    def settings(item: tuple[ShardId, metadata.ShardEntry]) -> str | None:
        receipt = workspace.receipt(item[0], run)
        if not (receipt and receipt.ledger and receipt.entry == item[1]):
            return None
        return (
            receipt.pixels
            if storage.checksum(workspace.ledger(item[0], run)) == receipt.ledger
            else None
        )

    shards = (
        (ShardId(name, at, len(split.shards)), entry)
        for name, split in dataset.splits.items()
        for at, entry in enumerate(split.shards)
    )
    found = set(parallel.fetch(settings, shards)) if run else {None}
    if None in found:
        alike = _pictures(dataset.recipe) == _pictures(job.recipe)
        return Earlier(folder, dataset.seal(), dataset.rows.written, None, is_base, alike=alike)
    alike = found == {ledger.pixel_settings(job)}
    return Earlier(folder, dataset.seal(), dataset.rows.written, run, is_base, alike=alike)


def _pictures(recipe: Recipe) -> object:
    return [
        recipe.features[key].replace(source=None)
        for key in recipe.features.in_role("picture")
        if hasattr(recipe.features[key], "source")
    ]


def locator(job: Job) -> Locate:
    @functools.cache
    def held(version: int, number: int) -> Held:
        dataset = opened(job.earlier[version])
        return Held(dataset.shards[number], dataset.features, dataset.batch)

    return lambda entry: held(*entry.shard)


def shard_id(dataset: StoredDataset, shard: StoredShard) -> ShardId:
    siblings = dataset.select(shard.split)
    return ShardId(shard.split, siblings.index(shard), len(siblings))


def entries_of(job: Job, version: int, number: int) -> Iterator[Entry]:
    """Of one shard of one earlier version. Without a ledger, its records tell what they can."""
    earlier = job.earlier[version]
    dataset = opened(earlier)
    shard = dataset.shards[number]
    if earlier.run is None:
        found: Iterable[Entry | None] = _from_records(job, earlier, dataset, shard)
    else:
        try:
            found = ledger.loads(
                storage.read(
                    Workspace(Output(earlier.folder)).ledger(shard_id(dataset, shard), earlier.run)
                )
            )
        except storage.Missing:
            raise DataError(
                f"{earlier.folder} was replaced while the job ran. Run it again."
            ) from None
    for entry in filter(None, found):
        entry.shard = version, number
        yield entry


def _from_records(
    job: Job, earlier: Earlier, dataset: StoredDataset, shard: StoredShard
) -> Iterator[Entry]:
    def as_made_now(fields: Fields) -> Fields:
        """An earlier version may hold the metadata that this one leaves out of the same JPEG."""
        for key, image in job.recipe.features.having(ImageFeature).items():
            if key in fields:
                fields |= image.without_metadata(key, fields)
        return fields

    try:
        stored = with_ids(dataset, shard, required=False)
        samples = ((name, as_made_now(fields)) for name, fields in stored)
        for at, trace in enumerate(traces.traces_of(dataset, shard.split, samples)):
            yield Entry(trace, first=at)
    except (BadRecord, storage.Missing) as error:
        if earlier.is_base:  # Otherwise this run is what mends it.
            raise DataError(f"The base is damaged, so its splits are not known: {error}") from error


def has_ids(dataset: StoredDataset) -> bool:
    return any(rank == 0 for rank, _ in dataset.id_keys)


def receipt_of(dataset: StoredDataset, shard: StoredShard) -> Receipt | None:
    workspace = Workspace(Output(dataset.target))
    state = workspace.state() if dataset.metadata else None
    receipt = state and workspace.receipt(shard_id(dataset, shard), state.finished)
    return receipt if receipt and receipt.entry == shard.entry else None


def ledger_of(dataset: StoredDataset, shard: StoredShard) -> ledger.Ledger:
    """Empty where there is none."""
    workspace, receipt = Workspace(Output(dataset.target)), receipt_of(dataset, shard)
    state = receipt and workspace.state()
    data = receipt and state and workspace.read_ledger(receipt, state.finished)
    return ledger.loads(data) if data else []


def ids_in(dataset: StoredDataset, shard: StoredShard) -> list[str]:
    """Returns the ids of a shard's samples, as far as its receipt or its records still tell."""
    if receipt := receipt_of(dataset, shard):
        return receipt.ids
    names = list[str]()
    with contextlib.suppress(BadRecord, storage.Missing):
        names.extend(name for name, _ in with_ids(dataset, shard, required=False))
    return names


def with_ids(
    dataset: StoredDataset, shard: StoredShard, *, required: bool = True, verify: bool = False
) -> Iterator[tuple[str, Fields]]:
    """Where the records hold no id of their rows, the shard's receipt lists them."""
    receipt = None if has_ids(dataset) else receipt_of(dataset, shard)
    if required and not (receipt or has_ids(dataset)):
        raise UsageError(f"The records hold no id, and {dataset.target} has lost its receipts.")
    listed = itertools.chain(receipt.ids if receipt else (), itertools.repeat(None))
    for name, fields in zip(listed, dataset.samples(shard, verify=verify), strict=False):
        yield name or dataset.id_of(fields) or "", fields
