"""Feeds batches from a dataset to Grain, as a JAX training loop would take them.

Usage: python feed_grain.py DATASET
"""

import sys

import grain

import shardwright

source = shardwright.open(sys.argv[1]).source(resize="crop:32", scale="0-1", flip=True, pairs=True)
for images, labels in grain.MapDataset.source(source).shuffle(seed=0).batch(16).to_iter_dataset():
    print(images.shape, images.dtype, labels)
