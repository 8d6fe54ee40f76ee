"""Source layouts, in the order in which they are offered a source."""

from shardwright.recipe.model import Recipe
from shardwright.sources import folders, manifests, records, voc
from shardwright.sources.table import Layout, Source

LAYOUTS: dict[str, Layout] = {
    "records": records.LAYOUT,
    "samples": folders.SAMPLES,
    "voc": voc.BOXES,
    "masks": voc.MASKS,
    "folders": folders.CLASSES,
    "manifest": manifests.LAYOUT,
}


def recognise(source: Source, recipe: Recipe) -> str:
    return next(name for name, layout in LAYOUTS.items() if layout.recognises(source, recipe))
