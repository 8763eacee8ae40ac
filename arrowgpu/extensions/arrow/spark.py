"""Spark's `VectorUDT` structs as plain lists."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgpu.errors import InvalidValueError
from arrowgpu.extensions import row_errors
from arrowgpu.extensions.arrow.lists import fields_of, lengths_of, mask, null_mask

SPARK_FIELDS = frozenset({"type", "size", "indices", "values"})
SPARK_SPARSE, SPARK_DENSE = 0, 1
"""The values of the field "type"."""


def is_spark_vector(arrow_type: pa.DataType) -> bool:
    return pa.types.is_struct(arrow_type) and {field.name for field in arrow_type} == SPARK_FIELDS


def spark_to_lists(array: pa.StructArray) -> pa.Array:
    """Each row's values in full. Spark stores each row dense or sparse, whichever is smaller."""
    parts = fields_of(array)
    sparse = mask(pc.equal(parts["type"], SPARK_SPARSE))
    if not sparse.any():
        return parts["values"]
    valid, lengths = ~null_mask(array), lengths_of(parts["values"])
    sizes = np.where(sparse, parts["size"].cast(pa.int64()).fill_null(0).to_numpy(), lengths)[valid]
    if (sizes != sizes[0]).any():
        raise row_errors.ragged(np.flatnonzero(valid), list(map(str, sizes.tolist())))
    width = int(sizes[0])
    if width < 1:
        raise row_errors.empty_cells()
    indices = parts["indices"].filter(sparse)
    unpaired = np.flatnonzero(sparse)[lengths_of(indices) != lengths[sparse]]
    if len(unpaired):
        raise InvalidValueError(f"row {unpaired[0]} must have as many indices as values; correct or drop it")

    rows = np.repeat(np.arange(len(array)), lengths)
    values = parts["values"].flatten()
    if values.null_count:
        raise row_errors.null_inside(rows[null_mask(values).argmax()])
    columns = np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]
    columns[sparse[rows]] = indices.flatten().cast(pa.int64()).fill_null(-1).to_numpy()
    outside = np.flatnonzero((columns < 0) | (columns >= width))
    if len(outside):
        raise InvalidValueError(
            f"row {rows[outside[0]]} has index {columns[outside[0]]}, expected 0 to {width - 1}; "
            "correct or drop it"
        )
    flat = np.zeros(len(array) * width)
    np.add.at(flat, rows * width + columns, values.cast(pa.float64()).to_numpy())
    return pa.FixedSizeListArray.from_arrays(pa.array(flat), width, mask=pa.array(~valid))
