"""The CPU's `IvfOperations`."""

from collections.abc import Iterable

from arrowgpu.backends.cpu.ivf.quantize import IvfCodes, framed
from arrowgpu.backends.cpu.ivf.search import IvfSearch
from arrowgpu.backends.ivf import Layout
from arrowgpu.vectors.dense import Dense

__all__ = ["framed", "quantized"]


def quantized(layout: Layout, blocks: Iterable[tuple[int, Dense]]) -> IvfSearch:
    return IvfSearch(IvfCodes(layout, blocks))
