"""A k-d tree of a narrow column: building it, and exact search through it."""
