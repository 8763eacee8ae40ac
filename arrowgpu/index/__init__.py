"""Indexes, and their saved form."""
