import pytest

from arrowgpu.backends.cpu import cells
from arrowgpu.backends.cpu.kmeans import dense
from arrowgpu.backends.cpu.knn import layout, scan


@pytest.fixture
def small_cells(monkeypatch):
    """Any column of 64 rows or more gets cells, whether or not they repay."""
    monkeypatch.setattr(cells, "_cheapest_count", lambda apart, *_: len(apart))
    monkeypatch.setattr(cells, "_ROWS_PER_SQUARED_CENTRE", 1)
    monkeypatch.setattr(layout, "_FEWEST_ROWS_PER_CELL", 2)
    monkeypatch.setattr(scan, "_QUERIES_PER_CENTRE", 1)
    monkeypatch.setattr(dense, "_CENTRES_PER_CELL", 1)
