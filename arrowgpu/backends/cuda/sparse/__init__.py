"""Search and products of sparse rows on a GPU."""
