"""Exact search over rows of vectors. Results are row positions."""
