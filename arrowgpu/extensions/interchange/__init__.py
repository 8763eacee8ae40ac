"""Sharing memory with other array libraries."""
