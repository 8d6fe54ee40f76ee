"""The frames of videos, and the pages of the image files that hold several."""
