"""Expressions, reductions, gather and scatter on the CPU."""
