"""A snapshot as parameters and arrays, and back. docs/internals/formats.md describes them."""

from math import prod
from typing import Any

import numpy as np

from arrowgpu.backends.placement import work_device
from arrowgpu.index import kinds, originals
from arrowgpu.index.body import PLACES, Body
from arrowgpu.index.originals import working_on
from arrowgpu.index.snapshot import Snapshot
from arrowgpu.index.stored import Stored, damaged
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.sparse_csr import Csr, index_type
from arrowgpu.vectors.tokens import Tokens
from arrowgpu.vectors.value_types import REAL_TYPES

VERSION = 2
_INT64_MAX = 2**63 - 1
_MOST_CELL_VALUES = 2**31 - 1


def version_of(snapshot: Snapshot) -> int:
    """The oldest that can hold it, so that older releases open what they can search."""
    return VERSION if snapshot.body.metric is Metric.MAXSIM else 1


def taken_apart(snapshot: Snapshot) -> Stored:
    body = snapshot.body
    structure, rows = body.on_host()
    postponed = snapshot.postponed
    if postponed is not None:
        postponed = {
            name: int(value) for name, value in postponed.items() if isinstance(value, int | np.integer)
        }
    parameters = {
        "kind": body.structure.kind,
        "metric": body.metric.value,
        "effort": snapshot.effort,
        "originals": body.place,
        "postponed": postponed,
    }
    removed = np.empty(0, np.int64) if snapshot.removed is None else np.flatnonzero(snapshot.removed)
    with working_on(body.device):
        tail = originals.moved(snapshot.tail, "cpu")
    whole = Stored(parameters, {"removed": removed}).with_part("structure", structure)
    return whole.with_part("rows", _rows_apart(rows)).with_part("recent", _rows_apart(tail))


def put_together(stored: Stored, place: str | None) -> Snapshot:
    kind = kinds.kind_named(stored.choice("kind", kinds.KINDS))
    metric = Metric(stored.choice("metric", tuple(metric.value for metric in Metric)))
    saved_place = stored.choice("originals", PLACES)
    rows, tail = _rows_together(stored.part("rows")), _rows_together(stored.part("recent"))
    if (type(rows), rows.cell_shape, rows.dtype) != (type(tail), tail.cell_shape, tail.dtype):
        raise damaged("the recent rows differ in type from the rest")
    if isinstance(rows, Tokens) != (metric is Metric.MAXSIM):
        raise damaged("its rows are not of the layout that its metric reads")
    kinds.check_suits(kind, rows, metric)
    count, present = len(rows) + len(tail), originals.count_present(rows) + originals.count_present(tail)
    postponed = stored.parameters.get("postponed")
    if postponed is None:
        kinds.check_value_type(rows, metric)
    elif not isinstance(postponed, dict) or present or not originals.is_shapeless(rows):
        raise damaged("its building was postponed for want of rows, and it has some")
    removed = stored.bounded("removed", np.int64, (None,), 0, count - 1)
    effort = None if stored.parameters.get("effort") is None else stored.integer("effort", 1, _INT64_MAX)

    body = Body.restored(
        kind, stored.part("structure"), rows, metric, work_device("cpu"), place or saved_place
    )
    recent = (originals.moved(tail, body.rows.device),) if len(tail) else ()
    return Snapshot(body, "cpu", count, present, recent, None, effort, postponed).without(removed)


def _rows_apart(rows: Vectors | Tokens) -> Stored:
    nulls = np.empty(0, np.int64) if rows.valid is None else np.flatnonzero(~rows.valid)
    if isinstance(rows, Dense):
        return Stored({"layout": "dense"}, {"values": rows.values, "nulls": nulls})
    if isinstance(rows, Tokens):
        return Stored({"layout": "tokens"}, {"values": rows.matrix, "offsets": rows.offsets})
    offsets, indices, values = rows.csr
    arrays = {
        "offsets": offsets.astype(np.int64, copy=False),
        "indices": indices.astype(index_type(rows.dim, len(indices)), copy=False),
        "values": values,
    }
    return Stored({"layout": "sparse", "dim": rows.dim}, {**arrays, "nulls": nulls})


def _rows_together(stored: Stored) -> Any:
    values = stored.arrays.get("values")
    if values is None or values.dtype not in REAL_TYPES:
        raise damaged("its rows are missing, or hold no real numbers")
    layout = stored.choice("layout", ("dense", "sparse", "tokens"))
    if layout == "sparse":
        return _sparse_together(stored, values.dtype)
    if layout == "tokens":
        if values.ndim != 2 or (len(values) and not values.size):
            raise damaged(f"its tokens have the shape {values.shape}")
        count = max(0, len(stored.array("offsets", np.int64, (None,))) - 1)
        return Tokens.of_lengths(values, np.diff(stored.offsets("offsets", count, len(values))))
    if values.ndim < 2 or not 0 < prod(values.shape[1:]) <= _MOST_CELL_VALUES:
        raise damaged(f"its rows have the shape {values.shape}")
    return Dense(values, _valid(stored, len(values)))


def _sparse_together(stored: Stored, dtype: Any) -> Sparse:
    dim, values = stored.integer("dim", 1, _INT64_MAX), stored.array("values", dtype, (None,))
    count = max(0, len(stored.array("offsets", np.int64, (None,))) - 1)
    offsets, valid = stored.offsets("offsets", count, len(values)), _valid(stored, count)
    indices = stored.bounded("indices", index_type(dim, len(values)), (len(values),), 0, dim - 1)
    rises = np.ones(len(values) + 1, bool)
    rises[1:-1] = indices[1:] > indices[:-1]
    rises[offsets] = True
    if not rises.all() or (valid is not None and np.diff(offsets)[~valid].any()):
        raise damaged("a sparse row's indices do not rise, or a null row has some")
    return Sparse(Csr(offsets.astype(indices.dtype), indices, values), dim, valid)


def _valid(stored: Stored, count: int) -> np.ndarray | None:
    nulls = stored.bounded("nulls", np.int64, (None,), 0, count - 1)
    if not len(nulls):
        return None
    valid = np.ones(count, bool)
    valid[nulls] = False
    return valid
