"""Scoring methods on datasets: the one path that evaluation and validation both use."""
