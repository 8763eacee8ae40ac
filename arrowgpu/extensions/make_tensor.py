"""`ag.tensor`: a tensor column from whatever holds the rows."""

from typing import Any

import pandas as pd

from arrowgpu.extensions.readers.dense import as_dense
from arrowgpu.extensions.tensor_array import TensorArray
from arrowgpu.vectors.arrays import wait_for


def tensor(data: Any, shape: Any = None, dtype: Any = None, copy: bool = True) -> TensorArray:
    """A pandas column with a vector, or a cell of any fixed shape, in each row.

    Parameters
    ----------
    data
        An array of shape (rows, ...) from NumPy, CuPy, torch, JAX or any DLPack producer; a sequence or
        Series of rows (arrays, lists, text or base64, with None for a null row); an Arrow array; or a frame
        with one column a dimension. Data on a GPU stays there.
    shape : int or tuple of int, optional
        The shape to give each row. It is needed only to reshape, or where all rows are null.
    dtype : optional
        The value type. By default that of the data, and float32 for Python floats and text.
        Floats may round; a value that would overflow or lose its fraction is an error.
    copy : bool
        With False, the column shares the data's memory if the layout and type allow. It then sees changes
        made to the data, and searches read it afresh each time.

    Examples
    --------
    >>> import arrowgpu as ag, pandas as pd
    >>> pd.Series(ag.tensor([[1.0, 2.5], None, [3.0, 4.0]]))
    0    [1, 2.5]
    1        <NA>
    2      [3, 4]
    dtype: tensor[float32, 2]
    """
    rows = as_dense(data, shape, dtype, narrow_floats=True)
    column = data.array if isinstance(data, pd.Series | pd.Index) else data
    shared = not rows.keeps_copies or rows is getattr(column, "_vectors", column)
    if copy and shared:
        rows = rows.copy()
    if rows.device != "cpu" and (copy or not shared):
        # The producer may overwrite or free its array, on a stream of its own, as soon as we return.
        wait_for(rows.values)
    return TensorArray(rows)
