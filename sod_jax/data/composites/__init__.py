"""Generated pictures with exact alpha mattes, made from any set of photos and masks."""
