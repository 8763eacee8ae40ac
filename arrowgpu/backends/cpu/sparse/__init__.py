"""Exact search of sparse rows on the CPU."""
