"""The layouts that `extract` writes. Each writer lies beside the reader of its layout."""

from shardwright.sources.annotations.coco_writer import CocoWriter
from shardwright.sources.annotations.voc_writer import VocWriter
from shardwright.sources.annotations.yolo_writer import YoloWriter
from shardwright.sources.folders.imagefolder_writer import ImageFolderWriter
from shardwright.sources.tables.manifest_writer import ManifestWriter
from shardwright.sources.writing.writer import Writer

WRITERS: dict[str, type[Writer]] = {
    "manifest": ManifestWriter,
    "coco": CocoWriter,
    "yolo": YoloWriter,
    "voc": VocWriter,
    "imagefolder": ImageFolderWriter,
}
