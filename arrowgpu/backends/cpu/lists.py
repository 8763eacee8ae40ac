"""The CPU's `ListOperations`."""

from collections.abc import Iterable

from arrowgpu.backends.cpu.lists_codes import ListCodes, framed
from arrowgpu.backends.cpu.lists_search import ListSearch
from arrowgpu.backends.lists import Layout
from arrowgpu.vectors.dense import Dense

__all__ = ["coded", "framed"]


def coded(layout: Layout, blocks: Iterable[tuple[int, Dense]]) -> ListSearch:
    return ListSearch(ListCodes(layout, blocks))
