"""The verbs as functions over an `Adapter`, which Flight and Dask call too."""
