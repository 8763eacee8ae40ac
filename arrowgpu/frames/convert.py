"""Frames from one library to another, with the vector types that the libraries' own conversions lose.

The libraries convert the ordinary columns. Vector columns are set aside meanwhile, and put back after.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgpu.backends.cuda.runtime import availability
from arrowgpu.errors import ArrowGpuError, InvalidTypeError, InvalidValueError, MissingPackageError, about
from arrowgpu.extensions.arrow.polars_columns import from_polars, has_extension_types
from arrowgpu.frames import arrow_columns, other_columns
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.cudf import limits
from arrowgpu.frames.cudf.proxies import wrap_like
from arrowgpu.frames.libraries import adapt
from arrowgpu.frames.range_labels import with_named_range
from arrowgpu.vectors.kinds import Vectors


def to_pandas(data: Any) -> Any:
    """A frame or series of any supported library in pandas, with its vector columns typed.

    Lists of numbers become a tensor column if they are equally long. The vectors of a cuDF frame stay on the
    GPU, in the same memory: a write to either frame's is seen in the other. Whole numbers beside a null take
    pandas' nullable type, such as ``Int64``, so ids stay exact.

    Examples
    --------
    >>> import arrowgpu as ag, pyarrow as pa
    >>> ag.to_pandas(pa.table({"vector": [[0.5, 1.0], None]})).vector
    0    [0.5, 1]
    1        <NA>
    Name: vector, dtype: tensor[float64, 2]
    """
    source = adapt(data)
    if source.library == "pandas":
        plain = [at for at in source.vector_columns() if not source.is_typed(at)]
        return wrap_like(data, source.replace(_vectors_of(source, plain)))
    source = source if source.library == "cudf" else _in_arrow(source)
    vectors = _vectors_of(source)
    with _converting("pandas"):
        exactly = other_columns.from_cudf if source.library == "cudf" else other_columns.from_arrow
        rest = exactly(source.without(vectors))
    if source.is_series and source.library != "cudf":
        rest.name = adapt(data).names()[0]
    return wrap_like(data, adapt(rest).replace(_renumbered(source, vectors)))


def to_arrow(data: Any) -> Any:
    """A frame of any supported library as a pyarrow table, or a series as an array. Vector types are kept.

    Equally long lists or arrays in pandas and cuDF become a tensor column. Vectors on a GPU are copied to the
    host. An index becomes columns, unless it is a range without a name.

    Examples
    --------
    >>> import arrowgpu as ag, pandas as pd
    >>> table = ag.to_arrow(pd.DataFrame({"vector": ag.tensor([[0.5, 1.0], None])}))
    >>> table["vector"].type == ag.tensor_type("float32", 2), table["vector"].null_count
    (True, 1)
    """
    source = adapt(data)
    if source.library in ("pyarrow", "polars"):
        converted = _in_arrow(source).data
        return converted if source.is_series else with_named_range(converted)
    vectors = _vectors_of(source)
    if source.is_series and vectors:
        return arrow_columns.write(vectors[0])
    with _converting("Arrow"):
        rest: Any = adapt(source.without(vectors))
        table = rest.to_arrow() if source.library == "cudf" else other_columns.to_arrow(rest)
    return table if source.is_series else with_named_range(adapt(table).replace(vectors))


def to_cudf(data: Any) -> Any:
    """A frame or series of any supported library in cuDF, with the vector types that cuDF itself refuses.

    cuDF keeps no metadata, so a tensor becomes lists, nested once an axis, and a sparse vector becomes
    ``struct<dim, entries: list<struct<index, value>>>``. Vectors on the GPU are shared, not copied, unless
    a tensor column has null rows. cuDF has no 16-bit floats or complex numbers, and a column of its holds
    fewer than 2^31 values.

    Examples
    --------
    >>> import arrowgpu as ag, pandas as pd
    >>> frame = ag.to_cudf(pd.DataFrame({"vector": ag.tensor([[0.5, 1.0]])}))  # doctest: +CUDF
    >>> frame.vector.dtype  # doctest: +CUDF
    ListDtype(float32)
    """
    source = adapt(data)
    if source.library == "cudf":
        return source.replace({})
    name = source.names()[0] if source.is_series else None
    source = source if source.library == "pandas" else _in_arrow(source)
    vectors = _vectors_of(source)
    for at, rows in vectors.items():
        with about(source.describe(at)):
            limits.check_fits(rows)
    cudf = _import_cudf()
    with _converting("cuDF"):
        rest = source.without(vectors)
        if source.library == "pandas":
            rest = cudf.from_pandas(rest)
        elif source.is_series:
            rest = cudf.Series(arrow_columns.for_cudf(rest), name=name)
        else:
            small = list(map(arrow_columns.for_cudf, rest.columns))
            rest = cudf.DataFrame.from_arrow(
                pa.table(small, rest.schema.names, metadata=rest.schema.metadata)
            )
    return adapt(rest).replace(_renumbered(source, vectors))


def _in_arrow(source: Any) -> Any:
    """The adapter of the same data as a pyarrow table or array, from that of Polars or pyarrow."""
    if source.library == "pyarrow":
        is_batch = isinstance(source.data, pa.RecordBatch)
        return adapt(pa.Table.from_batches([source.data])) if is_batch else source
    objects = _vectors_of(source, [at for at in source.vector_columns() if source.type_name(at) == "Object"])
    source, others = adapt(source.replace(objects)), {}
    with _converting("Arrow"):
        for at in range(len(source.names())):
            if (cells := source.objects(at)) is not None:
                with about(source.describe(at)):
                    others[at] = other_columns.objects_to_arrow(cells)
        converted = from_polars(source.without(others))
    for at, array in others.items():
        converted = array if source.is_series else converted.set_column(at, source.names()[at], array)
    made = adapt(converted)
    # Polars without extension types holds a sparse column as structs.
    structs = [] if has_extension_types() else made.vector_columns()
    structs = [at for at in structs if source.type_name(at).startswith("Struct({'dim'")]
    return adapt(made.replace(_vectors_of(made, structs))) if structs else made


def _vectors_of(source: Adapter, among: list[int] | None = None) -> dict[int, Vectors]:
    """The rows of each column that holds vectors. Plain lists that are ragged, say, are just lists."""
    found = {}
    for at in source.vector_columns() if among is None else among:
        try:
            found[at] = source.read(at)
        except (InvalidValueError, InvalidTypeError):
            # In cuDF a sparse column's rows state its width, and it may have none.
            if source.is_typed(at) and at not in source.blank_columns():
                raise
    return found


def _renumbered(source: Adapter, vectors: dict[int, Vectors]) -> dict[int, Vectors]:
    """By position in the converted frame, which has made an index of some of an Arrow table's columns."""
    if source.library != "pyarrow" or source.is_series:
        return vectors
    labels = (source.data.schema.pandas_metadata or {}).get("index_columns", [])
    is_label = np.array([name in labels for name in source.names()], bool)
    return {at - int(is_label[:at].sum()): rows for at, rows in vectors.items() if not is_label[at]}


@contextmanager
def _converting(target: str) -> Iterator[None]:
    try:
        yield
    except ArrowGpuError:
        raise
    except (TypeError, ValueError, NotImplementedError, OverflowError) as error:
        kind = InvalidValueError if isinstance(error, ValueError) else InvalidTypeError
        cause = "; ".join(map(str, error.args))
        raise kind(
            f"{target} cannot take this frame ({cause}); convert, rename or drop that column"
        ) from error


def _import_cudf() -> Any:
    try:
        import cudf
    except ImportError as error:
        major = min((availability.driver_version() or (13,))[0], 13)
        raise MissingPackageError(
            f"cuDF cannot be imported ({error}); install arrowgpu's cudf-cu{max(major, 12)} extra, "
            "or stay in pandas, where df.gpuvec.to_gpu() moves the vectors"
        ) from error
    availability.require()
    return cudf
