"""Clustering, written once over the back end."""
