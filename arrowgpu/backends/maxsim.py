"""The operations that MaxSim needs of a back end, and the survey of tokens that they take."""

from typing import NamedTuple, Protocol

import numpy as np

from arrowgpu.backends.protocol import Neighbours, Question
from arrowgpu.vectors.arrays import Array, namespace, to_host
from arrowgpu.vectors.tokens import Tokens

# As in cuda/maxsim/quantize_tokens.cu.
REAL, PADDING, NOT_FINITE = range(3)
# Listing takes several int64 a token.
_LISTED_TOGETHER = 1 << 25


class Survey(NamedTuple):
    """Which tokens of some rows count. There are under 2**31."""

    members: Array | None
    """The int32 places in the rows' matrix of those that are not padding. None means all."""
    offsets: np.ndarray
    """Where each row's start among the members."""
    usable: np.ndarray
    """The ascending positions of the rows that can match."""
    unusable: np.ndarray
    """Those of the rows that are not null and hold NaN or inf."""

    @property
    def nbytes(self) -> int:
        return 0 if self.members is None else int(self.members.nbytes)


class Surveyed(NamedTuple):
    tokens: Tokens
    survey: Survey


class TokenScope(NamedTuple):
    """Which rows a query may match. All is on the device."""

    allowed: Array | None = None
    row_groups: Array | None = None
    query_groups: Array | None = None
    """A query matches only the rows of its own int64 code, and none with -1."""


class MaxSimOperations(Protocol):
    """Rows and queries are on the back end's device. No query has padding that changes its distances."""

    def code_bytes(self, width: int) -> int:
        """The most that `knn` keeps for a token."""

    def token_states(self, matrix: Array) -> Array:
        """`REAL`, `PADDING` or `NOT_FINITE` for each token, as uint8. There is at least one."""

    def knn(
        self, rows: Surveyed, queries: Surveyed, question: Question, scope: TokenScope, work_bytes: int
    ) -> Neighbours:
        """As `Backend.knn`. There is a query, and 1 <= k <= the usable rows."""

    def repeated(self, rows: Tokens, queries: Tokens, question: Question) -> Neighbours | None:
        """What `knn` gives among all rows, if it has kept the plan of a search like this one.

        The queries may be anywhere, and have a token. They need no survey.
        """

    def distances(self, rows: Surveyed, queries: Surveyed, positions: Array) -> Array:
        """From each query to the rows in its line of `positions`. All of those, and it, are usable."""


def survey_of(rows: Tokens, operations: MaxSimOperations) -> Survey:
    matrix, members, offsets = rows.matrix, None, rows.offsets
    is_faulty = np.zeros(len(rows), bool)
    if len(matrix) and (states := operations.token_states(matrix)).any():
        xp = namespace(matrix)
        parts = []
        for start in range(0, len(states), _LISTED_TOGETHER):
            own = states[start : start + _LISTED_TOGETHER]
            faults = start + to_host(xp.flatnonzero(own == NOT_FINITE))
            is_faulty[np.searchsorted(offsets, faults, "right") - 1] = True
            parts.append(xp.flatnonzero(own != PADDING).astype(np.int32) + np.int32(start))
        members = xp.concatenate(parts)
        wanted = xp.asarray(offsets.astype(np.int32))
        offsets = to_host(xp.searchsorted(members, wanted)) if len(members) else np.zeros_like(offsets)
    is_present = np.diff(offsets) > 0
    if rows.valid is not None:
        is_present &= rows.valid
    return Survey(
        members, offsets, np.flatnonzero(is_present & ~is_faulty), np.flatnonzero(is_present & is_faulty)
    )
