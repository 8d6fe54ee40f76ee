"""Images whose folders and file names give their labels, masks and splits."""
