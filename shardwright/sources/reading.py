"""A source's table as its layout gives it, with the rows and columns that a recipe adds."""

from shardwright import storage
from shardwright.recipe.model import Recipe
from shardwright.sources import LAYOUTS, box_formats, dicom_tags, objects
from shardwright.sources.table import Source, Table


def read_table(layout: str, source: Source, recipe: Recipe, scratch: str | None = None) -> Table:
    table = LAYOUTS[layout].read(source, objects.as_detection(recipe), scratch)
    if (form := recipe.source.box_format) and table.box_format not in ("", form):
        table.rows = box_formats.reread_rows(table.box_format, form, table.rows)
        table.box_format = form
    if objects.are_wanted(recipe):
        table = objects.one_row_each(table, recipe, source.location)
    if LAYOUTS[layout].features:
        return table
    root = (
        storage.absolute(source.image_root)
        if source.image_root
        else source.earlier_root or table.root
    )
    return dicom_tags.added(table, recipe, root)
