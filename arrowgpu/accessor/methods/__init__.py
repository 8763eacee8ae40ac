"""The signatures and docstrings of `.gpuvec`, as mixins."""
