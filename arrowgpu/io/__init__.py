"""Files: one module a format, behind `read` and `write`."""
