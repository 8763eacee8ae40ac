"""Maps of a column in few dimensions: UMAP's graph, its start and its layout."""
