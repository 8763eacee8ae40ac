"""The same rows in any library and kind of column, and what the catalogue's calls need beside them."""

from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

import arrowgpu as ag
from tests.libraries import polars_frame

LIBRARIES = "pandas", "Polars", "pyarrow", "cuDF", "Dask"
KINDS = "tensor", "sparse", "plain"
BLOBS = 4


class Inputs:
    """Rows in four blobs far apart, half of whose values are zero. Every tenth row has a near copy."""

    def __init__(self, library="pandas", kind="tensor", device="cpu", count=60, width=16):
        self.library, self.kind, self.device, self.count, self.width = library, kind, device, count, width
        random, blob = np.random.default_rng(0), np.arange(count) % BLOBS
        used = (np.arange(width) * BLOBS // width - np.arange(BLOBS)[:, None]) % BLOBS < 2
        self.centres = used * (20.0 + 10 * np.arange(BLOBS)[:, None])
        self.rows = (self.centres[blob] + used[blob] * random.uniform(-1, 1, (count, width))).astype("f4")
        self.rows[4::10] = self.rows[:-4:10] * np.float32(1.00001)
        self.queries = self.rows[:7] + np.float32(0.25) * used[blob[:7]]
        self.matrix = random.uniform(size=(width, 3)).astype("f4")
        self.positions = random.integers(count, size=count)
        self.weights = random.uniform(1, 2, count)
        self.scalars = {"blob": blob, "id": np.arange(count), "y": self.rows @ self.matrix[:, 0].astype("f8")}
        self.frame = self.held(self.rows, kind, self.scalars)
        self.series = self.frame["v"]
        self.on_frame, self.on_series = ag.gpuvec(self.frame), ag.gpuvec(self.series)

    @cached_property
    def few(self):
        """A frame of the queries."""
        return self.held(self.queries, self.kind, {})

    @cached_property
    def pattern(self):
        return self.held(self.rows, "sparse", {})["v"]

    def held(self, rows, kind, scalars):
        """A frame of this library, whose vector column is `v`."""
        if kind == "plain":
            column = np.fromiter(rows, object, len(rows))
        else:
            column = (ag.tensor if kind == "tensor" else ag.sparse)(rows).to_device(self.device)
        frame = pd.DataFrame({**scalars, "v": column})
        if self.library == "pandas":
            return frame
        if self.library == "Dask":
            import dask
            import dask.dataframe

            with dask.config.set({"dataframe.convert-string": False}):
                return dask.dataframe.from_pandas(frame, npartitions=2)
        table = pa.table({**scalars, "v": list(rows)}) if kind == "plain" else ag.to_arrow(frame)
        if self.library == "Polars":
            return polars_frame(table)
        if self.library == "cuDF":
            import cudf

            return cudf.DataFrame.from_arrow(table) if kind == "plain" else ag.to_cudf(frame)
        return table
