"""Folders of boxes and outlines, as annotation tools export them."""
