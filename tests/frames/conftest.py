from tests.libraries import library
from tests.transfers import transfers

__all__ = ["library", "transfers"]
