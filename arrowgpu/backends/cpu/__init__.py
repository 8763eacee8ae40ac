"""The back end for machines without a GPU: NumPy and BLAS."""
