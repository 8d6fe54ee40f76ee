"""Copies a dataset's stored JPEGs and labels into LitData's chunks of 64 MB."""

import sys

from litdata.streaming.cache import Cache

from shardwright.dataset import selection
from shardwright.dataset.stored import StoredDataset

chunks = Cache(sys.argv[2], chunk_bytes="64MB")
for number, (_, fields) in enumerate(selection.samples(StoredDataset.of(sys.argv[1]), None)):
    chunks[number] = {"image": fields["image"].values[0], "label": fields["label"].values[0]}
chunks.done()
chunks.merge()
