"""Each recipe option with the key that it sets. This imports nothing, so `--help` is quick."""

from typing import Literal, NamedTuple


class Option(NamedTuple):
    key: str
    """`<type>` stands for the recipe's first feature of that type."""
    kind: Literal["text", "word", "path", "list", "int", "float", "switch"]
    metavar: str
    help: str


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


GROUPS: dict[str, dict[str, Option]] = {
    "manifest": {
        "layout": Option("source.layout", "word", "NAME", "such as folders, coco or yolo (auto)"),
        "annotations": Option(
            "source.annotations",
            "list",
            "NAME",
            "the file or folder to use, of several in a folder",
        ),
        "annotator": Option(
            "source.annotators", "list", "ID|EMAIL", "whose work counts where annotators disagree"
        ),
        "image": Option(
            "<image|array>.from", "text", "COLUMN|TEMPLATE", "such as path or '{id}.jpg'"
        ),
        "label": Option(
            "<label>.from", "text", "COLUMN[,...]", "default: the one with a usual name"
        ),
        "no_label": Option("", "switch", "", "store no label; boxes are all one class"),
        "caption": Option("<caption>.from", "text", "COLUMN", "default: the one with a usual name"),
        "target": Option("", "text", "COLUMN|FOLDER|left|right", "the second picture of a pair"),
        "id": Option("source.id", "text", "COLUMN", "default: a column named id, or the path"),
        "keep": Option(
            "", "list", "COLUMN[:TYPE]", "store a column as text, int, float, bool, list or label"
        ),
        "columns": Option("source.columns", "list", "A,B,...", "names for a file with no header"),
        "text_encoding": Option(
            "source.text_encoding",
            "text",
            "NAME",
            "of every text file, and of names in a zip (UTF-8)",
        ),
        "limit": Option("source.limit", "int", "N", "a trial run on N rows of the shuffled order"),
        "range": Option("source.range", "text", "START:STOP", "only these rows, counted from 0"),
        "max_file_mb": Option(
            "source.max_file_mb", "int", "N", "largest source file (1024), or download (64)"
        ),
        "sha256": Option("source.sha256", "text", "COLUMN", "reject a file with another digest"),
        "duplicates": Option(
            "source.duplicates",
            "word",
            "identical|keep|together|drop",
            "hold identical files in one split (default), or not; near copies too; or keep the "
            "best",
        ),
        "max_per_label": Option(
            "source.max_per_label", "int", "N", "leave out a class's rows past this many"
        ),
    },
    "labels": {
        "labels": Option("labels.file", "path", "FILE", "a vocabulary, or an earlier dataset"),
        "rename_label": Option(
            "labels.rename", "list", "OLD=NEW", "rename a class, or merge it into another"
        ),
        "label_encoding": Option(
            "<label>.one_hot",
            "word",
            "KIND",
            "index, one-hot, tensor, one-hot-tensor, or float for regression",
        ),
        "multi_label": Option(
            "<label>.separator", "text", "SEPARATOR", "cells hold several labels"
        ),
    },
    "images": {
        "resize": Option(
            "<image>.resize",
            "word",
            "MODE",
            "short:384, long:512, 331x331, crop:224, pad:512 or buckets:1024",
        ),
        "upscale": Option("<image>.upscale", "switch", "", "let short, long and buckets enlarge"),
        "filter": Option(
            "<image>.filter", "word", "NAME", "lanczos (default), bicubic, bilinear, box or nearest"
        ),
        "resizer": Option(
            "<image>.resizer",
            "word",
            "NAME",
            "fast (default), or pillow: a full decode and no SIMD",
        ),
        "encoding": Option(
            "<image|array>.encoding", "word", "NAME", "jpeg (default), png, webp, raw or tensor"
        ),
        "quality": Option("<image>.quality", "int", "N", "of JPEG and WebP (90)"),
        "reencode": Option("<image>.reencode", "switch", "", "never keep a JPEG's own encoding"),
        "keep_metadata": Option(
            "<image>.keep_metadata",
            "switch",
            "",
            "leave EXIF, GPS and the like in a JPEG that is kept",
        ),
        "min_side": Option("<image>.min_side", "int", "N", "leave out images with a shorter side"),
        "max_aspect": Option(
            "<image>.max_aspect", "float", "RATIO", "leave out more oblong images"
        ),
        "max_pixels": Option("<image>.max_pixels", "int", "N", "reject larger images (150000000)"),
    },
    "shaping the pixels": {
        "channels": Option("<image>.channels", "int", "1|3", "1 stores grey"),
        "window": Option(
            "<image>.window",
            "word",
            "minmax|2%,98%|LOW,HIGH",
            "bring 16-bit and float images to 8 bits",
        ),
        "frames": Option(
            "<image>.frames",
            "word",
            "first|all|every:N|Nfps",
            "a record for each such frame of a video, GIF or DICOM file, or page of a TIFF",
        ),
        "crop": Option(
            "<image>.crop", "text", "XMIN,YMIN,XMAX,YMAX", "cut to the box in these columns"
        ),
        "crop_margin": Option(
            "<image>.crop_margin", "text", "N|P%", "pixels, or a share of the box, on each side"
        ),
        "tile": Option("<tile>.size", "int", "N", "a record for each tile of N x N pixels"),
        "tile_overlap": Option("<tile>.overlap", "int", "N", "pixels that neighbours share (0)"),
        "skip_empty_tiles": Option(
            "<tile>.skip_empty", "switch", "", "those with no box or mask, or else flat ones"
        ),
        "transform": Option(
            "<image>.transform", "text", "FILE.py:FUNCTION", "your own step, before the resize"
        ),
    },
    "arrays, boxes and masks": {
        "stats": Option(
            "<array>.stats", "path", "FILE", "normalise with the output of stats --json"
        ),
        "mask": Option(
            "<mask>.from", "text", "COLUMN|TEMPLATE|FOLDER", "default: a column named mask"
        ),
        "mask_threshold": Option(
            "<mask>.threshold",
            "word",
            "N|off",
            "greys from N up are 1, and the rest 0 (128 if binary)",
        ),
        "colour_map": Option("<mask>.colours", "path", "FILE", "from colours to classes"),
        "rle": Option(
            "<mask>.rle", "word", "columns|rows", "the direction of a table's run lengths"
        ),
        "box_format": Option(
            "source.box_format", "word", "xyxy|xywh|cxcywh", "of the source's boxes, or of --crop"
        ),
        "clip_boxes": Option(
            "<boxes|instances>.clip", "switch", "", "many boxes are meant to pass the image's edge"
        ),
    },
    "splits": {
        "split": Option("splits.ratios", "text", "NAME=SHARE,...", "such as train=0.8,val=0.2"),
        "folds": Option("splits.folds", "int", "K", "splits fold0, fold1, ..."),
        "stratify": Option(
            "splits.stratify", "switch", "", "give each split its share of each label"
        ),
        "group": Option(
            "splits.group",
            "text",
            "COLUMN|TEMPLATE",
            "keep rows together, such as by '{path|parent}'",
        ),
        "split_column": Option("splits.column", "text", "COLUMN", "default: a column named split"),
    },
    "shards": {
        "format": Option(
            "shards.format",
            "word",
            "NAME",
            "tfrecord (default), arrayrecord, webdataset or parquet",
        ),
        "records_per_shard": Option("shards.records", "int", "N", "default: about 100-200 MB"),
        "shards": Option("shards.count", "int", "N", "shards in each split"),
        "batch": Option("shards.batch", "int", "N", "samples in each record"),
        "seed": Option("seed", "int", "N", "of the shuffle and the splits (0)"),
        "no_shuffle": Option("shards.shuffle", "switch", "", "keep the manifest's order"),
        "name": Option(
            "shards.name",
            "text",
            "TEMPLATE|kaggle|tfds",
            "fields: split, shard, shards, count, size",
        ),
        "compression": Option("shards.compression", "word", "gzip|zlib", "default: none"),
        "index": Option("shards.index", "switch", "", "write DALI-style index files"),
    },
}

RECIPE_OPTIONS = {name: option for group in GROUPS.values() for name, option in group.items()}
