"""Reading the arguments of an index's methods, from any library."""

from collections.abc import Set
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgpu.accessor.arguments.operands import read_array
from arrowgpu.accessor.arguments.queries import Queries, read_queries, read_sparse_queries, read_token_queries
from arrowgpu.accessor.arguments.where import allowed_rows
from arrowgpu.errors import ArrowGpuError, InvalidTypeError, InvalidValueError, UnknownColumnError, about
from arrowgpu.extensions.tensor_type import shape_text
from arrowgpu.frames.libraries import adapt
from arrowgpu.index import originals
from arrowgpu.index.snapshot import Snapshot
from arrowgpu.metrics import Metric
from arrowgpu.vectors.arrays import Array, to_host
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors


def index_queries(snapshot: Snapshot, query: Any) -> Queries:
    """Of the kind that the index's rows are."""
    rows = snapshot.body.rows
    if snapshot.body.metric is Metric.MAXSIM:
        return read_token_queries(query)
    if not isinstance(rows, Dense):
        return read_sparse_queries(query, rows.dim)
    return read_queries(query, rows.cell_shape if snapshot.postponed is None else None)


def added_rows(snapshot: Snapshot, vectors: Any) -> Vectors:
    own = snapshot.body.rows
    try:
        rows = index_queries(snapshot, vectors).rows
    except ArrowGpuError as error:
        error.args = (str(error).replace("query: ", "vectors: ", 1).replace("a query", "a vector"),)
        raise
    if not originals.count_present(rows):
        return originals.nulls_like(own, len(rows))
    if snapshot.postponed is not None:
        return rows
    if rows.width != own.width:
        raise InvalidValueError(
            f"expected vectors of {shape_text(own.cell_shape)} values, as the index's rows have, and found "
            f"{shape_text(rows.cell_shape)}; embed them with the same model. Nothing was added"
        )
    with about(f"the index holds {own.dtype}"):
        rows = rows.astype(own.dtype)
    return rows.reshape(own.cell_shape) if isinstance(rows, Dense) else rows


def allowed_positions(snapshot: Snapshot, where: Any) -> Array | None:
    if where is None:
        return None
    try:
        return allowed_rows(adapt(pa.nulls(snapshot.count)), where)
    except UnknownColumnError:
        raise InvalidTypeError(
            "an index has no columns to test, so where must be a boolean mask; for (column, op, value) "
            "triples, use df.gpuvec.search(..., using=index)"
        ) from None
    except InvalidValueError:
        if getattr(where, "ndim", 1) != 1:
            raise
        raise InvalidValueError(
            f"where has {len(where):,} values and the index has given out {snapshot.count:,} positions; "
            "give one boolean for each, removed ones included"
        ) from None


def read_positions(given: Any) -> np.ndarray:
    found = to_host(read_array(list(given) if isinstance(given, Set | range) else given, "positions"))
    if not found.size:
        return np.empty(0, np.int64)
    if found.dtype.kind not in "iu":
        raise InvalidTypeError(
            f"expected whole numbers as positions and found {found.dtype.name}; "
            "np.flatnonzero(mask) gives those of a mask"
        )
    return found.ravel()
