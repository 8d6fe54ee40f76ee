"""Gives a source's labels their numbers, and says what is doubtful about them."""

import collections
import itertools
import re
from collections.abc import Collection, Iterable, Iterator

from shardwright import storage
from shardwright.errors import UsageError, choices, some
from shardwright.features.protocols import Labelled
from shardwright.imaging import colours
from shardwright.job.model import Job
from shardwright.manifest.rows import CARRIED
from shardwright.manifest.vocabulary import Vocabulary, is_integer, looking_alike
from shardwright.notices import Notice
from shardwright.recipe.model import Recipe
from shardwright.sources import label_files
from shardwright.sources.records import merging
from shardwright.sources.rows import is_one_class
from shardwright.sources.table import Table

_MANY = 10
_BACKGROUND = re.compile(r"_*background_*", re.IGNORECASE)
NUMBER = re.compile(r"[+-]?\d*[.,]?\d+(e[+-]?\d+)?")


def given_vocabulary(job: Job, table: Table, folder: str) -> Vocabulary | None:
    """Returns the vocabulary of --labels, or else the source's own. `folder` is the recipe's."""
    labels = job.recipe.labels
    if labels.names is not None:
        given = label_files.listed(labels.names, labels.first)
    elif labels.file is not None:
        path, charset = storage.join(folder, labels.file), job.recipe.source.text_encoding
        given = label_files.read(path, labels.first, charset, job.source)
    else:
        return None if is_one_class(job.recipe) and not job.transcodes else table.vocabulary
    if job.transcodes and table.vocabulary and given != table.vocabulary:
        raise UsageError("Records keep their label numbers, so --labels cannot change them.")
    return given


def given_colours(job: Job, folder: str) -> dict[str, int] | None:
    """A tool's label file has the masks' colours too."""
    file = job.recipe.labels.file
    if not (file and job.recipe.features.in_role("mask")):
        return None
    path = storage.join(folder, file)
    classes = label_files.legend_in(path, job.recipe.source.text_encoding)
    try:
        return colours.colour_map(classes) if classes else None
    except ValueError as error:
        raise UsageError(f"{path}: {error}. Change one.") from None


def draws_classes(recipe: Recipe) -> bool:
    return any(recipe.features[key].role == "mask" for key in recipe.features.outlined)


def number_labels(job: Job, seen: set[str]) -> tuple[Vocabulary, Vocabulary]:
    """Returns the dataset's vocabulary, and one of the labels as the source writes them."""
    if not (rename := job.recipe.labels.rename):
        return _number(job, job.vocabulary, seen)
    _refuse_merging_mask_files(job)
    given, canonical_names = (
        job.vocabulary and job.vocabulary.renamed(rename),
        {n: rename.get(n, n) for n in seen},
    )
    dataset_labels, known = _number(job, given, {*canonical_names.values()})
    if job.output and not job.followed:
        require_renamed(job, seen, ())
    names = {
        label: known.aliases.get(name, name)
        for label, name in canonical_names.items()
        if name in known.numbers
    }
    names = {label: rename.get(name, name) for label, name in names.items()}
    numbers = {label: dataset_labels.numbers[name] for label, name in names.items()}
    aliases = {label: name for label, name in names.items() if label != name}
    return dataset_labels, Vocabulary(numbers, dataset_labels.classes, aliases)


def _refuse_merging_mask_files(job: Job) -> None:
    features, known = job.recipe.features, job.vocabulary.numbers if job.vocabulary else {}
    if job.transcodes or draws_classes(job.recipe) or features.having(Labelled):
        return
    for old, new in job.recipe.labels.rename.items():
        if old in known and new in known and features.in_role("mask"):
            raise UsageError(
                f"Mask files keep their values, so {old!r} cannot be merged into {new!r} here. "
                "Convert without --rename-label, and then convert that dataset with it."
            )


def require_renamed(job: Job, seen: Collection[str], before: Collection[str]) -> None:
    """`before` has the earlier version's names. A rename that was made there may be given again."""
    names = {*seen, *before, *(job.vocabulary.numbers if job.vocabulary else ())}
    if job.transcodes:  # The table's vocabulary has the new names already.
        names.update(*(part.vocabulary.numbers for part in merging.parts_of(job.source)))
    for old, new in job.recipe.labels.rename.items():
        if old not in names and new not in before:
            raise UsageError(
                f"--rename-label: there is no label {old!r}. {choices(old, sorted(names))}"
            )


def require_room(job: Job, labels: Vocabulary) -> None:
    job.recipe.features.with_classes(labels.classes)  # It refuses too many.
    if draws_classes(job.recipe) and not all(0 <= n < 255 for n in labels.names):
        raise UsageError("A mask holds classes from 0 to 254. Give smaller numbers with --labels.")


def _number(job: Job, given: Vocabulary | None, seen: set[str]) -> tuple[Vocabulary, Vocabulary]:
    dataset_labels = given or Vocabulary.from_names(seen, job.recipe.labels.first)
    job.recipe.features.with_classes(dataset_labels.classes)  # It refuses too many.
    if draws_classes(job.recipe) and not job.transcodes:
        drawn = _with_background(dataset_labels, sorted_names=not given)
        require_room(job, drawn)
        source_labels = Vocabulary(
            {name: drawn.numbers[name] for name in seen & drawn.numbers.keys()}
        )
        named = Vocabulary.of({name: n for name, n in drawn.numbers.items() if n})
        return drawn, source_labels if source_labels.numbers else named.lookup(seen)
    source_labels = dataset_labels.lookup(seen)
    _refuse_repeated_names(dataset_labels, seen)
    if source_labels.aliases and "0" in seen and min(dataset_labels.names) == 1:
        raise UsageError(
            "The source's labels are numbers from 0, but the names in --labels count from 1. "
            "Leave --labels out, or write the names into the source."
        )
    leading = [
        re.match(r"\d+(?=[\s:,.]+\D)", name)
        for name in dataset_labels.numbers
        if source_labels.aliases
    ]
    if (
        leading
        and all(leading)
        and any(int(m[0]) != dataset_labels.numbers[m.string] for m in leading if m)
    ):
        raise UsageError(
            f"The names in --labels, such as {next(iter(dataset_labels.numbers))!r}, start with "
            "other "
            "numbers than their lines give. Save them as a CSV with the columns id and name."
        )
    return dataset_labels, source_labels


def _refuse_repeated_names(known: Vocabulary, seen: set[str]) -> None:
    shared = {name.removesuffix(f" ({number})") for name, number in known.numbers.items()}
    if name := min((shared - known.numbers.keys()) & seen, default=""):
        raise UsageError(
            f"In the list of labels, several classes have the name {name!r}, so a row with that "
            "name may be any of them. Give --label a column of numbers, or leave out --labels to "
            "treat them as one class."
        )


def _with_background(classes: Vocabulary, *, sorted_names: bool) -> Vocabulary:
    """Pixels that no object covers are 0, and so is a class that is named for them."""
    own = next((name for name in classes.numbers if _BACKGROUND.fullmatch(name)), None)
    numbers = dict(classes.numbers)
    if own and (sorted_names or classes.numbers[own] == 1) and 0 not in classes.names:
        numbers = {name: n - 1 if n > numbers[own] else n for name, n in numbers.items()} | {own: 0}
    elif 0 not in classes.names:
        numbers["no object" if own else "background"] = 0
    return Vocabulary.of(numbers)


def warnings(job: Job, seen: set[str], source_labels: Vocabulary, rows: int) -> Iterator[Notice]:
    seen = {name.removeprefix(CARRIED) for name in seen}
    yield from look_alikes("labels", seen)
    has_label, are_numbers = job.recipe.features.in_role("label"), all(map(NUMBER.fullmatch, seen))
    as_floats = "If they are quantities, --label-encoding float stores them as such."
    if has_label and len(seen) >= _MANY and len(seen) > 0.9 * rows:
        other_column = "Is that the right column? Choose another with --label, or pass --no-label."
        remedy = as_floats if are_numbers else other_column
        yield Notice("many_labels", f"There are {len(seen):,} labels for {rows:,} rows. {remedy}")
    elif are_numbers and not job.vocabulary and any("." in name for name in seen):
        yield Notice("labels_are_quantities", f"The labels were numbered as names. {as_floats}")
    if has_label and len(seen) == 1 and rows > 1:
        yield Notice("one_label", f"Every row has the same label, {min(seen)!r}.")
    if job.vocabulary or job.base or job.recipe.labels.rename:
        return
    numeric = {name for name in seen if is_integer(name)}
    if numeric == seen and any(source_labels.numbers[name] != int(name) for name in seen):
        yield Notice(
            "labels_raised",
            f"The label numbers were raised by {job.recipe.labels.first}, since the recipe counts "
            "from there. When you convert more of this data, give this dataset to --labels, so "
            "that the numbers agree.",
        )
    elif len(seen) > len(numeric) > len(seen) / 2:
        yield Notice(
            "labels_mostly_integers",
            f"Most labels are integers, but not {some(map(repr, sorted(seen - numeric)))}. "
            "So all were numbered as sorted names, and none kept its value.",
        )


def look_alikes(what: str, names: Iterable[str]) -> Iterator[Notice]:
    for spellings in itertools.islice(looking_alike(names), 5):
        in_case = len({name.casefold() for name in spellings}) == 1
        how = "letter case" if in_case else "a full stop, or the width or case of their letters"
        listed = " and ".join(map(repr, spellings[:5]))
        yield Notice(f"{what}_look_alike", f"The {what} {listed} differ only in {how}.")


def disjoint_splits(labels: dict[str, set[str]]) -> Iterator[Notice]:
    """`labels` has those of each split."""
    used = {split: names for split, names in labels.items() if names}
    uses = collections.Counter(name for names in used.values() for name in names)
    apart = [split for split, names in used.items() if all(uses[name] == 1 for name in names)]
    if len(used) > 1 and apart:
        examples = (f"{split} has {some(map(repr, sorted(used[split])), 2)}" for split in apart[:2])
        message = f"Some splits share no label with another split: {'; '.join(examples)}."
        yield Notice("splits_share_no_label", message)
