"""Served tables, in memory and on disk."""
