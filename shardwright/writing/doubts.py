"""Results that are legal, and very unlikely to be what was meant."""

import collections
from collections.abc import Iterator

from shardwright.dataset.metadata import Metadata
from shardwright.errors import some
from shardwright.features.protocols import Labelled
from shardwright.writing.workspace import Receipt

_OF_IMAGES = {
    "damaged_copy": "record(s) of the earlier version were damaged or gone, and were made again "
    "from their sources.",
    "black_16_bit": "16-bit image(s) came out nearly black, since they use only the low bits. "
    "--window minmax spreads their values, and an array feature in a recipe keeps them.",
    "not_windowed": "image(s) have 8 bits already, so --window left them as they were.",
    "no_window": "DICOM file(s) state no window, so each was scaled from its least to its greatest "
    "value. --window gives all the same one.",
    "more_frames": "DICOM file(s) hold several frames, and only the first was stored. An array "
    "feature in a recipe keeps them all.",
    "burned_in": "DICOM file(s) say that their pixels show text which identifies the patient.",
    "crop_in_fractions": "crop(s) have no number above 1, and were read as fractions of the image.",
    "tile_left_out": "tile(s) were empty, or skipped by the transform, and were left out.",
    "never_opaque": "image(s) have an alpha band with no opaque pixel, and were blended onto "
    "white. If it is infrared or another measurement, an array feature in a recipe keeps it.",
}


def doubts(dataset: Metadata, receipts: list[Receipt]) -> Iterator[str]:
    seen: collections.Counter[str] = collections.Counter()
    for receipt in receipts:
        seen.update(receipt.remarks)
    yield from (f"{seen[remark]:,} {said}" for remark, said in _OF_IMAGES.items() if seen[remark])
    adjusted = dataset.reasons.get("adjusted", {})
    if (clipped := adjusted.get("box_clipped", 0)) and 3 * clipped >= seen["box"]:
        yield (
            f"{clipped:,} of {seen['box']:,} boxes passed the image's edge. Were centres or "
            "corners read as something else? Look at a preview. For a table, --box-format chooses."
        )
    if lost := adjusted.get("tiles_lost"):
        yield f"{lost:,} part(s) of large images cannot be read, so their tiles are missing."
    if bare := adjusted.get("box_without_mask"):
        yield f"{bare:,} object(s) have a box and no outline, so they cover no pixel."
    classes = {int(remark[5:]) for remark in seen if remark.startswith("mask ")}
    ignored = {
        getattr(dataset.features[key], "ignore", 255) for key in dataset.features.in_role("mask")
    }
    if classes and classes <= {0, *ignored}:
        yield (
            f"The masks hold only {some(map(str, sorted(classes)))}, and {min(ignored)} means "
            '"ignore". If white is a class, give --colour-map a file that holds '
            '{"#000000": 0, "#ffffff": 1}.'
            if classes & ignored
            else "The masks hold nothing but 0."
        )
    names = {} if dataset.features.having(Labelled) else dataset.labels.names
    if names and (unnamed := sorted(classes - ignored - names.keys())):
        yield (
            f"The masks hold {some(map(str, unnamed))}, for which there is no label. "
            "`validate` will fail."
        )
