"""The kind of index that walks a graph of near rows, which cuVS builds and searches."""

from importlib import import_module
from typing import Any, ClassVar, Self

import numpy as np

from arrowgpu.backends.cuda.runtime import availability
from arrowgpu.backends.placement import move_array
from arrowgpu.errors import DeviceError, InvalidValueError, MissingPackageError, unsupported_release
from arrowgpu.index import originals
from arrowgpu.index.kinds import whole_option
from arrowgpu.index.stored import Stored, damaged
from arrowgpu.index.structure import Answer, SearchTask
from arrowgpu.metrics import Metric
from arrowgpu.vectors.arrays import Array, namespace
from arrowgpu.vectors.dense import Dense

FEWEST_NODES = 2048
MOST_ROWS = 2**31 - 1
_DEGREE_BOUNDS = 16, 128
_DEFAULT_DEGREE = 64
_DEFAULT_EFFORT = 128
_LARGEST_K = 256


class Cagra:
    """Nodes are the rows that are not null, in order. With no graph, every search is exact.

    Where cuVS cannot run, `edges` are only kept, on the host, and may cover the first nodes alone.
    """

    kind: ClassVar[str] = "cagra"
    options: ClassVar[tuple[str, ...]] = ("graph_degree",)
    most_effort = 1024
    wants_originals_near = True

    def __init__(
        self, metric: Metric, device: str, degree: int, edges: Array | None, graph: Any = None
    ) -> None:
        self._metric, self._device, self._degree = metric, device, degree
        self._edges, self.graph = edges, graph

    @classmethod
    def build(cls, rows: Dense, metric: Metric, device: str, **options: Any) -> Self:
        degree = whole_option("graph_degree", options.get("graph_degree", _DEFAULT_DEGREE), *_DEGREE_BOUNDS)
        _graphs(device)
        return cls(metric, device, degree, None).extended(rows, 0)

    @classmethod
    def restored(cls, stored: Stored, rows: Dense, metric: Metric, device: str) -> Self:
        degree = stored.integer("graph_degree", *_DEGREE_BOUNDS)
        nodes = len(stored.array("edges", np.uint32, (None, degree)))
        edges = stored.bounded("edges", np.uint32, (nodes, degree), 0, nodes - 1)
        if nodes and not FEWEST_NODES <= nodes <= originals.count_present(rows):
            raise damaged(f"its graph has {nodes:,} nodes for {originals.count_present(rows):,} rows")
        return cls(metric, device, degree, edges if nodes else None).extended(rows, len(rows))

    def stored(self) -> Stored:
        edges = np.empty((0, self._degree), np.uint32) if self._edges is None else self._edges
        return Stored({"graph_degree": self._degree}, {"edges": edges})

    def extended(self, rows: Dense, start: int) -> Self:
        if len(rows) > MOST_ROWS:
            raise InvalidValueError(f"a graph holds at most {MOST_ROWS:,} rows, not {len(rows):,}; use 'ivf'")
        nodes = originals.count_present(rows)
        if nodes < FEWEST_NODES or self._device == "cpu":
            return self
        try:
            graphs = _graphs(self._device)
        except MissingPackageError:
            return self
        points = graphs.Points(rows, self._metric)
        if self._edges is not None and len(self._edges) == nodes:
            edges = move_array(self._edges, self._device)
        else:
            # cuVS can extend a graph, but links the new rows so poorly to each other that recall falls.
            edges = graphs.built_edges(points, self._degree)
        graph = None if edges is None else graphs.CagraGraph(edges, points)
        return type(self)(self._metric, self._device, self._degree, edges, graph)

    def thinned(self, rows: Dense, kept: np.ndarray) -> Self:
        return type(self)(self._metric, self._device, self._degree, None).extended(rows, 0)

    def for_tuning(self, positions: np.ndarray, rows: Dense) -> Self:
        """The same graph at its least thorough, with no edge that leads to the rows at `positions`."""
        if self.graph is None:
            return self
        edges, xp = self.graph.edges, namespace(self.graph.edges)
        is_held = np.zeros(len(rows), bool)
        is_held[positions] = True
        leads_there = move_array(is_held[originals.present(rows)], self._device)[edges]
        edges = xp.where(
            leads_there, move_array(np.arange(len(edges), dtype=np.uint32)[:, None], self._device), edges
        )
        graph = type(self.graph)(edges, self.graph.points, as_many=True)
        return type(self)(self._metric, self._device, self._degree, edges, graph)

    def search(self, originals: Dense, task: SearchTask) -> Answer:
        return Answer(self.graph.search(task.queries, task.k, task.effort, task.allowed))

    def default_effort(self, k: int) -> int:
        return max(_DEFAULT_EFFORT, 2 * k)

    def share_scanned(self, effort: int) -> float:
        """A step of the walk meets about half as many new nodes as it has edges."""
        if self.graph is None or effort >= self.most_effort:
            return 1.0
        return effort * self._degree / 2 / len(self.graph.edges)

    @property
    def largest_k(self) -> int:
        return 0 if self.graph is None else _LARGEST_K

    @property
    def settings(self) -> dict[str, Any]:
        return {"graph_degree": self._degree}

    @property
    def nbytes(self) -> int:
        return 0 if self.graph is None else self.graph.edges.nbytes + self.graph.points.nbytes


def _graphs(device: str) -> Any:
    """The module that calls cuVS."""
    try:
        import_module("cuvs")
    except (ImportError, OSError) as error:
        driver = availability.driver_version()
        extra = "cuvs-cu12 or cuvs-cu13" if driver is None else f"cuvs-cu{min(max(driver[0], 12), 13)}"
        raise MissingPackageError(
            f"the kind 'cagra' needs a GPU and cuVS, which cannot be imported ({error}); "
            f"install arrowgpu's {extra} extra, or use 'ivf', which needs neither"
        ) from None
    if device == "cpu":
        reason = availability.why_unusable() or "the option device is 'cpu'"
        raise DeviceError(f"the kind 'cagra' needs a GPU ({reason}); 'ivf' also runs on a CPU")
    try:
        return import_module("arrowgpu.backends.cuda.cagra.cuvs_calls")
    except (ImportError, OSError) as error:
        raise unsupported_release("cuvs", error, "use 'ivf', which does not need it") from error
