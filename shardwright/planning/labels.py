"""Gives a source's labels their numbers, and says what is doubtful about them."""

import itertools
from collections.abc import Iterator

from shardwright.errors import UsageError, some
from shardwright.manifest.vocabulary import Vocabulary, differing_in_case, is_integer
from shardwright.planning.job import Job


def number_labels(job: Job, seen: set[str]) -> tuple[Vocabulary, Vocabulary]:
    """The dataset's vocabulary, and one of the labels as the source writes them."""
    whole = job.vocabulary or Vocabulary.from_names(seen, job.recipe.labels.first)
    job.recipe.features.with_classes(whole.classes)  # It refuses too many.
    written = whole.lookup(seen)
    if written.aliases and "0" in seen and min(whole.names) == 1:
        raise UsageError(
            "The source's labels are numbers from 0, but the names in --labels count from 1. "
            "Leave --labels out, or write the names into the source."
        )
    return whole, written


def warnings(job: Job, seen: set[str], written: Vocabulary, rows: int) -> Iterator[str]:
    for spellings in itertools.islice(differing_in_case(seen), 5):
        yield f"The labels {' and '.join(map(repr, spellings))} differ only in letter case."
    if len(seen) == 1 and rows > 1 and job.recipe.features.in_role("label"):
        yield f"Every row has the same label, {min(seen)!r}."
    if job.vocabulary:
        return
    numeric = {name for name in seen if is_integer(name)}
    if numeric == seen and any(written.numbers[name] != int(name) for name in seen):
        yield (
            f"The labels were raised by {job.recipe.labels.first}, the recipe's first. "
            "Convert further parts with --labels and this dataset, so that they agree."
        )
    elif len(seen) > len(numeric) > len(seen) / 2:
        yield (
            f"Most labels are integers, but not {some(map(repr, sorted(seen - numeric)))}. "
            "So all were numbered as sorted names, and none kept its value."
        )
