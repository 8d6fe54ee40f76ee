"""Gives each of a table's rows its id, path, split and labels, and drops the cells not needed."""

from collections.abc import Iterator

from shardwright.errors import Filtered, Reject, as_utf8, is_text
from shardwright.features.protocols import Labelled
from shardwright.manifest.columns import ID, columns_in, fill
from shardwright.manifest.rows import OWN_COLUMNS, Row
from shardwright.manifest.split_names import split_name
from shardwright.recipe.model import Recipe
from shardwright.sources.table import Table


def read_rows(table: Table, recipe: Recipe) -> Iterator[Row]:
    """`recipe` has chosen its columns already."""
    features = recipe.features
    templates = (template for feature in features.values() for template in feature.templates())
    needed = {name for template in templates for name in columns_in(template)} - set(OWN_COLUMNS)
    labelled = [(f, features[key].role == "label") for key, f in features.having(Labelled).items()]
    start, _, stop = (recipe.source.range or ":").partition(":")
    wanted = range(int(start or 0), int(stop or 1 << 62))
    for index, row in enumerate(table.rows):
        row.index = index
        try:
            _identify(row, recipe)
            for feature, required in labelled if row.problem is None else ():
                own = row.labels if row.record else tuple(feature.label_names(row))
                row.labels = own if row.record else row.labels + own
                row.lacks_label |= required and not own
        except Reject as reject:
            row.problem = row.problem or reject
        if index not in wanted:
            row.problem = Filtered("range", f"Outside the range {recipe.source.range}.")
        row.cells = {name: cell for name, cell in row.cells.items() if name in needed}
        yield _encodable(row)


def _encodable(row: Row) -> Row:
    """Half a character comes from a name that is not UTF-8, or from an escape in JSON."""
    texts = [row.place, row.id, row.path, row.split, row.group, *row.labels, *row.cells.values()]
    if row.problem is None and is_text("".join(texts)):
        return row
    bad = next((text for text in texts if not is_text(text)), "")
    problem = row.problem or Reject("bad_cell", f"{bad[:200]!a} is not valid text. Correct it.")
    row.problem = type(problem)(problem.reason, as_utf8(problem.detail))
    row.place, row.id, row.path, row.split, row.group = map(as_utf8, texts[:5])
    row.labels = tuple(filter(is_text, row.labels))
    return row


def _identify(row: Row, recipe: Recipe) -> None:
    splits, paths = recipe.splits, recipe.features.path_templates
    row.id = fill(recipe.source.id or ID, row)
    row.path = fill(paths[0], row) if paths and not row.record else ""
    row.id = row.id or row.path
    if splits.column:
        written = fill(splits.column, row)
        if written.lower() in map(str.lower, splits.drop):
            raise Filtered("dropped_split", f"The recipe leaves out the split {written}.")
        row.split = split_name(written)
    if splits.group:
        row.group = fill(splits.group, row)
        if not row.group:
            raise Reject("missing_group", f"The cell {splits.group!r} is empty. Fill it in.")
