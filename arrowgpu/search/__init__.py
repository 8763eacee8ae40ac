"""Exact search over rows of vectors, and what is made of its hits. Results are row positions."""
