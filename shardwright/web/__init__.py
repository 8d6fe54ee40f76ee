"""Fetches the images that a manifest names by http and https addresses."""
