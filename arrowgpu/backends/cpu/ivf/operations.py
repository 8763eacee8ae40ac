"""The CPU's `ListOperations`."""

from collections.abc import Iterable

from arrowgpu.backends.cpu.ivf.quantize import ListCodes, framed
from arrowgpu.backends.cpu.ivf.search import ListSearch
from arrowgpu.backends.ivf import Layout
from arrowgpu.vectors.dense import Dense

__all__ = ["coded", "framed"]


def coded(layout: Layout, blocks: Iterable[tuple[int, Dense]]) -> ListSearch:
    return ListSearch(ListCodes(layout, blocks))
