"""`.gpuvec`: each verb reads a column, calls one function and wraps the result."""

from typing import Any

from arrowgpu.accessor.expression import ExpressionAccessor, is_expression
from arrowgpu.accessor.frame import FrameAccessor
from arrowgpu.accessor.registration import register
from arrowgpu.accessor.series import SeriesAccessor
from arrowgpu.frames.libraries import adapt
from arrowgpu.frames.partitioned import is_partitioned
from arrowgpu.frames.range_labels import with_named_range


def gpuvec(data: Any) -> Any:
    """The ``.gpuvec`` accessor of a frame or a series, and of pyarrow's tables and arrays, which have none.

    Examples
    --------
    >>> import arrowgpu as ag, pyarrow as pa
    >>> table = pa.table({"word": ["east", "north"], "vector": [[1.0, 0.0], [0.0, 1.0]]})
    >>> ag.gpuvec(table).search([0, 2], k=1, columns="word").to_pylist()
    [{'word': 'north', '_distance': 1.0}]
    """
    if is_partitioned(data):
        return data.gpuvec
    if is_expression(data):
        return ExpressionAccessor(data)
    frame = adapt(data)
    if frame.is_series:
        return SeriesAccessor(data)
    return FrameAccessor(with_named_range(data) if frame.library == "pyarrow" else data)


# Each verb of a LazyFrame says to collect it first.
register(
    "gpuvec",
    {
        "DataFrame": FrameAccessor,
        "Series": SeriesAccessor,
        "LazyFrame": FrameAccessor,
        "Expr": ExpressionAccessor,
    },
)
