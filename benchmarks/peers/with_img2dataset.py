"""img2dataset from file:// URLs, on one process for each core, with its default filters."""

import math
from pathlib import Path

from common import CORES, QUALITY, SIDE, arguments
from img2dataset import download

if __name__ == "__main__":
    rows, out, mode = arguments()
    lines = (f"{Path(path).as_uri()},{Path(path).name},{label}\n" for path, label in rows)
    (out / "urls.csv").write_text("url,id,label\n" + "".join(lines))
    download(
        str(out / "urls.csv"),
        input_format="csv",
        save_additional_columns=["id", "label"],
        output_folder=str(out),
        output_format="tfrecord",
        image_size=SIDE,
        resize_mode="no" if mode == "copy" else "keep_ratio",
        disable_all_reencoding=mode == "copy",
        encode_format="png" if mode == "png" else "jpg",
        encode_quality=1 if mode == "png" else QUALITY,
        processes_count=CORES,
        thread_count=4,
        number_sample_per_shard=math.ceil(len(rows) / CORES),
        compute_hash=None,
        extract_exif=False,
        enable_wandb=False,
    )
