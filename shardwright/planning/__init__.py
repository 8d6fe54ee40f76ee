"""Decides which rows are kept, and gives each its label numbers, split, shard and position."""
