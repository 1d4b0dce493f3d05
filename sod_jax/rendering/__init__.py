"""The last stage: a photo and its map as a finished picture."""
