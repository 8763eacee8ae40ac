import pytest

from arrowgpu.backends.cpu import cells, threads
from arrowgpu.backends.cpu.kmeans import dense
from arrowgpu.backends.cpu.knn import layout, scan


@pytest.fixture
def use_threads(monkeypatch):
    """Sets how many threads share the work, however little there is and whatever the machine has."""
    monkeypatch.setattr(threads, "_WORTH_THREADS", 0)
    return lambda count: monkeypatch.setattr(threads._BlasLimit, "_current", lambda _: count)


@pytest.fixture
def small_cells(monkeypatch):
    """Any column of 64 rows or more gets cells, whether or not they repay."""
    monkeypatch.setattr(cells, "_cheapest_count", lambda apart, *_: len(apart))
    monkeypatch.setattr(cells, "_ROWS_PER_SQUARED_CENTRE", 1)
    monkeypatch.setattr(layout, "_FEWEST_ROWS_PER_CELL", 2)
    monkeypatch.setattr(scan, "_QUERIES_PER_CENTRE", 1)
    monkeypatch.setattr(dense, "_CENTRES_PER_CELL", 1)
