"""Linear algebra down the rows: accumulate by block, then solve."""
