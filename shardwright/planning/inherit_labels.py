"""Keeps the label numbers of the previous version, and finds the classes that were renamed."""

from shardwright.dataset.digests import renamed_classes
from shardwright.dataset.metadata import Metadata
from shardwright.errors import UsageError, some
from shardwright.features.protocols import Labelled
from shardwright.job.model import Job
from shardwright.manifest.rows import CARRIED
from shardwright.manifest.vocabulary import Vocabulary, is_integer
from shardwright.notices import Notice
from shardwright.planning import labels
from shardwright.planning.keys import RowKeys
from shardwright.planning.plan import Plan
from shardwright.sources.records import merging


def number_labels(
    job: Job, keys: RowKeys, seen: set[str], plan: Plan
) -> tuple[Vocabulary, Vocabulary]:
    """Returns what `labels.number_labels` does, with the numbers that were given out before."""
    written = {name for name in seen if not name.startswith(CARRIED)}
    dataset_labels, source_labels = labels.number_labels(job, written)
    if job.followed:
        dataset_labels, source_labels = _inherit(
            job, job.followed.metadata, keys, dataset_labels, source_labels, plan
        )
    if job.appends or not job.base:
        dataset_labels = _retire_merged(job, dataset_labels, plan)
    rename = job.recipe.labels.rename
    carried = {name: rename.get(old := name.removeprefix(CARRIED), old) for name in seen - written}
    numbers = source_labels.numbers | {n: dataset_labels.numbers[to] for n, to in carried.items()}
    aliases = source_labels.aliases | carried
    return dataset_labels, Vocabulary(numbers, dataset_labels.classes, aliases)


def _inherit(
    job: Job,
    previous: Metadata,
    keys: RowKeys,
    dataset_labels: Vocabulary,
    source_labels: Vocabulary,
    plan: Plan,
) -> tuple[Vocabulary, Vocabulary]:
    rename = job.recipe.labels.rename
    before = Vocabulary.of(previous.vocabulary | previous.retired_labels)
    canonical_names = {
        label: source_labels.aliases.get(label, label) for label in source_labels.numbers
    }
    labels.require_renamed(job, canonical_names, before.numbers)
    if not job.appends:  # A class that an appended source lacks is still there.
        pairs = (
            (was, tuple(canonical_names.get(n, n) for n in now)) for was, now in keys.label_pairs
        )
        rename = renamed_classes(pairs, before.numbers, dataset_labels.numbers) | rename
    plan.previous_vocabulary = previous.vocabulary
    plan.renamed = {old: new for old, new in rename.items() if old in previous.vocabulary}
    kept = before.renamed(plan.renamed)
    holds_numbers = _holds_numbers(job, source_labels)
    if job.base:
        _require_same_numbers(job, kept, dataset_labels, plan, holds_numbers=holds_numbers)
    elif _is_numbered_afresh(job, previous, kept, dataset_labels):
        return dataset_labels, source_labels
    if holds_numbers and not job.appends:
        return dataset_labels, source_labels
    used = dataset_labels.numbers
    dataset_labels = kept.extended(dataset_labels)
    labels.require_room(job, dataset_labels)
    retired = {name: n for name, n in previous.retired_labels.items() if name not in used}
    plan.retired_labels = retired
    numbers = {label: dataset_labels.numbers[name] for label, name in canonical_names.items()}
    dataset_labels = dataset_labels.without(retired)
    return dataset_labels, Vocabulary(numbers, dataset_labels.classes, source_labels.aliases)


def _holds_numbers(job: Job, source_labels: Vocabulary) -> bool:
    """True if cells or masks hold the numbers themselves, so that we cannot choose others."""
    rename, features = job.recipe.labels.rename, job.recipe.features
    in_cells = any(is_integer(label) and label not in rename for label in source_labels.aliases)
    is_drawn = labels.draws_classes(job.recipe) and not job.transcodes
    return in_cells or not (features.having(Labelled) or is_drawn)


def _require_same_numbers(
    job: Job, kept: Vocabulary, given: Vocabulary, plan: Plan, *, holds_numbers: bool
) -> None:
    assert job.base
    shifted = [name for name, n in given.numbers.items() if kept.numbers.get(name, n) != n]
    if holds_numbers and job.appends:
        whole = kept.extended(given).numbers
        shifted = [name for name, n in given.numbers.items() if whole[name] != n]
    if shifted and holds_numbers:
        raise UsageError(
            f"The source stores class numbers, and gives {some(map(repr, shifted), 3)} other "
            f"numbers than {job.base.folder} does. Correct its list of names, or leave out "
            + ("--append and merge the two datasets." if job.appends else "--base.")
        )
    if shifted and job.vocabulary:
        message = (
            f"The source or --labels gives {some(map(repr, shifted), 3)} other numbers than the "
            "base does. The base's numbers were kept."
        )
        plan.warnings.append(Notice("base_numbers_kept", message))


def _is_numbered_afresh(job: Job, previous: Metadata, kept: Vocabulary, now: Vocabulary) -> bool:
    """True if the user or the source has given the numbers, or the labels are of another task."""
    assert job.output and job.followed
    is_merge = job.transcodes and len(merging.dataset_folders(job.source)) > 1
    if job.followed.is_fresh or (job.vocabulary and not is_merge):
        return True
    lowest = min(previous.vocabulary.values(), default=0)
    needs_background = labels.draws_classes(job.recipe) != labels.draws_classes(previous.recipe)
    # A classifier's labels may use 0, which a recipe for boxes keeps for the background.
    must_free_zero = lowest < min(job.recipe.labels.first, *now.numbers.values(), 1)
    if needs_background or must_free_zero:
        return True
    return job.output.overwrite and kept.numbers.keys().isdisjoint(now.numbers)


def _retire_merged(job: Job, dataset_labels: Vocabulary, plan: Plan) -> Vocabulary:
    """Takes out the classes that --rename-label has merged into others. Their numbers stay free."""
    numbers = dataset_labels.numbers
    merged = {old: numbers[old] for old in job.recipe.labels.rename if old in numbers}
    is_labelled = bool(job.recipe.features.having(Labelled))
    if not (merged and (job.transcodes or is_labelled)):
        return dataset_labels
    plan.retired_labels = dict(sorted((plan.retired_labels | merged).items()))
    return dataset_labels.without(merged)
