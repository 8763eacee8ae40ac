"""`.gpuvec` on Dask frames and series. It is imported when `dask.dataframe` is, and has no public names."""

# A worker may start with any module here. Loading Dask runs `registration`, which must not find it half made.
import dask.dataframe  # noqa: F401
