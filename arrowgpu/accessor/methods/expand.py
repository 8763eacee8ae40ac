"""The verb that turns a frame's vectors into columns of numbers."""

from typing import Any

from arrowgpu.accessor.methods import Verbs
from arrowgpu.accessor.verbs import expand
from arrowgpu.frames.cudf.proxies import wrap_like
from arrowgpu.frames.libraries import adapt


class ExpandVerb(Verbs):
    __slots__ = ()

    def expand(self, *, on: Any = None) -> Any:
        """The frame with each dense vector column ``v`` replaced, in place, by numbers ``v_0``, ``v_1``, ...

        Cells are flattened, and 16-bit floats become float32. A null row is null in each of its columns,
        which in pandas is NaN for floats. Sparse columns stay as they are.

        Parameters
        ----------
        on : optional
            The name, or a list of names, of the columns to expand. By default all the dense ones.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> pd.DataFrame({"v": ag.tensor([[0.5, 1.0], None]), "price": [3, 4]}).gpuvec.expand()
           v_0  v_1  price
        0  0.5  1.0      3
        1  NaN  NaN      4
        """
        return wrap_like(self._data, expand.expand(adapt(self._data), on))
