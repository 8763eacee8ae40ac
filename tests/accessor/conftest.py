from tests.libraries import arrow_library, indexed_library, library
from tests.transfers import transfers

__all__ = ["arrow_library", "indexed_library", "library", "transfers"]
