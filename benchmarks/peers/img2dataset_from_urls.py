"""img2dataset with its default format and threads, on a process for each core."""

import json
import sys
from pathlib import Path

from common import CORES, QUALITY, SIDE
from img2dataset import download

if __name__ == "__main__":
    download(
        sys.argv[1],
        input_format="csv",
        save_additional_columns=["label"],
        output_folder=sys.argv[2],
        output_format="webdataset",
        image_size=SIDE,
        resize_mode="keep_ratio",
        encode_quality=QUALITY,
        processes_count=CORES,
        number_sample_per_shard=1000,
        compute_hash=None,
        extract_exif=False,
        enable_wandb=False,
    )
    counts = (json.loads(path.read_text()) for path in Path(sys.argv[2]).glob("*_stats.json"))
    print(f"Wrote {sum(one['successes'] for one in counts)} of")
