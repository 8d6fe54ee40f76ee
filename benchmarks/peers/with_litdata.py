"""LitData's `optimize` over Pillow's Lanczos, on a process for each core, into its own chunks."""

import io
import os
import sys
import tempfile
from pathlib import Path

from common import CORES, QUALITY, arguments, target_size
from PIL import Image, ImageOps


def convert(row):
    (path, label), mode = row, sys.argv[3]
    data = Path(path).read_bytes()
    if mode != "copy":
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
        image = image.resize(target_size(*image.size), Image.Resampling.LANCZOS)
        image.save(buffer := io.BytesIO(), mode, quality=QUALITY)
        data = buffer.getvalue()
    return {"image": data, "id": os.path.basename(path), "label": label}


if __name__ == "__main__":
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    import litdata

    rows, out, mode = arguments()
    if mode == "unpack":
        for sample in litdata.StreamingDataset(str(out)):
            (out / f"{sample['id']}.stored").write_bytes(sample["image"])
    else:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["DATA_OPTIMIZER_CACHE_FOLDER"] = cache
            litdata.optimize(convert, rows, str(out), num_workers=CORES, chunk_bytes="64MB")
