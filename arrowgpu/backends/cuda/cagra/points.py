"""A column as the nodes of a graph: its own memory where cuVS can take that, else a copy that it can."""

from typing import NamedTuple

import cupy
import numpy as np

from arrowgpu.backends.cuda.runtime import transfer
from arrowgpu.backends.cuda.runtime.card import current_card
from arrowgpu.backends.cuda.runtime.constants import METRIC_CODES
from arrowgpu.backends.cuda.runtime.launch import blocks_for, kernel, variant
from arrowgpu.backends.cuda.runtime.memory import scratch
from arrowgpu.backends.cuda.topk.ranking import plan_ranking
from arrowgpu.backends.cuda.topk.results import unwritten
from arrowgpu.backends.protocol import Neighbours
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense

_SOURCE = "cagra/graph_search.cu"
# In the order of cagra/graph_search.cu.
_POINT_TYPES = tuple(map(np.dtype, ["float32", "float16", "int8", "uint8"]))
_ROW_ALIGNMENT = 16
_SAMPLED_ROWS = 1024
# cuVS compares rows by their products in float16 while it builds, so they must be of moderate size,
# and not far from the origin for their spread.
_SMALLEST, _LARGEST, _FARTHEST_CENTRE = 2.0**-10, 2.0**12, 8


class _Change(NamedTuple):
    """A point is `(vector - centre) * scale`, of the unit vector if `to_unit`."""

    centre: cupy.ndarray | None = None
    scale: float = 1.0
    to_unit: bool = False


class Asked(NamedTuple):
    points: cupy.ndarray
    exact: cupy.ndarray
    faithful: cupy.ndarray
    """False for a query that is unusable, or that no point stands for. It is given no hits."""


class Points:
    """`matrix` holds the rows that are not null, and `compared_by` names cuVS's metric for them."""

    def __init__(self, rows: Dense, metric: Metric) -> None:
        self._rows, self._metric = rows.matrix, metric
        present = np.arange(len(rows)) if rows.valid is None else np.flatnonzero(rows.valid)
        self._members = (
            None if len(present) == len(rows) else transfer.upload(present.astype(np.int32), rows.device)
        )
        sampled = present[np.linspace(0, len(present) - 1, min(len(present), _SAMPLED_ROWS)).astype(np.int64)]
        centre, spread = _centre_and_spread(transfer.download(rows.take(sampled).matrix), metric)
        self.is_shared = self._members is None and _can_share(self._rows, centre, spread)
        if self.is_shared:
            self.matrix, change = self._rows, _Change()
        else:
            if metric is Metric.COSINE:
                change = _Change(to_unit=True)
            else:
                change = _Change(transfer.upload(centre, rows.device) if centre.any() else None, 1 / spread)
            width = blocks_for(4 * rows.width, _ROW_ALIGNMENT) * _ROW_ALIGNMENT // 4
            self.matrix = scratch((len(present), width), np.float32)
            _make_points(self._rows, self._members, change, self.matrix, None, None)
        # The length of a query changes no ranking by cosine or dot.
        by_direction = metric in (Metric.COSINE, Metric.DOT) and self.matrix.dtype.kind == "f"
        self._query_change = _Change(to_unit=True) if by_direction else change
        by_cosine = "cosine" if self.is_shared else "sqeuclidean"
        self.compared_by = {Metric.DOT: "inner_product", Metric.COSINE: by_cosine}.get(metric, "sqeuclidean")

    def __len__(self) -> int:
        return len(self.matrix)

    @property
    def nbytes(self) -> int:
        return (0 if self.is_shared else self.matrix.nbytes) + (
            0 if self._members is None else self._members.nbytes
        )

    def asked(self, queries: cupy.ndarray) -> Asked:
        count = len(queries)
        asked = Asked(
            scratch((count, self.matrix.shape[1]), self.matrix.dtype),
            scratch(queries.shape, np.float64),
            scratch(count, bool),
        )
        _make_points(queries, None, self._query_change, *asked)
        return asked

    def bits_of(self, allowed: cupy.ndarray) -> cupy.ndarray:
        """A bit for each point, from a boolean for each row."""
        bits = scratch(blocks_for(len(self), 32), np.uint32)
        kernel(variant(_SOURCE, self._rows.dtype), "pack_allowed")(
            blocks_for(len(self), 256),
            256,
            allowed=allowed,
            members=self._members,
            bits=bits,
            nodes=len(self),
        )
        return bits

    def ranked(self, found: cupy.ndarray, asked: Asked, k: int, allowed: cupy.ndarray | None) -> Neighbours:
        """The rows of the k nearest among the points `found` for each query. k is at most 1,024."""
        count, plan = len(found), plan_ranking(current_card(), k, len(found))
        hits = unwritten(count, k)
        kernel(variant(_SOURCE, self._rows.dtype), "rank_nodes")(
            count,
            plan.threads,
            plan.shared_bytes,
            rows=self._rows,
            members=self._members,
            allowed=allowed,
            found=found,
            queries=asked.exact,
            faithful=asked.faithful,
            distances=hits.distances,
            positions=hits.positions,
            nodes=len(self),
            candidates=found.shape[1],
            width=self._rows.shape[1],
            metric=METRIC_CODES[self._metric],
            k=k,
            room=plan.room,
        )
        return hits


@np.errstate(all="ignore")
def _centre_and_spread(sample: np.ndarray, metric: Metric) -> tuple[np.ndarray, float]:
    """Medians, so that a few far rows do not crush the rest together."""
    wide = sample.astype(np.float64)
    is_shiftable = metric in (Metric.EUCLIDEAN, Metric.SQEUCLIDEAN)
    centre = np.nan_to_num(np.median(wide, axis=0)) if is_shiftable else np.zeros(wide.shape[1])
    reaches = np.abs(wide - centre).max(axis=1)
    reaches = reaches[(reaches > 1e-300) & (reaches < np.inf)]
    return centre, float(np.median(reaches)) if len(reaches) else 1.0


def _can_share(matrix: cupy.ndarray, centre: np.ndarray, spread: float) -> bool:
    if (
        matrix.dtype not in _POINT_TYPES
        or (matrix.data.ptr | matrix.shape[1] * matrix.itemsize) % _ROW_ALIGNMENT
    ):
        return False
    if matrix.dtype.kind != "f":
        return True
    is_centred = np.abs(centre).max() <= _FARTHEST_CENTRE * spread
    return bool(is_centred and spread >= _SMALLEST and -_LARGEST <= matrix.min() <= matrix.max() <= _LARGEST)


def _make_points(
    vectors: cupy.ndarray,
    members: cupy.ndarray | None,
    change: _Change,
    points: cupy.ndarray,
    exact: cupy.ndarray | None,
    faithful: cupy.ndarray | None,
) -> None:
    kernel(variant(_SOURCE, vectors.dtype), "make_points")(
        blocks_for(len(points), 4),
        128,
        vectors=vectors,
        members=members,
        centre=change.centre,
        points=points.view(np.uint8),
        exact=exact,
        faithful=faithful,
        scale=change.scale,
        count=len(points),
        width=vectors.shape[1],
        point_width=points.shape[1],
        point_type=_POINT_TYPES.index(points.dtype),
        to_unit=change.to_unit,
    )
