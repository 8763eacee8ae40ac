"""An index at one moment. Every change makes a new snapshot, so searches need no lock."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from arrowgpu.backends.placement import move_array, work_device
from arrowgpu.errors import OutOfRangeError
from arrowgpu.index import kinds, originals
from arrowgpu.index.body import Body
from arrowgpu.index.fingerprints import fingerprints
from arrowgpu.index.originals import working_on
from arrowgpu.metrics import Metric
from arrowgpu.search.arguments import warn_of_unusable
from arrowgpu.search.maxsim import packed
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.tokens import Tokens

# Added rows are searched exactly until they are this many, and a share of the rest. So each row is
# copied a bounded number of times on average, however small the adds.
_FEWEST_ABSORBED = 1024
_NONE = np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Snapshot:
    body: Body
    home: str
    """Where the column lived, and so where results go."""
    count: int
    """The positions given out."""
    live_count: int
    recent: tuple[Vectors, ...] = ()
    """The rows that follow the body's, beside them, in parts of falling size."""
    removed: np.ndarray | None = None
    """True at removed positions. Rows added since lie past its end."""
    effort: int | None = None
    """As tuned."""
    postponed: dict[str, Any] | None = None
    """The options with which to build, where no row has yet told the type."""
    states_metric: bool = True
    """False if the metric is only the default. It is not saved."""
    contents: object = field(default_factory=object)
    """Shared by the snapshots that have the same rows at the same positions."""

    @classmethod
    def build(
        cls,
        kind_name: Any,
        column: Any,
        metric: Metric,
        place: str | None,
        asked: dict[str, Any],
        name: str,
    ) -> Self:
        kind = kinds.kind_named(kind_name)
        kinds.check_options(kind, asked)
        kinds.check_suits(kind, column, metric)
        is_shapeless = originals.is_shapeless(column)
        if not is_shapeless or column.dtype.kind == "c":
            kinds.check_value_type(column, metric)
        body, unusable = Body.build(kind, column, metric, work_device(column.device), place, asked)
        warn_of_unusable(unusable, metric, name)
        built = cls(body, column.device, len(column), body.present, postponed=asked if is_shapeless else None)
        # Until it is written to, the column need not be compared.
        column.derived(built.contents, "cpu", lambda: _NONE)
        return built

    def with_rows(self, rows: Vectors) -> Self:
        """`rows` have the index's cell shape and value type, unless it has none yet."""
        if not len(rows):
            return self
        if self.postponed is not None and originals.count_present(rows):
            return self._built_at_last(rows, self.postponed)
        body, count = self.body, self.count + len(rows)
        with working_on(body.device):
            rows = originals.frozen(rows, body.rows.device)
            unusable = originals.find_unusable(rows, body.metric, body.device)
            rows = originals.with_nulls_at(rows, unusable)
            recent = [*self.recent, rows]
            if count - len(body.rows) >= self.worth_absorbing:
                body, recent = body.extended(originals.joined(recent)), []
            while len(recent) > 1 and 2 * len(recent[-1]) > len(recent[-2]):
                recent[-2:] = [originals.joined(recent[-2:])]
        warn_of_unusable(unusable, body.metric, "the added vectors")
        effort, live_count = self._effort_in(body), self.live_count + originals.count_present(rows)
        return type(self)(
            body, self.home, count, live_count, tuple(recent), self.removed, effort, self.postponed
        )

    @property
    def worth_absorbing(self) -> float:
        """How many added rows repay extending the structure."""
        return max(_FEWEST_ABSORBED, len(self.body.rows) * kinds.absorbed_share(self.body.structure))

    def over(self, column: Vectors, kept: np.ndarray) -> Self:
        """The index of a `column` that begins with the rows at the ascending positions `kept`.

        It shares the column's memory where it can. Rows are numbered anew, and none is removed.
        """
        if self.postponed is not None:
            body = self.body
            return self.build(
                body.structure.kind, column, body.metric, body.place, self.postponed, "the index"
            )
        body = self.body.over(column, kept[: np.searchsorted(kept, len(self.body.rows))])
        return type(self)(body, self.home, len(column), body.present, effort=self._effort_in(body))

    def _effort_in(self, body: Body) -> int | None:
        """Where a structure has been divided anew, the same share of it is searched."""
        if self.effort is None:
            return None
        return -(-self.effort * body.structure.most_effort // self.body.structure.most_effort)

    def _built_at_last(self, rows: Vectors, asked: dict[str, Any]) -> Self:
        body = self.body
        with working_on(body.device):
            blank = originals.moved(originals.nulls_like(rows, self.count), rows.device)
            whole = originals.joined([blank, rows])
            built = self.build(body.structure.kind, whole, body.metric, body.place, asked, "the index")
        return replace(built, home=self.home, removed=self.removed)

    def without(self, positions: np.ndarray) -> Self:
        """`positions` are integers. Removing a row twice changes nothing."""
        outside = (positions < 0) | (positions >= self.count)
        if outside.any():
            legal = f"0 to {self.count - 1:,}" if self.count else "none yet"
            raise OutOfRangeError(
                f"position {positions[outside][0]} is out of range: the index's are {legal}. "
                "Nothing was removed"
            )
        if not len(positions):
            return self
        removed = self.removed_mask()
        removed[positions] = True
        return replace(self, removed=removed, live_count=int(np.count_nonzero(self.live & ~removed)))

    def removed_mask(self) -> np.ndarray:
        mask = np.zeros(self.count, bool)
        if self.removed is not None:
            mask[: len(self.removed)] = self.removed
        return mask

    @cached_property
    def live(self) -> np.ndarray:
        """True where a row can match."""
        return self._held if self.removed is None else self._held & ~self.removed_mask()

    @cached_property
    def _held(self) -> np.ndarray:
        return np.concatenate([originals.present(part) for part in (self.body.rows, *self.recent)])

    def live_on(self, device: str) -> Array:
        copies = self._live_copies
        if device not in copies:
            copies[device] = move_array(self.live, device)
        return copies[device]

    @cached_property
    def _live_copies(self) -> dict[str, Array]:
        return {}

    @cached_property
    def live_in_body(self) -> int:
        if self.removed is None:
            return self.body.present
        return int(np.count_nonzero(self.live[: len(self.body.rows)]))

    @cached_property
    def tail(self) -> Vectors:
        """The recent rows as one."""
        if not self.recent:
            return self.body.rows[:0]
        with working_on(self.body.device):
            return originals.joined(self.recent)

    @cached_property
    def template(self) -> Vectors:
        """A null row of the index's type, or no row where any type will do."""
        return originals.nulls_like(self.body.rows, int(self.postponed is None))

    def take(self, positions: np.ndarray) -> Vectors:
        """The rows at ascending `positions`, null where they are not live."""
        covered = len(self.body.rows)
        split = int(np.searchsorted(positions, covered))
        within = np.where(self.live[positions], positions - covered * (positions >= covered), -1)
        with working_on(self.body.device):
            parts = [self.body.rows.take(within[:split])]
            if split < len(positions):
                parts.append(self.tail.take(within[split:]))
            return originals.joined(parts)

    def stale_in(self, column: Vectors) -> np.ndarray:
        """As `stale_among`, for all of a column, which remembers the answer until it is written to."""
        return column.derived(self.contents, "cpu", lambda: self.stale_among(column, np.arange(self.count)))

    def stale_among(self, rows: Any, positions: np.ndarray) -> np.ndarray:
        """Those of `positions`, removed or not, at which the index does not hold `rows`."""
        rows = packed(rows) if isinstance(rows, Tokens) else rows
        held, given = self._held[positions], originals.present(rows)
        stale = held != given
        if (held & given).any():
            stale |= held & (fingerprints(rows) != self._fingerprints[positions])
        if len(gained := np.flatnonzero(given & ~held)):
            # Unusable rows are null in the index alone.
            with working_on(self.body.device):
                stale[
                    gained[originals.find_unusable(rows.take(gained), self.body.metric, self.body.device)]
                ] = False
        return positions[stale]

    @cached_property
    def _fingerprints(self) -> np.ndarray:
        with working_on(self.body.device):
            parts = [
                part.derived("fingerprints", "cpu", partial(fingerprints, part))
                for part in (self.body.rows, *self.recent)
            ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    @property
    def nbytes(self) -> int:
        body = self.body
        rows = 0 if body.rows_are_far else sum(part.nbytes for part in (body.rows, *self.recent))
        return body.structure.nbytes + rows
