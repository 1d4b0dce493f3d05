"""Image files into pixels: the one reader, and the rules for photos, masks and maps."""
