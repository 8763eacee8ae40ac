from tests.filters.carriers import carrier

__all__ = ["carrier"]
