"""Expressions, reductions, gather and scatter on a GPU."""
