"""The k-means steps on a GPU."""
