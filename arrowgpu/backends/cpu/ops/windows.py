"""Rolling windows on the CPU.

The members are cut into blocks. A window is the end of one block, some whole ones, and the start of another.
Those whole blocks are a window over the blocks' totals, which is the same problem made smaller.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from arrowgpu.backends.cpu.threads import for_each
from arrowgpu.backends.windows import Windows

_BLOCK = 16
_VALUES_AT_ONCE = 1 << 17


class _Spans(NamedTuple):
    """The totals of spans of members. With fades, the last value of each is the sum of its weights."""

    totals: np.ndarray
    fades: np.ndarray | None
    """The product of each span's fades."""

    def at(self, key: Any) -> "_Spans":
        return _Spans(self.totals[key], None if self.fades is None else self.fades[key])

    def put(self, key: Any, other: "_Spans") -> None:
        self.totals[key] = other.totals
        if self.fades is not None:
            self.fades[key] = other.fades

    def append(self, later: "_Spans") -> None:
        totals, fades = self
        if fades is not None:
            totals *= later.fades
            fades *= later.fades
        totals += later.totals

    def prepend(self, earlier: "_Spans") -> None:
        totals, fades = self
        totals += earlier.totals if fades is None else earlier.totals * fades
        if fades is not None:
            fades *= earlier.fades


class _Items(NamedTuple):
    """What is added up: the rows, or the totals of their blocks."""

    size: int
    width: int
    read: Callable[[np.ndarray], _Spans]
    """The items at an array of places, in new memory."""

    def empty(self, count: int) -> _Spans:
        totals, fades = self.read(np.zeros(0, np.int64))
        return _Spans(
            np.zeros((count, self.width), totals.dtype), None if fades is None else np.ones((count, 1))
        )

    def in_parts(self, task: Callable[[slice], None], count: int, each: int) -> None:
        step = max(1, _VALUES_AT_ONCE // (self.width * each))
        parts = [slice(start, min(start + step, count)) for start in range(0, count, step)]
        for_each(task, parts, 8 * count * each * self.width, _VALUES_AT_ONCE * 2)


def total_windows(
    matrix: np.ndarray, windows: Windows, total_type: np.dtype, divide: bool, out: np.ndarray
) -> bool:
    width, not_finite = matrix.shape[1], []

    def read(places: np.ndarray) -> _Spans:
        rows = matrix[windows.members[places]]
        if windows.fades is None:
            return _Spans(rows.astype(total_type, copy=False), None)
        totals = np.empty((*places.shape, width + 1))
        totals[..., :width], totals[..., width] = rows, 1
        return _Spans(totals, windows.fades[places][..., None])

    def write(part: slice, spans: _Spans) -> None:
        totals = spans.totals[:, :width]
        if divide:
            sizes = (windows.stops[part] - windows.starts[part])[:, None]
            totals /= np.maximum(sizes if windows.fades is None else spans.totals[:, width:], 1)
        if not np.isfinite(totals).all():
            not_finite.append(part)
        out[windows.targets[part]] = totals

    rows = _Items(len(windows.members), width + (windows.fades is not None), read)
    with np.errstate(over="ignore", invalid="ignore", under="ignore"):
        _total(rows, windows.starts, windows.stops, write)
    return not not_finite


def _total(
    items: _Items, starts: np.ndarray, stops: np.ndarray, write: Callable[[slice, _Spans], None]
) -> None:
    first_whole, last_whole = -(-starts // _BLOCK), stops // _BLOCK
    # A very short window is added up directly, as is one that touches no edge of a block.
    is_direct = (first_whole > last_whole) | (stops - starts <= 4)
    middles, middle_of = _middles(items, first_whole, np.where(is_direct, 0, last_whole))

    def total_part(part: slice) -> None:
        spans, direct = items.empty(part.stop - part.start), is_direct[part]
        if direct.any():
            spans.put(direct, _added_directly(items, starts[part][direct], stops[part][direct]))
        if not direct.all():
            rest = part.start + np.flatnonzero(~direct)
            pieces = _ends_of_blocks(items, starts[rest])
            if middle_of[rest].any():
                pieces.append(middles.at(middle_of[rest]))
            pieces.append(_starts_of_blocks(items, stops[rest]))
            spans.put(~direct, pieces)
        write(part, spans)

    items.in_parts(total_part, len(starts), 1)


def _middles(items: _Items, starts: np.ndarray, stops: np.ndarray) -> tuple[_Spans, np.ndarray]:
    """The totals of the distinct windows of whole blocks, after an empty one; and which each window has."""
    which, present = np.zeros(len(starts), np.int64), np.flatnonzero(starts < stops)
    starts, stops = starts[present], stops[present]
    is_new = (np.diff(starts, prepend=-1) != 0) | (np.diff(stops, prepend=-1) != 0)
    which[present] = np.cumsum(is_new)
    middles = items.empty(1 + int(is_new.sum()))
    if len(present):
        blocks = items.empty(items.size // _BLOCK)

        def total_blocks(part: slice) -> None:
            each, totals = _blocks(items, np.arange(part.start, part.stop)), blocks.at(part)
            for place in range(_BLOCK):
                totals.append(each.at(place))

        items.in_parts(total_blocks, len(blocks.totals), _BLOCK)
        above = _Items(len(blocks.totals), items.width, blocks.at)
        _total(above, starts[is_new], stops[is_new], middles.at(slice(1, None)).put)
    return middles, which


def _blocks(items: _Items, numbers: np.ndarray) -> _Spans:
    """By place, and then by block. A block that lacks some places has other items there."""
    return items.read(np.minimum(np.arange(_BLOCK)[:, None] + numbers * _BLOCK, items.size - 1))


def _starts_of_blocks(items: _Items, stops: np.ndarray) -> _Spans:
    """From the edge of a block at or before each stop, up to it."""
    numbers, which = np.unique(stops // _BLOCK, return_inverse=True)
    each, places = _blocks(items, numbers), stops % _BLOCK
    for place in range(1, int(places.max())):
        each.at(place).prepend(each.at(place - 1))
    each.put(-1, items.empty(1))
    return each.at((places - 1, which))


def _ends_of_blocks(items: _Items, starts: np.ndarray) -> _Spans:
    """From each start up to the edge of a block at or after it."""
    numbers, which = np.unique(starts // _BLOCK, return_inverse=True)
    each = _blocks(items, numbers)
    for place in range(_BLOCK - 2, 0, -1):
        each.at(place).append(each.at(place + 1))
    each.put(0, items.empty(1))
    return each.at((starts % _BLOCK, which))


def _added_directly(items: _Items, starts: np.ndarray, stops: np.ndarray) -> _Spans:
    # With the longest first, those that still grow are always the first few.
    order = np.argsort(starts - stops, kind="stable")
    starts, sizes, spans = starts[order], (stops - starts)[order], items.empty(len(order))
    for place in range(int(sizes[0])):
        growing = slice(0, int(np.count_nonzero(sizes > place)))
        spans.at(growing).append(items.read(starts[growing] + place))
    return spans.at(np.argsort(order))
