"""Finds a table's captions, and the two columns of its pairs."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator

from shardwright import storage
from shardwright.errors import Reject, UsageError
from shardwright.features.caption import CaptionFeature, captions_in
from shardwright.manifest import columns
from shardwright.manifest.columns import column_name, columns_in, fill
from shardwright.manifest.rows import Row
from shardwright.notices import Notice
from shardwright.recipe.model import Recipe
from shardwright.sources import pair_names
from shardwright.sources.table import Table, cell_text
from shardwright.sources.tables import grid

SURE_CAPTIONS = ("txt", "caption", "captions")
_MAYBE_OF_CAPTIONS = ("text", "prompt", "edit_prompt", "alt_text")


def picture_columns(table: Table) -> list[str]:
    head = [row.cells for row in table.peek() if not row.problem]

    def names_pictures(name: str) -> bool:
        cells = [cell for own in head if (cell := own.get(name))]
        files = sum(
            grid.names_file([c.partition("?")[0] if storage.is_url(c) else c]) for c in cells
        )
        return name in table.embedded or 2 * files > len(cells)

    return [
        name
        for name in table.columns
        if name and name not in columns.ID_COLUMNS and names_pictures(name)
    ]


def holds_pairs(table: Table) -> bool:
    """True if two columns of pictures have the usual names, and no other holds labels."""
    if sum(bool(pair_names.role_of(name)) for name in table.columns) < 2:
        return False
    pictures = picture_columns(table)
    has_labels = any(
        name in columns.LABEL_COLUMNS and name not in pictures for name in table.columns
    )
    pairs = pair_names.candidates(pictures, None, None)
    return not has_labels and any(pair_names.are_usual(*pair) for pair in pairs)


def refuse_pairs_as_labels(location: str, table: Table, recipe: Recipe) -> None:
    """A column `target` is taken for labels, which it cannot be if it holds pictures."""
    labels = (recipe.features[key] for key in recipe.features.in_role("label"))
    if (
        "target" in table.embedded
        and any(not one.templates() for one in labels)
        and holds_pairs(table)
    ):
        raise UsageError(
            f"{location} has pictures under `target`. --recipe pairs keeps them, and --no-label "
            "leaves them out."
        )


def of_pair(location: str, table: Table, recipe: Recipe) -> dict[str, str]:
    """Returns the columns of the image and the target, as far as the user has not given them."""
    image, target = pair_names.given_in(recipe)
    pictures = picture_columns(table)
    if (image and target) or (target and column_name(target) not in table.columns):
        return {}
    image, target = (
        name and (name if "{" in name else column_name(name)) for name in (image, target)
    )
    names = {*pictures, *filter(None, (image, target))}
    pairs = pair_names.likeliest(pair_names.candidates(names, image, target))
    pair_names.require_one(location, pairs)
    return dict(zip(("image", "target"), pairs[0], strict=True)) if pairs else {}


def of_captions(table: Table, recipe: Recipe) -> str | None:
    """Returns the column that the user has given, or else one of a usual name that is not used.

    A column such as `text` may hold anything, so it counts only in a table without labels.
    """
    features = recipe.features
    for feature in features.having(CaptionFeature).values():
        if feature.source:
            return feature.source
    labels = (name for name in table.columns if name in columns.LABEL_COLUMNS)
    is_labelled = any(features[key].templates() for key in features.in_role("label")) or any(
        name not in picture_columns(table) for name in labels
    )
    names = [*SURE_CAPTIONS, *(() if is_labelled else _MAYBE_OF_CAPTIONS)]
    if {"_keys", "caption"} <= {*table.columns}:  # We wrote it, and its JSON has all captions.
        names.remove("txt")
    if "comment_number" in table.columns:  # Flickr30k's name for them.
        names.append("comment")
    used = {*features.columns, *columns_in(recipe.source.id or columns.ID)}
    return next((name for name in names if name in table.columns and name not in used), None)


def with_captions(table: Table, recipe: Recipe, image: str | None) -> Table:
    """Names the column of captions, and joins the rows that give one image several."""
    if not (recipe.features.having(CaptionFeature) and (column := of_captions(table, recipe))):
        return table
    table.inferred["caption"] = column = column if "{" in column else column_name(column)
    if not image or "{" in column or column not in table.columns or table.embedded:
        return table
    settings = (recipe.source.id, recipe.splits.column, recipe.splits.group)
    templates = [image, table.inferred.get("target"), *settings]
    used = {name for template in filter(None, templates) for name in columns_in(template)}
    used |= {*recipe.features.columns, *columns.LABEL_COLUMNS, *columns.SPLIT_COLUMNS}
    used |= {*columns.ID_COLUMNS}
    head = [row for row in table.peek() if not row.problem]
    # A column that numbers the captions is the only other in which an image's rows may differ.
    counters = {n for n in table.columns if all(r.cells.get(n, "").isdecimal() for r in head)}
    others = [name for name in table.columns if name not in {column, *(counters - used)}]
    if len({_identity(row, others) for row in head}) == len(head):
        return table
    message = "Rows that differ only in their caption were joined, so an image may have several."
    table.warnings.append(Notice("captions_joined", message))
    return dataclasses.replace(
        table, rows=_joined(table.rows, others, column), has_caption_lists=True
    )


def _identity(row: Row, others: list[str]) -> tuple[str, ...]:
    return row.folder, *(row.cells.get(name, "") for name in others)


def _joined(rows: Iterable[Row], others: list[str], column: str) -> Iterator[Row]:
    images: dict[object, tuple[Row, list[str]]] = {}
    for row in rows:
        _, captions = images.setdefault(
            id(row) if row.problem else _identity(row, others), (row, [])
        )
        with contextlib.suppress(Reject):
            captions += captions_in(fill(column, row))
    for row, captions in images.values():
        row.cells[column] = cell_text(captions)
        yield row
