"""Source layouts, in the order in which they are offered a source."""

from shardwright.sources.annotations import (
    coco_folder,
    createml,
    cvat,
    labelme,
    open_images,
    voc,
    yolo,
)
from shardwright.sources.folders import class_folders, masks
from shardwright.sources.records import stored_records
from shardwright.sources.table import Layout
from shardwright.sources.tables import manifests

LAYOUTS: dict[str, Layout] = {
    "records": stored_records.LAYOUT,
    "webdataset": manifests.WEBDATASET,
    "samples": class_folders.SAMPLES,
    "voc": voc.BOXES,
    "coco": coco_folder.LAYOUT,
    "yolo": yolo.LAYOUT,
    "cvat": cvat.LAYOUT,
    "labelme": labelme.LAYOUT,
    "createml": createml.LAYOUT,
    "open-images": open_images.LAYOUT,
    "masks": masks.LAYOUT,
    "folders": class_folders.CLASSES,
    "manifest": manifests.LAYOUT,
}
