"""Distances, eligible rows and keeping the k best, on a GPU."""
