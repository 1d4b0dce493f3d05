"""Writing files without losing any: the one guard, the stamps that it reads, and atomic writes."""
