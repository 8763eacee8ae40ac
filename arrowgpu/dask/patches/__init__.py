"""Everything that replaces or reaches into Dask's own code."""
