"""Source layouts, in the order in which they are offered a source."""

from shardwright.sources import (
    coco_folder,
    createml,
    cvat,
    folders,
    labelme,
    manifests,
    masks,
    open_images,
    records,
    voc,
    yolo,
)
from shardwright.sources.table import Layout

LAYOUTS: dict[str, Layout] = {
    "records": records.LAYOUT,
    "webdataset": manifests.WEBDATASET,
    "samples": folders.SAMPLES,
    "voc": voc.BOXES,
    "coco": coco_folder.LAYOUT,
    "yolo": yolo.LAYOUT,
    "cvat": cvat.LAYOUT,
    "labelme": labelme.LAYOUT,
    "createml": createml.LAYOUT,
    "open-images": open_images.LAYOUT,
    "masks": masks.LAYOUT,
    "folders": folders.CLASSES,
    "manifest": manifests.LAYOUT,
}
