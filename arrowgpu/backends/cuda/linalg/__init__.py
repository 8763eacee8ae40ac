"""The sums and products behind PCA and Ridge, on a GPU."""
