"""pandas frames and series."""
