from tests.libraries import library

__all__ = ["library"]
