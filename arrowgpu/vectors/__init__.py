"""Rows of vectors on either device, their validity, and the copies derived from them."""
