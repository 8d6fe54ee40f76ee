"""Writes a run's shards, accounts for its rows, and commits the dataset."""
