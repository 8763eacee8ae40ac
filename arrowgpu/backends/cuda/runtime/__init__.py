"""Compiling, launching, memory and transfers. Only `availability` may be imported without CuPy."""
