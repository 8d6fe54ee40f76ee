"""Results that are legal, and very unlikely to be what was meant."""

from collections.abc import Iterator

from shardwright.dataset.metadata import Metadata
from shardwright.errors import some
from shardwright.features.protocols import Labelled
from shardwright.notices import Notice
from shardwright.output.lists import units_lost
from shardwright.output.totals import RunTotals

# What follows the number of rows, for each code that a feature or a decoder may give a row.
_OF_IMAGES = {
    "black_16_bit": "16-bit image(s) came out nearly black, since they use only the low bits. "
    "--window minmax spreads their values, and an array feature in a recipe keeps them.",
    "not_windowed": "image(s) have 8 bits already, so --window left them as they were.",
    "no_window": "DICOM file(s) state no window, so each was scaled from its least to its greatest "
    "value. --window gives all the same one.",
    "more_frames": "DICOM file(s) hold several frames, and only the first was stored. An array "
    "feature in a recipe keeps them all.",
    "burned_in": "DICOM file(s) say that their pixels show text which identifies the patient.",
    "crop_in_fractions": "crop(s) have no number above 1, and were read as fractions of the image.",
    "never_opaque": "image(s) have an alpha band with no opaque pixel, and were blended onto "
    "white. If it is infrared or another measurement, an array feature in a recipe keeps it.",
}


def warnings(dataset: Metadata, totals: RunTotals) -> Iterator[Notice]:
    if totals.damaged:
        yield Notice(
            "damaged_copy",
            f"{totals.damaged:,} record(s) of the earlier version were damaged or gone, and were "
            "made again from their sources.",
        )
    for code, message in _OF_IMAGES.items():
        if rows := totals.observed.rows_by_code.get(code):
            yield Notice(code, f"{rows:,} {message}")
    adjusted, units = dataset.reasons.get("adjusted", {}), dataset.features.units_name
    if left_out := totals.observed.units_left_out:
        yield Notice(
            f"{units}_left_out",
            f"{left_out:,} {units.removesuffix('s')}(s) were empty, or skipped by the transform, "
            "and were left out.",
        )
    if (clipped := adjusted.get("box_clipped", 0)) and 3 * clipped >= totals.observed.boxes:
        yield Notice(
            "many_boxes_clipped",
            f"{clipped:,} of {totals.observed.boxes:,} boxes passed the image's edge. Were centres "
            "or corners read as something else? Look at a preview. For a table, --box-format "
            "chooses.",
        )
    if lost := adjusted.get(code := units_lost(dataset.features)):
        message = f"{lost:,} part(s) of large images cannot be read, so their {units} are missing."
        yield Notice(code, message)
    if bare := adjusted.get("box_without_mask"):
        message = f"{bare:,} object(s) have a box and no outline, so they cover no pixel."
        yield Notice("box_without_mask", message)
    yield from _of_masks(dataset, totals.observed.mask_values)


def _of_masks(dataset: Metadata, values: set[int]) -> Iterator[Notice]:
    features = dataset.features
    ignored = {getattr(features[key], "ignore", 255) for key in features.in_role("mask")}
    if values & ignored and values <= {0, *ignored}:
        yield Notice(
            "masks_only_ignored",
            f"The masks hold only {some(map(str, sorted(values)))}, and {min(ignored)} means "
            '"ignore". If white is a class, give --colour-map a file that holds '
            '{"#000000": 0, "#ffffff": 1}.',
        )
    elif values == {0}:
        yield Notice("masks_empty", "The masks hold nothing but 0.")
    names = {} if features.having(Labelled) else dataset.labels.names
    if names and (unnamed := sorted(values - ignored - names.keys())):
        yield Notice(
            "mask_values_unnamed",
            f"The masks hold {some(map(str, unnamed))}, for which there is no label. "
            "`validate` will fail.",
        )
