"""``.gpuvec`` on Dask's frames and series."""
