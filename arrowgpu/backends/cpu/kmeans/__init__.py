"""The k-means steps on the CPU."""
