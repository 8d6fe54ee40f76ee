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
        "layout": Option(
            "source.layout",
            "word",
            "NAME",
            "how the source is arranged, such as folders, coco or yolo (default: recognise it)",
        ),
        "annotations": Option(
            "source.annotations",
            "list",
            "NAME",
            "which annotation file or folder to use, where the source has several",
        ),
        "annotator": Option(
            "source.annotators",
            "list",
            "ID|EMAIL",
            "whose work counts where Label Studio's annotators disagree",
        ),
        "image": Option(
            "<image|array>.from",
            "text",
            "COLUMN|TEMPLATE",
            "the column that names each image, or a template such as '{id}.jpg'",
        ),
        "label": Option(
            "<label>.from",
            "text",
            "COLUMN[,...]",
            "the column of labels (default: the one with a usual name)",
        ),
        "no_label": Option("", "switch", "", "store no label, and give all boxes one class"),
        "caption": Option(
            "<caption>.from",
            "text",
            "COLUMN",
            "the column of captions (default: the one with a usual name)",
        ),
        "target": Option(
            "", "text", "COLUMN|FOLDER|left|right", "where the second picture of each pair is"
        ),
        "id": Option(
            "source.id",
            "text",
            "COLUMN",
            "the column of ids (default: a column named id, or else the path)",
        ),
        "keep": Option(
            "",
            "list",
            "COLUMN[:TYPE]",
            "also store this column, as text, int, float, bool, list or label",
        ),
        "columns": Option(
            "source.columns",
            "list",
            "A,B,...",
            "the names of the columns, for a table that has no header",
        ),
        "text_encoding": Option(
            "source.text_encoding",
            "text",
            "NAME",
            "the encoding of every text file, and of the names in a zip (default: UTF-8)",
        ),
        "limit": Option(
            "source.limit", "int", "N", "take only N rows, chosen at random, for a trial run"
        ),
        "range": Option(
            "source.range",
            "text",
            "START:STOP",
            "take only these rows of the source, counted from 0",
        ),
        "max_file_mb": Option(
            "source.max_file_mb",
            "int",
            "N",
            "reject a larger source file (default: 1024, or 64 for a download)",
        ),
        "sha256": Option(
            "source.sha256",
            "text",
            "COLUMN",
            "reject a file whose SHA-256 is not the one in this column",
        ),
        "duplicates": Option(
            "source.duplicates",
            "word",
            "identical|keep|together|drop",
            "identical (the default) keeps equal files in one split, and together does so for "
            "near copies too; drop keeps only the best copy, and keep ignores copies",
        ),
        "max_per_label": Option(
            "source.max_per_label", "int", "N", "take at most this many rows of each class"
        ),
    },
    "labels": {
        "labels": Option(
            "labels.file",
            "path",
            "FILE",
            "take the labels' names and numbers from this file, or from an earlier dataset",
        ),
        "rename_label": Option(
            "labels.rename", "list", "OLD=NEW", "rename a class, or merge it into another"
        ),
        "label_encoding": Option(
            "<label>.one_hot",
            "word",
            "KIND",
            "store labels as index (the default), one-hot, tensor, one-hot-tensor, or as float "
            "for regression",
        ),
        "multi_label": Option(
            "<label>.separator",
            "text",
            "SEPARATOR",
            "a cell may hold several labels, with this between them",
        ),
    },
    "images": {
        "resize": Option(
            "<image>.resize",
            "word",
            "MODE",
            "short:384, long:512, 331x331, crop:224, pad:512 or buckets:1024 (default: keep the "
            "size)",
        ),
        "upscale": Option(
            "<image>.upscale",
            "switch",
            "",
            "let the modes short, long and buckets enlarge a small image",
        ),
        "filter": Option(
            "<image>.filter",
            "word",
            "NAME",
            "resize with lanczos (the default), bicubic, bilinear, box or nearest",
        ),
        "resizer": Option(
            "<image>.resizer",
            "word",
            "NAME",
            "fast (the default), or pillow for a full decode and Pillow's own resize",
        ),
        "encoding": Option(
            "<image|array>.encoding",
            "word",
            "NAME",
            "store images as jpeg (the default), png, webp, raw or tensor",
        ),
        "quality": Option(
            "<image>.quality",
            "int",
            "N",
            "the quality of JPEG and WebP, from 1 to 100 (default: 90)",
        ),
        "reencode": Option(
            "<image>.reencode", "switch", "", "encode a JPEG anew even if it needs no change"
        ),
        "keep_metadata": Option(
            "<image>.keep_metadata",
            "switch",
            "",
            "leave EXIF, GPS and the like in a JPEG that needs no change",
        ),
        "min_side": Option(
            "<image>.min_side", "int", "N", "leave out images that have a side shorter than this"
        ),
        "max_aspect": Option(
            "<image>.max_aspect",
            "float",
            "RATIO",
            "leave out images whose long side is more than RATIO times the short one",
        ),
        "max_pixels": Option(
            "<image>.max_pixels",
            "int",
            "N",
            "reject images with more pixels than this (default: 150000000)",
        ),
    },
    "shaping the pixels": {
        "channels": Option(
            "<image>.channels", "int", "1|3", "store grey (1) or colour (3, the default)"
        ),
        "window": Option(
            "<image>.window",
            "word",
            "minmax|2%,98%|LOW,HIGH",
            "the range of a 16-bit or float image that is spread over 8 bits",
        ),
        "frames": Option(
            "<image>.frames",
            "word",
            "first|all|every:N|Nfps",
            "which frames of a video, GIF or DICOM file, or pages of a TIFF, become records",
        ),
        "crop": Option(
            "<image>.crop",
            "text",
            "XMIN,YMIN,XMAX,YMAX",
            "cut each image to the box in these four columns",
        ),
        "crop_margin": Option(
            "<image>.crop_margin",
            "text",
            "N|P%",
            "widen that box on each side, by pixels or by a share of its size",
        ),
        "tile": Option(
            "<tile>.size",
            "int",
            "N",
            "cut each image into tiles of N x N pixels, and store each as a record",
        ),
        "tile_overlap": Option(
            "<tile>.overlap",
            "int",
            "N",
            "how many pixels two neighbouring tiles share (default: 0)",
        ),
        "skip_empty_tiles": Option(
            "<tile>.skip_empty",
            "switch",
            "",
            "leave out tiles that have no box or mask, or blank ones if the source has neither",
        ),
        "transform": Option(
            "<image>.transform",
            "text",
            "FILE.py:FUNCTION",
            "run your own function on each image, before it is resized",
        ),
    },
    "arrays, boxes and masks": {
        "stats": Option(
            "<array>.stats",
            "path",
            "FILE",
            "normalise arrays with the means and variances that `stats --json` wrote",
        ),
        "mask": Option(
            "<mask>.from",
            "text",
            "COLUMN|TEMPLATE|FOLDER",
            "where each image's mask is (default: a column named mask)",
        ),
        "mask_threshold": Option(
            "<mask>.threshold",
            "word",
            "N|off",
            "greys from N up become class 1 and the rest 0 (default: 128, for black and white "
            "masks)",
        ),
        "colour_map": Option(
            "<mask>.colours",
            "path",
            "FILE",
            "a file that says which class each colour in the masks stands for",
        ),
        "rle": Option(
            "<mask>.rle",
            "word",
            "columns|rows",
            "whether a table's run lengths go down the columns or along the rows",
        ),
        "box_format": Option(
            "source.box_format",
            "word",
            "xyxy|xywh|cxcywh",
            "what the four numbers of a box mean, in the source or in --crop",
        ),
        "clip_boxes": Option(
            "<boxes|instances>.clip",
            "switch",
            "",
            "accept that many boxes pass the image's edge, and clip them",
        ),
    },
    "splits": {
        "split": Option(
            "splits.ratios",
            "text",
            "NAME=SHARE,...",
            "divide the rows into these splits, such as train=0.8,val=0.2",
        ),
        "folds": Option(
            "splits.folds", "int", "K", "divide the rows into K splits named fold0, fold1 and so on"
        ),
        "stratify": Option(
            "splits.stratify", "switch", "", "give each split its share of each label"
        ),
        "group": Option(
            "splits.group",
            "text",
            "COLUMN|TEMPLATE",
            "keep rows with the same value in one split, such as patient or '{path|parent}'",
        ),
        "split_column": Option(
            "splits.column",
            "text",
            "COLUMN",
            "the column that names each row's split (default: a column named split)",
        ),
    },
    "shards": {
        "format": Option(
            "shards.format",
            "word",
            "NAME",
            "write tfrecord (the default), arrayrecord, webdataset or parquet",
        ),
        "records_per_shard": Option(
            "shards.records",
            "int",
            "N",
            "how many records a shard holds (default: those of up to 200 MB)",
        ),
        "shards": Option("shards.count", "int", "N", "how many shards each split gets"),
        "batch": Option("shards.batch", "int", "N", "put this many samples into each record"),
        "seed": Option(
            "seed", "int", "N", "the seed of the shuffle and of the splits (default: 0)"
        ),
        "no_shuffle": Option(
            "shards.shuffle", "switch", "", "store the records in the source's order"
        ),
        "name": Option(
            "shards.name",
            "text",
            "TEMPLATE|kaggle|tfds",
            "how shards are named, from the fields split, shard, shards, count and size",
        ),
        "compression": Option(
            "shards.compression", "word", "gzip|zlib", "compress the shards (default: do not)"
        ),
        "index": Option(
            "shards.index",
            "switch",
            "",
            "also write the index files that DALI and the tfrecord package read",
        ),
    },
}

RECIPE_OPTIONS = {name: option for group in GROUPS.values() for name, option in group.items()}
