"""Readers of binary matrices: NumPy's files, and the fvecs and fbin families."""
