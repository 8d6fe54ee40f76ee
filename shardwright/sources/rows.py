"""Gives each of a table's rows its id, path, split and labels, and drops the cells not needed."""

from collections.abc import Iterable, Iterator

from shardwright.errors import Filtered, Reject, UsageError, as_utf8, is_text
from shardwright.features.boxes import BoxesFeature
from shardwright.manifest.columns import ID, SPLIT_COLUMNS, columns_in, fill
from shardwright.manifest.privacy import is_local_file, public_name
from shardwright.manifest.rows import NEW_CLASSES, ONE_CLASS, OWN_COLUMNS, UNANNOTATED, Row
from shardwright.manifest.split_names import split_name
from shardwright.recipe.model import Recipe
from shardwright.sources import objects
from shardwright.web import urls

_UNLABELLED = "unlabelled"


def read_rows(
    rows: Iterable[Row], columns: list[str], recipe: Recipe, first: int = 0, *, all_cells: bool
) -> Iterator[Row]:
    """Numbers the rows from `first`. The recipe has chosen its columns already."""
    features = recipe.features
    needed = {*features.columns, *columns_in(recipe.source.sha256 or ID)} - set(OWN_COLUMNS)
    needed |= {NEW_CLASSES, *(columns if all_cells else ())}
    labelling = [f for f in features.values() if f.role != "picture"]
    makes_splits = bool(recipe.splits.shares)
    start, _, stop = (recipe.source.range or ":").partition(":")
    wanted = range(int(start or 0), int(stop or 1 << 62))
    rows = map(_as_one_class, rows) if is_one_class(recipe) else rows
    for index, row in enumerate(rows, first):
        row.index = index
        try:
            _identify(row, recipe)
            if row.problem is None and not row.record:
                labels: list[str] = []
                for feature in labelling:
                    if names := feature.label_names(row):
                        labels += names
                    elif feature.lacks_label(row):
                        row.lacks_label = True
                row.labels = tuple(labels)
            if makes_splits and (row.lacks_label or UNANNOTATED in row.cells):
                row.split = _own_split(row, recipe)
        except Reject as reject:
            row.problem = row.problem or reject
        if index not in wanted:
            row.problem = Filtered("range", f"Outside the range {recipe.source.range}.")
        if not needed.issuperset(cells := row.cells):
            row.cells = {}
            for name in cells:
                if name in needed:
                    row.cells[name] = cells[name]
        yield _encodable(row)


def _own_split(row: Row, recipe: Recipe) -> str:
    """Returns the split of an unlabelled test row, which stays out of the splits that we make."""
    name = split_name(next(filter(None, map(row.cells.get, SPLIT_COLUMNS)), "train"))
    if name in ("train", "val"):
        return ""
    shares = recipe.splits.shares
    return _UNLABELLED if name in shares and len(shares) > 1 else name


def is_one_class(recipe: Recipe) -> bool:
    return any(boxes.table_settings()[2] for boxes in recipe.features.having(BoxesFeature).values())


def _as_one_class(row: Row) -> Row:
    if row.annotation:
        row.annotation.boxes[:] = (box._replace(label=ONE_CLASS) for box in row.annotation.boxes)
    return row


def require_outlines(rows: Iterator[Row]) -> Iterator[Row]:
    """Passes the rows on, and refuses at their end a source that has boxes and no outline."""
    has_boxes = has_shapes = False
    for row in rows:
        boxes = row.annotation.boxes if row.annotation and not has_shapes else []
        has_boxes |= bool(boxes)
        has_shapes |= any(box.outlines or box.keypoints for box in boxes)
        yield row
    if has_boxes and not has_shapes:
        raise UsageError(
            "The source has boxes, but no outlines. --recipe detection keeps the boxes."
        )


def _encodable(row: Row) -> Row:
    """Half a character comes from a name that is not UTF-8, or from an escape in JSON."""
    own = f"{row.place}{row.id}{row.path}{row.split}{row.group}{''.join(row.labels)}"
    if row.problem is None and is_text(own + "".join(row.cells.values())):
        return row
    texts = [row.place, row.id, row.path, row.split, row.group, *row.labels, *row.cells.values()]
    bad = next((text for text in texts if not is_text(text)), "")
    problem = row.problem or Reject("bad_cell", f"{bad[:200]!a} is not valid text. Correct it.")
    row.problem = type(problem)(problem.reason, as_utf8(problem.detail))
    row.place, row.id, row.path, row.split, row.group = map(as_utf8, texts[:5])
    row.labels = tuple(filter(is_text, row.labels))
    return row


def _name_file(row: Row, file: str) -> None:
    """Gives the row the path and the id that may be stored."""
    row.path = public_name(file)
    if row.place == file:  # A list of images has no other way to point at its line.
        row.place = row.path
    name = row.id or file
    if name == file:
        row.id = row.path
    elif (
        "://" in name
        or is_local_file(name)
        or (row.path != file and (name in file or file in name))
    ):
        row.id = public_name(name)
    if row.id != name:
        row.private_id = urls.seed_of(name)


def _identify(row: Row, recipe: Recipe) -> None:
    splits, paths = recipe.splits, recipe.features.path_templates
    row.id = fill(recipe.source.id or ID, row)
    if recipe.source.id:
        row.is_numbered = False
    if paths and not row.record:
        _name_file(row, fill(paths[0], row))
    if number := row.cells.get(objects.NUMBER):
        row.id, row.group = f"{row.id}#{number}", row.private_id or row.id
        row.private_id = row.private_id and f"{row.private_id}#{number}"
    if splits.column:
        written = fill(splits.column, row)
        if written.lower() in map(str.lower, splits.drop):
            raise Filtered("dropped_split", f"The recipe leaves out the split {written}.")
        row.split = split_name(written)
    if splits.group:
        row.group = fill(splits.group, row)
        if not row.group:
            raise Reject("missing_group", f"The cell {splits.group!r} is empty. Fill it in.")
