"""Finds the earlier versions that a conversion follows, and reads what they know of their rows."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator

import msgspec

from shardwright import storage
from shardwright.containers.fields import Fields
from shardwright.dataset import digests, metadata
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
from shardwright.workspace.finished import shard_id, with_ids
from shardwright.workspace.folder import Workspace
from shardwright.workspace.ledger import LedgerEntry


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


def inherit_categories_and_shares(recipe: Recipe, base: Metadata) -> tuple[Recipe, list[Notice]]:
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


def warnings(job: Job) -> list[Notice]:
    if not (job.recipe.features.splitter and job.previous and job.previous[0].run is None):
        return []
    message = (
        f"{job.previous[0].folder} has no ledger, so its images are known only by id. A "
        "renamed one counts as new, and all others as changed."
    )
    return [Notice("no_ledger", message)]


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
        for at, sample in enumerate(digests.digests_of(dataset, shard.split, samples)):
            yield LedgerEntry(sample, first=at)
    except (BadRecord, storage.Missing) as error:
        if previous.is_base:  # Otherwise this run is what mends it.
            raise DataError(f"The base is damaged, so its splits are not known: {error}") from error
