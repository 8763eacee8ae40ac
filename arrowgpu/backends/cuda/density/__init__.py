"""The steps of DBSCAN and HDBSCAN on a GPU."""
