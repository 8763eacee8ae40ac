"""Serving tables over Arrow Flight."""
