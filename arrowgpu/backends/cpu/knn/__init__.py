"""Exact search of dense rows on the CPU."""
