"""Says what encoding has done to images, boxes and tiles beyond what was asked."""

from collections.abc import Iterator

from shardwright.dataset.metadata import Metadata
from shardwright.encoding.samples import units_lost
from shardwright.errors import some
from shardwright.notices import Notice
from shardwright.output.totals import RunTotals

_VISIBLE_GREY = 50
# What follows the number of rows, for each code that a feature or a decoder may give a row.
_OF_IMAGES = {
    "animation": "file(s) are animations, of which the first frame was stored. --frames all "
    "stores each.",
    "high_dynamic_range": "video(s) have a high dynamic range. Their frames were stored without "
    "tone mapping, so they look pale.",
    "pair_trimmed": "pair(s) had a picture that was a few pixels larger than an exact multiple of "
    "the other. The extra pixels were cut from its right and bottom edges.",
    "not_windowed": "image(s) have 8 bits already, so --window left them as they were.",
    "no_window": "DICOM file(s) state no window, so each was scaled from its least to its greatest "
    "value. Pass --window to use one window for all.",
    "burned_in": "DICOM file(s) say that their pixels show text which identifies the patient.",
    "crop_in_fractions": "crop(s) have no number above 1, and were read as fractions of the image.",
    "fourth_band_unused": "image(s) have a fourth band that is not an alpha channel, such as "
    "infrared. Their first three bands were stored. --recipe arrays keeps all four.",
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
            f"{left_out:,} {units.removesuffix('s')}(s) were empty, filtered or skipped, and were "
            "left out.",
        )
    if (clipped := adjusted.get("box_clipped", 0)) and 3 * clipped >= totals.observed.boxes:
        yield Notice(
            "many_boxes_clipped",
            f"{clipped:,} of {totals.observed.boxes:,} boxes passed the image's edge. "
            "adjusted.csv lists them.",
        )
    if lost := adjusted.get(code := units_lost(dataset.features)):
        message = f"{lost:,} part(s) of files are damaged, so their {units} are missing. "
        message += "adjusted.csv says which."
        yield Notice(code, message)
    if bare := adjusted.get("box_without_mask"):
        message = f"{bare:,} object(s) have a box and no outline, so they cover no pixel."
        yield Notice("box_without_mask", message)
    if (values := sorted(totals.observed.mask_values)) == [0]:
        yield Notice("masks_empty", "The masks hold nothing but 0.")
    elif values[-1:] == [255] and min(filter(None, values)) >= _VISIBLE_GREY and len(values) > 2:
        yield Notice(
            "mask_greys_kept",
            f"The masks hold {some(map(str, values))}, which were stored as they are. Readers "
            "treat 255 as pixels to ignore. To give each grey level a class, pass --colour-map.",
        )
