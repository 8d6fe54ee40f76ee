"""Records that are converted again, and datasets that are merged."""
