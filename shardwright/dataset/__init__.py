"""A dataset as it is stored: `dataset.json`, shard names, and files for other readers."""
