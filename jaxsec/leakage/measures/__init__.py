"""Counts, scores and statistics, in NumPy on the host."""
