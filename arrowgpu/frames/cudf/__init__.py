"""cuDF frames and series."""
