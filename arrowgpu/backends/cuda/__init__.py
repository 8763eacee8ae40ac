"""The CUDA back end. Only `availability` may be imported where CuPy is missing."""
