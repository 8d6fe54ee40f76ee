"""What the writers of all layouts share."""
