"""CAGRA graphs: every call that is made to cuVS."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cupy
import numpy as np
from cuvs.common import Resources
from cuvs.common.exceptions import CuvsException

# By name, so that a release without one of them is refused at this import.
from cuvs.neighbors.cagra import IndexParams, SearchParams, build, from_graph, search
from cuvs.neighbors.filters import from_bitset

from arrowgpu.backends.cuda.cagra.points import Points
from arrowgpu.backends.cuda.runtime.memory import scratch
from arrowgpu.backends.protocol import Neighbours
from arrowgpu.errors import DeviceError

_SIGNS_OF_NO_MEMORY = "out_of_memory", "bad_alloc", "out of memory"
_SIGN_OF_NO_GRAPH = "invalid or duplicated neighbor"
_FEWEST_SPARE = 6
_WIDEST_IN_ONE_BLOCK = 512
_ERRORS_ONLY = 4
_log_level = threading.Lock()


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.resources: dict[int, Any] = {}


_own = _PerThread()


@contextmanager
def _in_cuvs() -> Iterator[Any]:
    """cuVS works on a stream of its own, so each side waits for the other."""
    device = cupy.cuda.runtime.getDevice()
    cupy.cuda.get_current_stream().synchronize()
    try:
        if device not in _own.resources:
            _own.resources[device] = Resources()
        yield _own.resources[device]
        _own.resources[device].sync()
    except CuvsException as error:
        said = str(error).partition("\nObtained")[0].strip()
        if not any(sign in said for sign in _SIGNS_OF_NO_MEMORY):
            raise DeviceError(f"cuVS failed ({said}); the kinds 'ivf' and 'flat' do not need it") from error
        # It has another allocator, which cannot use what CuPy's keeps.
        cupy.get_default_memory_pool().free_all_blocks()
        raise MemoryError(f"in cuVS: {said}") from None


@contextmanager
def _quietly() -> Iterator[None]:
    """cuVS prints warnings about its own empty index whenever it is given rows. Only C can turn them off."""
    try:
        library = ctypes.CDLL("libcuvs_c.so")
        get_level, set_level = library.cuvsGetLogLevel, library.cuvsSetLogLevel
    except (OSError, AttributeError):
        yield
        return
    with _log_level:
        level = get_level()
        set_level(max(level, _ERRORS_ONLY))
        try:
            yield
        finally:
            set_level(level)


class CagraGraph:
    """`edges` are uint32, a row for each of the `points`. cuVS reads both in place.

    It walks more thoroughly for a few queries than for many, unless told to do all `as_many`.
    """

    def __init__(self, edges: cupy.ndarray, points: Points, as_many: bool = False) -> None:
        self.edges, self.points, self._as_many = edges, points, as_many
        with _quietly(), _in_cuvs() as resources:
            self.index = from_graph(edges, points.matrix, points.compared_by, resources=resources)

    def search(self, queries: cupy.ndarray, k: int, effort: int, allowed: cupy.ndarray | None) -> Neighbours:
        # cuVS ranks in float32, so a few more than k are ranked again.
        shape = len(queries), k + max(_FEWEST_SPARE, k // 4)
        asked, nodes, scores = (
            self.points.asked(queries),
            scratch(shape, np.uint32),
            scratch(shape, np.float32),
        )
        width = max(effort, shape[1])
        algorithm = "single_cta" if self._as_many and width <= _WIDEST_IN_ONE_BLOCK else "auto"
        passing = None if allowed is None else from_bitset(self.points.bits_of(allowed))
        with _in_cuvs() as resources:
            settings = SearchParams(itopk_size=width, algo=algorithm)
            search(
                settings,
                self.index,
                asked.points,
                shape[1],
                nodes,
                scores,
                resources=resources,
                filter=passing,
            )
        return self.points.ranked(nodes, asked, k, allowed)


def built_edges(points: Points, degree: int) -> cupy.ndarray | None:
    """None if too many points are alike for a graph to be made of them."""
    settings = IndexParams(
        metric=points.compared_by,
        graph_degree=degree,
        intermediate_graph_degree=2 * degree,
        build_algo="nn_descent",
    )
    try:
        with _quietly(), _in_cuvs() as resources:
            index = build(settings, points.matrix, resources=resources)
    except DeviceError as error:
        if _SIGN_OF_NO_GRAPH in str(error):
            return None
        raise
    return _edges_of(index)


def _edges_of(index: Any) -> cupy.ndarray:
    """A copy, in which every edge is sure to end at a node."""
    theirs = cupy.asarray(index.graph)
    edges = cupy.minimum(theirs, np.uint32(len(theirs) - 1))
    cupy.cuda.get_current_stream().synchronize()
    return edges
