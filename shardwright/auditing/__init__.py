"""The audit: whether a dataset is good, where validation asks whether it is intact."""
