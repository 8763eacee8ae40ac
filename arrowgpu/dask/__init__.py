"""`.gpuvec` on Dask frames and series. It is imported when `dask.dataframe` is, and has no public names."""
