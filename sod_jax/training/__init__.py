"""Training runs: set-up, the loop, and everything that a run keeps on disk."""
