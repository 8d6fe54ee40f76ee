"""Finds the earlier versions that a conversion follows, and reads what they know of their rows."""

import dataclasses
import functools
import itertools
import uuid
from collections.abc import Iterable, Iterator

import msgspec

from shardwright import storage
from shardwright.containers.fields import Fields
from shardwright.dataset import digests, metadata
from shardwright.dataset.metadata import Metadata
from shardwright.dataset.stored import StoredDataset, StoredShard
from shardwright.errors import BadRecord, DataError, SourceChanged, UsageError
from shardwright.features.category import CategoryFeature
from shardwright.features.image import ImageFeature
from shardwright.job.model import Job, Output
from shardwright.job.previous import PreviousVersion, open_uncommitted
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.notices import Notice
from shardwright.planning.plan import ShardId
from shardwright.recipe.model import Recipe
from shardwright.runtime import parallel
from shardwright.sources import objects
from shardwright.update.ledger_writer import pixel_settings
from shardwright.update.stored_samples import Locate, ReadableShard
from shardwright.workspace import ledger
from shardwright.workspace.finished import shard_id, with_ids
from shardwright.workspace.folder import UNCOMMITTED, Workspace
from shardwright.workspace.ledger import LedgerEntry
from shardwright.workspace.settings import Settings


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
            raise UsageError(
                f"--base {output.base} is not a dataset: it has no {metadata.FILE_NAME}."
            )
    return metadata.load(output.base)


def inherit_categories(recipe: Recipe, previous: Metadata) -> Recipe:
    """Gives the labels of each category the numbers that they had."""
    before = previous.features.having(CategoryFeature)

    def inherited(key: str, feature: CategoryFeature) -> CategoryFeature:
        known = before[key].vocabulary if key in before else Vocabulary()
        return feature.replace(labels=known.extended(feature.vocabulary).numbers)

    return recipe.replace(features=recipe.features.changed(CategoryFeature, inherited))


def inherit_shares(recipe: Recipe, base: Metadata) -> tuple[Recipe, list[Notice]]:
    """Gives the recipe the base's shares, if neither it nor the source has splits."""
    if not base.recipe.splits.shares or recipe.splits.shares or recipe.splits.column:
        return recipe, []
    message = "No splits were given, so new rows were placed by the base's shares."
    return recipe.replace(splits=base.recipe.splits), [Notice("base_shares_used", message)]


def load_own(output: Output) -> Metadata | None:
    try:
        return metadata.load(output.folder)
    except DataError:  # There is none, or the claim will say what is wrong with it.
        return None


def with_previous(job: Job) -> Job:
    output, found = job.output, []
    if output is None:
        return job
    if base := load_base(output):
        described = _describe(job, output.base, base)
        found.append(msgspec.structs.replace(described, is_base=True, is_appended_to=output.append))
    if not output.is_own_base and (dataset := load_own(output)):
        own = _describe(job, output.folder, dataset)
        if not found:
            found.append(_as_followed(job, own, dataset))
        elif own.run:
            found.append(own)
    return dataclasses.replace(job, previous=tuple(found))


def _as_followed(job: Job, version: PreviousVersion, dataset: Metadata) -> PreviousVersion:
    """Notes what the user has asked to change about the dataset that is there."""
    assert job.output
    state, now = Workspace(job.output).state(), Settings.of(job)
    has_other_source = bool(state and state.has_other_source(now, job.output.folder))
    has_other_rows = objects.are_wanted(job.recipe) != objects.are_wanted(dataset.recipe)
    why = _why_afresh(job, dataset)
    return msgspec.structs.replace(
        version,
        is_replaced=job.output.overwrite and (has_other_source or has_other_rows),
        is_fresh=job.output.fresh,
        why_afresh=why and f"{why}, the splits were made from scratch.",
    )


def _why_afresh(job: Job, dataset: Metadata) -> str:
    assert job.output
    before, now = dataset.recipe.splits, job.recipe.splits
    if job.output.fresh:
        return "With --fresh"
    # A merged or converted dataset does not say by which shares its parts were split.
    is_of_records = not any(feature.templates() for _, feature in dataset.features.cacheable)
    if is_of_records and not (before.shares or job.transcodes) and now.shares:
        return "" if {*now.shares} == {*dataset.splits} else "With other shares or folds"
    if (before.shares, before.rename) != (now.shares, now.rename):
        return "With other shares or folds"
    if now.shares and dataset.recipe.seed != job.recipe.seed:
        return "With another seed"
    if bool(before.column) != bool(now.column):
        return f"Since the source {'now names' if now.column else 'no longer names'} its own"
    return ""


def warnings(job: Job) -> list[Notice]:
    if not (job.recipe.features.splitter and job.followed and job.followed.run is None):
        return []
    message = (
        f"{job.followed.folder} has no ledger, so its images are known only by id. A "
        "renamed one counts as new, and all others as changed."
    )
    return [Notice("no_ledger", message)]


def with_first_pass(job: Job, folder: str) -> Job:
    first_pass = msgspec.structs.replace(
        _describe(job, folder, metadata.load(folder)), is_first_pass=True
    )
    return dataclasses.replace(job, previous=(*job.previous, first_pass))


def with_uncommitted_run(job: Job) -> Job:
    """Returns the second pass of a job whose run has stopped short of its commit."""
    workspace = Workspace.of(job)
    state = workspace.state()
    run = state.run if state else job.run_id  # On Dataflow, the run may be one that it joined.
    path = workspace.own(UNCOMMITTED, run)
    dataset = open_uncommitted(workspace.folder, path).metadata
    assert dataset
    first_pass = PreviousVersion(
        workspace.folder, dataset.fingerprint(), dataset.rows.written, run,
        has_same_pixels=True, is_first_pass=True, uncommitted=path,
    )  # fmt: skip
    return dataclasses.replace(
        job,
        previous=(*job.previous, first_pass),
        output=dataclasses.replace(workspace.output, follows=run),
        run_id=uuid.uuid4().hex,
    )


def _describe(job: Job, folder: str, dataset: Metadata) -> PreviousVersion:
    workspace = Workspace(Output(folder))
    state = workspace.state()
    run = state.finished if state and state.fingerprint == dataset.fingerprint() else ""

    def settings(item: tuple[ShardId, metadata.ShardEntry]) -> str | None:
        receipt = workspace.receipt(item[0], run)
        if not (receipt and receipt.ledger and receipt.entry == item[1]):
            return None
        is_whole = storage.checksum(workspace.ledger(item[0], run)) == receipt.ledger
        return receipt.pixels if is_whole else None

    shards = (
        (ShardId(name, at, len(split.shards)), entry)
        for name, split in dataset.splits.items()
        for at, entry in enumerate(split.shards)
    )
    found = set(parallel.fetch(settings, shards)) if run else {None}
    if None in found:
        has_same_pixels = _pictures(dataset.recipe) == _pictures(job.recipe)
    else:
        has_same_pixels = found == {pixel_settings(job)}
    return PreviousVersion(
        folder,
        dataset.fingerprint(),
        dataset.rows.written,
        run=None if None in found else run,
        history=workspace.history(state) if run else "",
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
    if previous.is_appended_to:
        try:
            dataset.require(shard, by_size=False)
        except BadRecord as error:
            raise DataError(f"Nothing can be appended to a damaged dataset. {error}") from error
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
            raise SourceChanged(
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
        samples: Iterator[tuple[str, Fields]] = (
            (name, as_made_now(fields)) for name, fields in stored
        )
        samples, again = itertools.tee(samples)
        made = zip(digests.digests_of(dataset, shard.split, samples), again, strict=True)
        for at, (sample, (_, fields)) in enumerate(made):
            yield LedgerEntry(
                sample, first=at, samples=1, is_blank=dataset.features.is_blank(fields)
            )
    except (BadRecord, storage.Missing) as error:
        if previous.is_base:  # Otherwise this run is what mends it.
            raise DataError(f"The base is damaged, so its splits are not known: {error}") from error
