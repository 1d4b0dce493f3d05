"""`sod sweep`: many runs, their scores, and one report."""
