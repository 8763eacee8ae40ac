"""What a `(column, op, value)` triple means. The libraries, the readers and the server only carry it out."""
