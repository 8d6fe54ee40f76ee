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
from shardwright.features.category import CategoryFeature
from shardwright.features.image import ImageFeature
from shardwright.job.model import Job, Output
from shardwright.job.previous import PreviousVersion
from shardwright.notices import Notice
from shardwright.planning.plan import ShardId
from shardwright.recipe.model import Recipe
from shardwright.runtime import parallel
from shardwright.update.ledger_writer import pixel_settings
from shardwright.update.stored_samples import Locate, ReadableShard
from shardwright.workspace import ledger
from shardwright.workspace.folder import Workspace
from shardwright.workspace.ledger import LedgerEntry
from shardwright.workspace.receipt import Receipt


def load_base(output: Output) -> Metadata | None:
    """Returns None if there is no base, or if it is an output that has yet to be written."""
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


def with_decisions(recipe: Recipe, base: Metadata) -> tuple[Recipe, list[Notice]]:
    """Gives the recipe the base's numbers for each category, and its shares if it has no splits."""
    before, warnings = base.features.having(CategoryFeature), []
    features = recipe.features.changed(
        CategoryFeature,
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
        message = "No splits were given, so new rows were placed by the base's shares."
        warnings.append(Notice("base_shares_used", message))
    return recipe, warnings


def with_previous(job: Job) -> Job:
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
    return dataclasses.replace(job, previous=tuple(found))


def with_first_pass(job: Job, folder: str) -> Job:
    first_pass = _describe(job, folder, metadata.load(folder), is_base=False)
    return dataclasses.replace(
        job, previous=(*job.previous, msgspec.structs.replace(first_pass, is_first_pass=True))
    )


def _describe(job: Job, folder: str, dataset: Metadata, *, is_base: bool) -> PreviousVersion:
    workspace = Workspace(Output(folder))
    state = workspace.state()
    run = state.finished if state and state.fingerprint == dataset.fingerprint() else ""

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
        has_same_pixels = _pictures(dataset.recipe) == _pictures(job.recipe)
        return PreviousVersion(
            folder,
            dataset.fingerprint(),
            dataset.rows.written,
            None,
            is_base,
            has_same_pixels=has_same_pixels,
        )
    has_same_pixels = found == {pixel_settings(job)}
    return PreviousVersion(
        folder,
        dataset.fingerprint(),
        dataset.rows.written,
        run,
        is_base,
        has_same_pixels=has_same_pixels,
    )


def _pictures(recipe: Recipe) -> object:
    return [
        recipe.features[key].replace(source=None)
        for key in recipe.features.in_role("picture")
        if hasattr(recipe.features[key], "source")
    ]


def may_reuse(job: Job, version: PreviousVersion) -> bool:
    """True if what that version made of a row's files may be taken as it is."""
    assert job.output
    is_allowed = version.is_first_pass or (job.reuses_finished_rows and not job.output.fresh)
    return version.has_same_pixels and is_allowed


def locator(job: Job) -> Locate:
    @functools.cache
    def held(version: int, number: int) -> ReadableShard:
        dataset = job.previous[version].open()
        return ReadableShard(dataset.shards[number], dataset.features, dataset.batch)

    return lambda entry: held(*entry.shard)


def shard_id(dataset: StoredDataset, shard: StoredShard) -> ShardId:
    siblings = dataset.select(shard.split)
    return ShardId(shard.split, siblings.index(shard), len(siblings))


def entries_of(job: Job, version: int, number: int) -> Iterator[LedgerEntry]:
    """Yields the entries of one shard. Without a ledger, its records tell what they can."""
    previous = job.previous[version]
    dataset = previous.open()
    shard = dataset.shards[number]
    if previous.run is None:
        found: Iterable[LedgerEntry | None] = _from_records(job, previous, dataset, shard)
    else:
        try:
            found = ledger.loads(
                storage.read(
                    Workspace(Output(previous.folder)).ledger(
                        shard_id(dataset, shard), previous.run
                    )
                )
            )
        except storage.Missing:
            raise DataError(
                f"{previous.folder} was replaced while the job ran. Run it again."
            ) from None
    for entry in filter(None, found):
        entry.shard = version, number
        yield entry


def _from_records(
    job: Job, previous: PreviousVersion, dataset: StoredDataset, shard: StoredShard
) -> Iterator[LedgerEntry]:
    def as_made_now(fields: Fields) -> Fields:
        """An earlier version may hold the metadata that this one leaves out of the same JPEG."""
        for key, image in job.recipe.features.having(ImageFeature).items():
            if key in fields:
                fields |= image.without_metadata(key, fields)
        return fields

    try:
        stored = with_ids(dataset, shard, required=False)
        samples = ((name, as_made_now(fields)) for name, fields in stored)
        for at, sample in enumerate(traces.traces_of(dataset, shard.split, samples)):
            yield LedgerEntry(sample, first=at)
    except (BadRecord, storage.Missing) as error:
        if previous.is_base:  # Otherwise this run is what mends it.
            raise DataError(f"The base is damaged, so its splits are not known: {error}") from error


def has_ids(dataset: StoredDataset) -> bool:
    return any(rank == 0 for rank, _ in dataset.id_keys)


def receipt_of(dataset: StoredDataset, shard: StoredShard) -> Receipt | None:
    workspace = Workspace(Output(dataset.target))
    state = workspace.state() if dataset.metadata else None
    receipt = state and workspace.receipt(shard_id(dataset, shard), state.finished)
    return receipt if receipt and receipt.entry == shard.entry else None


def ledger_of(dataset: StoredDataset, shard: StoredShard) -> ledger.Ledger:
    """Returns the shard's ledger, which is empty where the dataset has lost it."""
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
    """Yields each sample with its row's id, from the record or else from the shard's receipt."""
    receipt = None if has_ids(dataset) else receipt_of(dataset, shard)
    if required and not (receipt or has_ids(dataset)):
        raise UsageError(f"The records hold no id, and {dataset.target} has lost its receipts.")
    listed = itertools.chain(receipt.ids if receipt else (), itertools.repeat(None))
    for name, fields in zip(listed, dataset.samples(shard, verify=verify), strict=False):
        yield name or dataset.id_of(fields) or "", fields
