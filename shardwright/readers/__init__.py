"""Reads datasets, and anybody's TFRecords, back."""
