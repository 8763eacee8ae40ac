"""IVF on a GPU."""
