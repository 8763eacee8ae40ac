"""Exact search of dense rows on a GPU."""
