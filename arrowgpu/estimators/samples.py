"""The rows that an estimator is given, which of them are missing, and results that line up with them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from arrowgpu.backends.placement import move, move_array
from arrowgpu.errors import InvalidValueError
from arrowgpu.metrics import Metric
from arrowgpu.search.arguments import warn_of_unusable
from arrowgpu.search.missing import unusable_rows
from arrowgpu.vectors.arrays import Array, device_of, namespace, on_device_of
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors


@dataclass(slots=True)
class Samples:
    """One call's `X`.

    In a column, null and unusable rows are missing: they are left out, and their results are null. In a
    matrix, NaN and inf are errors, as in scikit-learn; only a zero row under cosine is missing there.
    """

    rows: Vectors
    """As stored, with the column's caches. Those of borrowed memory last as long as this object."""
    name: str
    is_column: bool
    borrowed: bool
    """Whether someone else can write to the rows, so that a model must copy what it keeps."""
    feature_names: np.ndarray | None = None
    wants_host_results: bool = False
    takes_missing: bool = False
    """Whether a matrix is treated as a column is."""
    _unusable: np.ndarray | None = field(default=None, init=False)

    def __len__(self) -> int:
        return len(self.rows)

    def find_missing(self, metric: Metric = Metric.EUCLIDEAN) -> np.ndarray | None:
        """Look for unusable rows and `report` them. Gives `live`."""
        if self._unusable is None:
            self.report(unusable_rows(self.rows, metric), metric)
        return self.live

    def report(self, unusable: np.ndarray, metric: Metric = Metric.EUCLIDEAN) -> None:
        """Take note of the unusable rows that an algorithm came upon: an error, or the call's one warning."""
        if self._unusable is not None:
            return
        if len(unusable) and not (self.is_column or self.takes_missing):
            self._refuse_non_finite(unusable, metric)
        self._unusable = unusable
        warn_left_out(self.name, unusable, metric)

    @property
    def live(self) -> np.ndarray | None:
        """A host mask, False at the rows that are null or were reported. None if there are none."""
        valid = self.rows.valid if self.rows.has_nulls else None
        if self._unusable is None or not len(self._unusable):
            return valid
        live = np.ones(len(self), bool) if valid is None else valid.copy()
        live[self._unusable] = False
        return live

    def present(self, metric: Metric = Metric.EUCLIDEAN) -> Vectors:
        """The rows that are not missing: the column itself if none is, else a copy. `spread` undoes it."""
        live = self.find_missing(metric)
        return self.rows if live is None else self.rows.take(np.flatnonzero(live))

    def kept(self, present: Any) -> Vectors:
        """`present` rows, where no write can reach them. Borrowed ones go to the host, to spare the GPU."""
        if self.live is not None:
            # A copy already.
            return present
        if self.borrowed:
            return present.copy() if present.device == "cpu" else move(present, "cpu")
        return Dense(present.snapshot()) if isinstance(present, Dense) else present.copy()

    def spread(self, values: Array, fill: Any) -> Array:
        """`values`, one for each present row, with `fill` for each missing one. On the same device."""
        live = self.live
        if live is None:
            return values
        with on_device_of(values):
            everything = namespace(values).full((len(self), *values.shape[1:]), fill, values.dtype)
            everything[move_array(np.flatnonzero(live), device_of(values))] = values
        return everything

    def result(self, values: Array) -> Array:
        """Our own `values`, one for each row, where the rows live, and with NaN at the missing ones."""
        device = "cpu" if self.wants_host_results else self.rows.device
        values, live = move_array(values, device), self.live
        if live is not None:
            with on_device_of(values):
                values[move_array(np.flatnonzero(~live), device)] = np.nan
        return values

    def check_nulls(self) -> None:
        """Only a column may have null rows."""
        if not (self.is_column or self.takes_missing) and self.rows.has_nulls:
            nulls = np.flatnonzero(~np.asarray(self.rows.valid))
            raise _not_finite(self.name, len(nulls), int(nulls[0]))

    def _refuse_non_finite(self, unusable: np.ndarray, metric: Metric) -> None:
        if metric is Metric.COSINE:
            unusable = unusable[unusable_rows(self.rows.take(unusable), Metric.EUCLIDEAN)]
        if len(unusable):
            raise _not_finite(self.name, len(unusable), int(unusable[0]))


def _not_finite(name: str, count: int, first: int) -> InvalidValueError:
    return InvalidValueError(
        f"{name}: expected finite numbers, and {count:,} row(s) hold NaN or inf or are missing; the first is "
        f"row {first}. Drop or fill them, or pass a column (ag.tensor, ag.sparse) to have them left out"
    )


def warn_left_out(name: str, unusable: np.ndarray, metric: Metric) -> None:
    warn_of_unusable(unusable, metric, name, "are left out")
