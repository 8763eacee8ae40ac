"""Rows to and from Arrow's layouts."""
