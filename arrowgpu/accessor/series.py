"""The verbs of a series."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pandas.api.extensions import no_default

from arrowgpu.accessor.methods.gather import GatherVerbs
from arrowgpu.accessor.methods.index import IndexVerbs
from arrowgpu.accessor.methods.models import ModelVerbs
from arrowgpu.accessor.methods.rows import RowVerbs
from arrowgpu.accessor.verbs import search, to_device
from arrowgpu.errors import InvalidValueError, about
from arrowgpu.extensions.interchange import dlpack
from arrowgpu.extensions.tensor_array import TensorArray
from arrowgpu.frames import mirrors
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.cudf.proxies import wrap_like
from arrowgpu.frames.libraries import adapt
from arrowgpu.frames.pandas.private import is_shared
from arrowgpu.metrics import DEFAULT_METRIC
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.kinds import Vectors, densified, sparsified


class SeriesAccessor(RowVerbs, GatherVerbs, ModelVerbs, IndexVerbs):
    """``s.gpuvec``: vector operations on a series of pandas, Polars or cuDF, or on a pyarrow array."""

    __slots__ = ()

    @property
    def device(self) -> str:
        """Where the rows live: "cpu" or "cuda:N".

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> pd.Series(ag.tensor([[0.5, 1.0]])).gpuvec.device
        'cpu'
        """
        series = adapt(self._data)
        if "cpu" not in series.holds:
            return series.device
        # The first rows of a plain column tell, and stacking them all would be slow.
        with about(series.describe(0)):
            return series.vectors(0, first=None if series.is_typed(0) else 64, fallback_shape=(1,)).device

    def kneighbors(
        self,
        queries: Any = None,
        k: int = 10,
        *,
        metric: str = DEFAULT_METRIC,
        where: Any = None,
        exclude: Any = None,
    ) -> tuple[Array, Array]:
        """The distances to each query's nearest rows, and those rows' positions, as on a frame.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> s = pd.Series(ag.tensor([[0, 0], [3, 4], [9, 12]]))
        >>> distances, positions = s.gpuvec.kneighbors([3, 4], k=2)
        >>> distances, positions
        (array([[0., 5.]]), array([[1, 0]]))
        """
        return search.kneighbors(
            adapt(self._data), queries, k, on=None, metric=metric, where=where, exclude=exclude
        )

    def to_gpu(self) -> Any:
        """The column on the GPU. In Polars and pyarrow it stays on the host, and keeps a copy on the GPU.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> pd.Series(ag.tensor([[0.5, 1.0]])).gpuvec.to_gpu().gpuvec.device  # doctest: +GPU
        'cuda:0'
        """
        return wrap_like(self._data, to_device.to_gpu(adapt(self._data)))

    def to_cpu(self) -> Any:
        """The column on the host. A cuDF series comes back as a pandas one.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> pd.Series(ag.tensor([[0.5, 1.0]])).gpuvec.to_cpu().gpuvec.device
        'cpu'
        """
        return wrap_like(self._data, to_device.to_cpu(adapt(self._data)))

    def to_dense(self) -> Any:
        """A tensor column of the same rows, where they live.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> pd.Series(ag.sparse([{2: 1.5}], dim=4)).gpuvec.to_dense()
        0    [0, 0, 1.5, 0]
        dtype: tensor[float32, 4]
        """
        return self._converted(densified)

    def to_sparse(self) -> Any:
        """A sparse column of the values that are not zero, where the rows live. Cells are flattened.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> pd.Series(ag.tensor([[0, 0, 1.5, 0]])).gpuvec.to_sparse().dtype
        sparse_vector[float32, 4]
        """
        return self._converted(sparsified)

    def to_numpy(self, *, na_value: Any = no_default) -> np.ndarray:
        """The rows as one array of shape (rows, ...): a read-only view of host memory, else a copy.

        Null rows need `na_value`, a number or a row.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> pd.Series(ag.tensor([[1, 2], None])).gpuvec.to_numpy(na_value=0)
        array([[1, 2],
               [0, 0]])
        """
        series = adapt(self._data)
        with about(series.describe(0)):
            return _tensor(series).stacked(na_value)

    def to_cupy(self, copy: bool = True, *, na_value: Any = no_default) -> Array:
        """The rows as one CuPy array of shape (rows, ...). Null rows need `na_value`, a number or a row.

        With ``copy=False`` a column on the GPU lends its memory: writes to the array change the column,
        and searches read it afresh for as long as the array lives.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> pd.Series(ag.tensor([[1, 2], [3, 4]])).gpuvec.to_cupy().sum(axis=1)  # doctest: +GPU
        array([3, 7])
        """
        series = adapt(self._data)
        with about(series.describe(0)):
            return _tensor(series).to_cupy(copy, na_value=na_value)

    def to_scipy(self, *, na_value: Any = no_default) -> Any:
        """The rows as a CSR matrix: SciPy's on the host, cupyx's on the GPU. A sparse column is not copied.

        Null rows need ``na_value=0``, which leaves them empty.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> matrix = pd.Series(ag.sparse([{2: 1.5}, {0: 2.0}], dim=4)).gpuvec.to_scipy()
        >>> matrix.shape, matrix.indices.tolist(), matrix.data.tolist()
        ((2, 4), [2, 0], [1.5, 2.0])
        """
        series = adapt(self._data)
        with about(series.describe(0)):
            rows = series.vectors(0)
            if rows.valid is None or not rows.has_nulls or (np.isscalar(na_value) and na_value == 0):
                return sparsified(rows).to_scipy()
            nulls = np.flatnonzero(~rows.valid)
            raise InvalidValueError(
                f"the column has null rows ({len(nulls):,}, the first being row {nulls[0]}), which a sparse "
                "matrix cannot mark; pass na_value=0 to leave them empty, or drop them"
            )

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        """The rows for another library's ``from_dlpack``, without a copy where that is safe.

        Examples
        --------
        >>> import arrowgpu as ag, numpy as np, pandas as pd
        >>> np.from_dlpack(pd.Series(ag.tensor([[1, 2], [3, 4]])).gpuvec)
        array([[1, 2],
               [3, 4]])
        """
        series = adapt(self._data)
        with about(series.describe(0)):
            column = _tensor(series)
            if copy is False:
                mirrors.forget(column._vectors)
            elif series.library == "pandas" and column.device == "cpu" and is_shared(series.data):
                # A consumer's write would get round pandas' copy-on-write.
                copy = True
            return column.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_code(self.device)

    def _converted(self, convert: Callable[[Vectors], Vectors]) -> Any:
        series = adapt(self._data)
        with about(series.describe(0)):
            rows = series.vectors(0)
            converted = convert(rows)
        unchanged = converted is rows and (series.is_typed(0) or "cpu" not in series.holds)
        return wrap_like(self._data, series.replace({} if unchanged else {0: converted}))


def _tensor(series: Adapter) -> TensorArray:
    return TensorArray(densified(series.vectors(0)))
