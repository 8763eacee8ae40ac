"""What a kind of index must offer. Filters, removal, small adds, tuning and files are not its concern."""

from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from arrowgpu.backends.protocol import Neighbours
from arrowgpu.index.stored import Stored
from arrowgpu.metrics import Metric
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense


class SearchTask(NamedTuple):
    """One batch of queries. Arrays are contiguous and on the structure's device."""

    queries: Array
    """A matrix of at least one row, in any real value type. A row may hold NaN, or be zero under cosine."""
    k: int
    """From 1 to `largest_k`, and no more than the eligible rows."""
    effort: int
    """From 1 to `most_effort`."""
    allowed: Array | None
    """One boolean for each of the originals, False at those that are filtered out or removed."""
    work_bytes: int
    retries: list[int] | None = None
    """If given, each further pass for crowded queries adds the candidates that it makes room for."""


class Answer(NamedTuple):
    found: Neighbours
    """k wide, on the structure's device: distinct rows with their true float64 distances, nearest first,
    and ties to the earlier row. NaN and -1 end a result that has too few, which exact search then redoes."""
    is_full: bool = False
    """True if every result is known to have k hits, which spares the caller a look."""


class Structure(Protocol):
    """An immutable search structure over dense, real rows, under a metric that `is_product`.

    Any number of threads may search it at once. Every method is called inside the back end's `activate`,
    and the caller waits for the device before it shares a new structure with other threads.
    In the rows that it is given, `valid` is False wherever a row is null or unusable. Those never match.
    One that tuning would flatter also offers `for_tuning(positions, rows)`, as `Cagra` does.
    """

    kind: ClassVar[str]
    options: ClassVar[tuple[str, ...]]
    """The keyword arguments of `build`."""

    @classmethod
    def build(cls, rows: Dense, metric: Metric, device: str, **options: Any) -> Self:
        """Check the options and index `rows`, which are contiguous and on `device` or the host.

        There may be no usable row, or none at all. No reference to `rows` is kept.
        """

    @classmethod
    def restored(cls, stored: Stored, rows: Dense, metric: Metric, device: str) -> Self:
        """The inverse of `stored`, on any device. `rows` are there or on the host. Trust nothing in it."""

    def stored(self) -> Stored:
        """Everything but the originals. The arrays may be on any device."""

    def extended(self, rows: Dense, start: int) -> Self:
        """A new structure over `rows`, of which this one covers the first `start`.

        It may cost as much as copying the whole, since small adds are gathered first.
        """

    def thinned(self, rows: Dense, kept: np.ndarray) -> Self:
        """As `extended`, where `rows` begin with only those of its own at the ascending positions `kept`."""

    def search(self, originals: Dense, task: SearchTask) -> Answer:
        """`originals` are the rows that it covers: on its device, in host memory, or in a mapped file."""

    def default_effort(self, k: int) -> int:
        """The effort of an index that has not been tuned."""

    def share_scanned(self, effort: int) -> float:
        """What a search costs, as a share of an exact search of every row.

        A filter multiplies the effort by the inverse of the share of rows that it passes. Exact search takes
        over where that would cost more than reading just those rows.
        """

    @property
    def most_effort(self) -> int:
        """The effort past which answers get no better."""

    @property
    def largest_k(self) -> int:
        """Exact search takes over past this. With 0 it does every search."""

    @property
    def wants_originals_near(self) -> bool:
        """Whether the originals go to the device unless the user says otherwise."""

    @property
    def settings(self) -> dict[str, Any]:
        """The options of `build`, as they were settled."""

    @property
    def nbytes(self) -> int:
        """What it holds on its device, without the originals."""
