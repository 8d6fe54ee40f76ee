"""Source layouts. Where two would read the same files, the earlier one does."""

from shardwright.sources.annotations import (
    coco_folder,
    createml,
    cvat,
    label_studio,
    labelme,
    open_images,
    voc,
    yolo,
)
from shardwright.sources.folders import captions, class_folders, masks, pairs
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
    "label-studio": label_studio.LAYOUT,
    "createml": createml.LAYOUT,
    "open-images": open_images.LAYOUT,
    "manifest": manifests.LAYOUT,
    "pairs": pairs.LAYOUT,
    "masks": masks.LAYOUT,
    "coco-captions": coco_folder.CAPTIONS,
    "captions": captions.LAYOUT,
    "folders": class_folders.CLASSES,
}
