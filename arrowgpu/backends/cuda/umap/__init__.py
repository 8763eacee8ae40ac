"""UMAP on a GPU."""
