"""The output folder: shards, their receipts, and the files that finish a dataset."""
