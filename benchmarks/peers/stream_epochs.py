"""Reads two shuffled epochs at crop:224 from a bucket, through a cache, and prints their times."""

import io
import json
import os
import sys
import time
import urllib.request

import numpy as np
import torch
from PIL import Image, ImageOps

name, cache, shards = sys.argv[1:]
HOST, BATCH = os.environ["STORAGE_EMULATOR_HOST"], 64
WORKERS = len(os.sched_getaffinity(0))


def cropped(data):
    image = Image.open(io.BytesIO(data))
    return torch.from_numpy(np.array(ImageOps.fit(image, (224, 224), Image.Resampling.BILINEAR)))


def ours():
    dataset = shardwright.open("gs://bench/tfrecord", cache_dir=cache, cache_size="5GB")
    data = dataset.torch(shuffle=True, resize="crop:224", pairs=True, batch=BATCH)
    return torch.utils.data.DataLoader(data, None, num_workers=WORKERS), data.set_epoch


def with_webdataset():
    count = int(shards)
    urls = [f"{HOST}/webdataset/train-{at:05d}-of-{count:05d}.tar" for at in range(count)]
    data = webdataset.WebDataset(urls, shardshuffle=100, cache_dir=cache).shuffle(1000)
    data = data.map(lambda one: (cropped(one["jpg"]), int(one["cls"]))).batched(BATCH)
    return torch.utils.data.DataLoader(data, None, num_workers=WORKERS), lambda _: None


def with_litdata():
    data = litdata.StreamingDataset(
        "gs://bench/litdata", cache_dir=cache, shuffle=True, transform=as_pair
    )
    return litdata.StreamingDataLoader(data, batch_size=BATCH, num_workers=WORKERS), lambda _: None


def as_pair(sample):
    return cropped(sample["image"]), sample["label"]


def requests():
    return json.load(urllib.request.urlopen(f"{HOST}/requests"))


if name == "Shardwright":
    import shardwright
elif name == "WebDataset":
    import webdataset
else:
    import litdata

started, before, results = time.perf_counter(), requests(), []
loader, set_epoch = {"Shardwright": ours, "WebDataset": with_webdataset, "LitData": with_litdata}[
    name
]()
for epoch in range(2):
    set_epoch(epoch)
    arrivals = [(time.perf_counter() - started, len(images)) for images, _ in loader]
    images = sum(count for _, count in arrivals)
    results.append([images, images / arrivals[-1][0], arrivals[0][0], requests() - before])
    started, before = time.perf_counter(), requests()
print(json.dumps(results))
