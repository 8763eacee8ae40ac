"""`ag.sparse`: a sparse vector column from whatever holds the rows."""

from typing import Any

from arrowgpu.extensions.readers.sparse import as_sparse
from arrowgpu.extensions.sparse_array import SparseVectorArray
from arrowgpu.vectors.arrays import wait_for


def sparse(
    data: Any, dim: int | None = None, index_base: int = 0, dtype: Any = None, copy: bool = True
) -> SparseVectorArray:
    """A pandas column with a sparse vector in each row. Indices end up sorted, and repeats summed.

    Parameters
    ----------
    data
        A sparse matrix from SciPy, cupyx or torch; a dense array; an Arrow array of maps or structs; or a
        sequence or Series of rows, with None for a null row. A row is a dict of index to value,
        ``{"indices": ..., "values": ...}``, a list of pairs, a Spark, Qdrant or pgvector object, or any of
        these as text. Data on a GPU stays there.
    dim : int, optional
        The width. It must be given where the data does not state it.
    index_base : {0, 1}
        The first index in the rows given. pgvector's text always starts at 1. The column counts from 0.
    dtype : optional
        The value type. By default that of the data, and float32 for Python floats and text.
    copy : bool
        With False, the column shares the arrays of a CSR matrix whose indices are in order. It then sees
        changes made to their values, and searches read them afresh each time.

    Examples
    --------
    >>> import arrowgpu as ag, pandas as pd
    >>> pd.Series(ag.sparse([{7: 0.5, 2: 1.0}, None, {}], dim=50))
    0    {2: 1, 7: 0.5}
    1              <NA>
    2                {}
    dtype: sparse_vector[float32, 50]
    """
    rows = as_sparse(data, dim, index_base, dtype, copy)
    if copy and rows.device != "cpu":
        # The producer may overwrite or free its arrays, on a stream of its own, as soon as we return.
        wait_for(rows.values)
    return SparseVectorArray(rows)
