"""Manifests: tables with a row for each image, box or run of pixels."""
