"""Files on disk -> decoded photos and masks -> datasets."""
