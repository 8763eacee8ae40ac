from tests.index.kinds import kind, probes
from tests.libraries import library

__all__ = ["kind", "library", "probes"]
