"""The pandas index of a file's rows, and of several files' rows together."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from arrowgpu.errors import InvalidValueError
from arrowgpu.frames import other_columns
from arrowgpu.frames.range_labels import NotedRange, noted_range, with_labels
from arrowgpu.io import pandas_metadata


def stored_range(schema: pa.Schema, rows: int) -> pd.RangeIndex | None:
    """The labels that pandas noted as a range. None for the default index, which only numbers the rows."""
    noted = noted_range(schema)
    # The note of a whole frame stays in each piece that Arrow cuts from it.
    if noted is None or len(noted.labels) != rows or not isinstance(noted.name, Hashable):
        return None
    is_default = noted.name is None and noted.labels == range(rows)
    return None if is_default else pd.RangeIndex.from_range(noted.labels, name=noted.name)


def with_range_as_column(table: pa.Table) -> pa.Table:
    """`table` with labels that stay right when its rows are parted."""
    index = stored_range(table.schema, len(table))
    if index is not None:
        return with_labels(table, NotedRange(index.name, range(index.start, index.stop, index.step)))
    if noted_range(table.schema) is None:
        return table
    metadata = pandas_metadata.without_index(table.schema.metadata, table.column_names)
    return table.replace_schema_metadata(metadata)


def stored_levels(table: pa.Table, levels: list[str]) -> tuple[pd.Index | None, list[str]]:
    """The index that the columns `levels` hold, and those of them that the table has."""
    names = [name for name in levels if name in table.column_names]
    if not names:
        return None, []
    try:
        metadata = pandas_metadata.restricted(table.schema.metadata, set(names))
        return other_columns.from_arrow(table.select(names).replace_schema_metadata(metadata)).index, names
    except (TypeError, ValueError, KeyError, pa.ArrowException) as error:
        raise InvalidValueError(
            f"pandas cannot hold its index ({error}); import the library that wrote it, or use pyarrow"
        ) from None


def of_columns(table: pa.Table) -> pd.Index:
    return other_columns.from_arrow(table.replace_schema_metadata()).set_index(table.column_names).index


def joined(indexes: Sequence[pd.Index]) -> pd.Index:
    """Indexes of equally many levels end to end, as `pd.concat` has it, but with no id rounded."""
    first = indexes[0]
    if len(indexes) == 1:
        return first
    if first.nlevels > 1:
        levels = [joined([index.get_level_values(at) for index in indexes]) for at in range(first.nlevels)]
        return pd.MultiIndex.from_arrays(levels)
    name = first.name if all(index.name == first.name for index in indexes) else None
    if len({index.dtype for index in indexes}) == 1:
        return first.append(list(indexes[1:])).rename(name)
    values = np.concatenate([index.to_numpy(object) for index in indexes])
    return pd.Index(values, _common_dtype(indexes, values), name=name, tupleize_cols=False)


def _common_dtype(indexes: Sequence[pd.Index], values: np.ndarray) -> Any:
    """None leaves it to pandas, which is exact for everything but numbers."""
    dtypes = [index.dtype for index in indexes]
    plain = [dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else dtype for dtype in dtypes]
    kinds = {dtype.kind for dtype in plain}
    if not kinds & set("iuf"):
        inferred = pd.Index(values, object, tupleize_cols=False).infer_objects()
        return inferred.dtype if inferred.dtype.kind != "f" else object
    present = values[~pd.isna(values)]
    least, most = (
        (present.min(initial=0), present.max(initial=0)) if kinds <= set("iuf") else (-np.inf, np.inf)
    )
    if kinds <= set("iu") and (most < 2**63 or least >= 0):
        is_nullable = len(present) < len(values) or any(not isinstance(dtype, np.dtype) for dtype in plain)
        name = "Int64" if most < 2**63 else "UInt64"
        return name if is_nullable else name.lower()
    if kinds == {"f"} or max(-least, most) <= 2**53:
        return "float64" if all(isinstance(dtype, np.dtype) for dtype in dtypes) else "Float64"
    return object
