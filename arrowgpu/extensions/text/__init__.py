"""Reading vectors that are written as text."""
