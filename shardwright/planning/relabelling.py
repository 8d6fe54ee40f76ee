"""Compares a row's labels with those that a person has written, and gives it the latter."""

from collections.abc import Iterable

from shardwright.errors import UsageError
from shardwright.job.model import Job
from shardwright.manifest.columns import label_name
from shardwright.manifest.rows import CARRIED, Row
from shardwright.manifest.vocabulary import is_integer
from shardwright.planning import excluding


def _holds_numbers(job: Job, labels: tuple[str, ...]) -> bool:
    """True if the source writes the numbers of the names in --labels."""
    names = job.vocabulary.numbers if job.vocabulary else ()
    return bool(names) and all(map(is_integer, labels)) and not any(map(is_integer, names))


def dataset_names(job: Job, labels: tuple[str, ...]) -> set[str]:
    """Returns a source's labels as the dataset, and so an audit, names them."""
    if job.vocabulary and _holds_numbers(job, labels):
        labels = tuple(job.vocabulary.name(int(label)) for label in labels)
    names = (label.removeprefix(CARRIED) for label in labels)
    return {job.recipe.labels.rename.get(name, name) for name in names}


def names_in(job: Job, cell: str) -> list[str]:
    """An audit puts semicolons between labels. Where a row has only one, it may hold one too."""
    feature = job.recipe.features.class_of_image
    names = [cell] if feature and not feature.separator else cell.split(";")
    return list(dict.fromkeys(filter(None, map(label_name, names))))


def differs(job: Job, cell: str, labels: tuple[str, ...]) -> bool:
    """True if a table's cell names other labels than these of a source's."""
    written, own = set(names_in(job, cell)), dataset_names(job, labels)
    if not written or written == set(labels):
        return False
    if job.recipe.features.class_of_image:
        return written != own
    if not labels and (job.transcodes or job.recipe.features.in_role("mask")):
        return False  # An audit has read them from the record, and the row does not say them.
    return not written <= own  # A crop may have cost the dataset some of its boxes.


def relabel(job: Job, row: Row, cell: str) -> None:
    if not (job.recipe.features.class_of_image and (row.labels or not row.lacks_label)):
        raise UsageError(
            f"The review labels {row.id!r} as {cell!r}, but it can only change a class that an "
            "image has as a whole. Correct the source, and empty that cell."
        )
    names, rename = names_in(job, cell), job.recipe.labels.rename
    if job.vocabulary and row.labels and _holds_numbers(job, row.labels):
        numbers = job.vocabulary.renamed(rename).numbers
        names = [str(numbers.get(name, name)) for name in names]
    else:  # Where two classes swap their names, the new name would be renamed again.
        old_names = {new: old for old, new in rename.items() if new in rename}
        names = [old_names.get(name, name) for name in names]
    row.labels_in_source = row.labels
    row.labels = tuple(CARRIED + name if row.carried else name for name in names)


def refuse_edits_in_exclude(job: Job, rows: Iterable[Row]) -> None:
    """--exclude changes no label, so it must not be given a table in which one was changed."""
    if not (job.output and (path := job.output.exclude)):
        return
    by_id = excluding.lines_by_id(path, job.recipe.source.text_encoding, job.run_id)
    for row in (row for row in rows if row.id in by_id and not row.problem):
        lines = [line for line in by_id[row.id] if not row.split or line.split in ("", row.split)]
        versions = [row.labels, *filter(None, [row.labels_in_source])]
        if lines and all(differs(job, one.labels, own) for one in lines for own in versions):
            now = "; ".join(sorted(dataset_names(job, row.labels)))
            raise UsageError(
                f"{path}, row {lines[0].place} labels {row.id!r} as {lines[0].labels!r}, and the "
                f"source as {now!r}. --exclude never changes a label. To apply the new label, "
                "pass the file as --review instead. If the source is right, empty that cell."
            )
