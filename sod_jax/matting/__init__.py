"""From a coarse map to an alpha matte and clean colours: arrays in, arrays out."""
