"""A column of numbers for each dimension of a frame's dense vectors."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from arrowgpu.backends import placement
from arrowgpu.errors import InvalidTypeError, InvalidValueError, about
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.arrow_columns import with_names_as_text
from arrowgpu.frames.assembly import assembler_for
from arrowgpu.frames.columns import no_vector_column, selected_columns, vector_columns
from arrowgpu.frames.features import dimension_names, without_halves
from arrowgpu.frames.results import series_like
from arrowgpu.vectors.arrays import on_device_of
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.row_moves import new_rows_on

_BLOCK_VALUES, _FEWEST_BLOCK_ROWS = 1 << 16, 64


def expand(frame: Adapter, on: Any = None) -> Any:
    places = vector_columns(frame) if on is None else selected_columns(frame, on, "on")
    if on is None and not places:
        raise no_vector_column(frame)
    found = {at: frame.read(at) for at in places}
    chosen = {at: rows for at, rows in found.items() if on is not None or isinstance(rows, Dense)}
    return expanded(frame, chosen)


def expanded(frame: Adapter, chosen: Mapping[int, Vectors], always_nullable: bool = False) -> Any:
    """With these rows for those columns. pandas' integers are otherwise nullable only beside a null."""
    assembler, names, order = assembler_for(frame), list(frame.names()), []
    columns = [own if at in chosen else assembler.detached(own) for at, own in enumerate(assembler.columns())]
    for at, name in enumerate(frame.names()):
        order.append(at)
        if at in chosen:
            with about(frame.describe(at)):
                dimensions = _dimensions(chosen[at], frame.device, always_nullable)
                made = [
                    assembler.column_of(series_like(frame, part, None, aligned=False)) for part in dimensions
                ]
            # The assembler wants the frame's own columns first, so one dimension takes the vectors' place.
            (names[at], *more), columns[at] = dimension_names(name, len(made)), made[0]
            order += range(len(names), len(names) + len(more))
            names += more
            columns += made[1:]
    _refuse_clashes(names, [names[at] for at in chosen] + names[len(frame.names()) :])
    wide = assembler.frame_in_order(names, columns, order)
    return with_names_as_text(wide) if frame.library == "pyarrow" else wide


def _dimensions(rows: Vectors, device: str, always_nullable: bool) -> Iterator[Dense]:
    """Each in new memory. Those of rows on a GPU are on `device`."""
    if not isinstance(rows, Dense):
        raise InvalidTypeError(
            f"expected dense vectors and found sparse ones, {rows.width:,} wide; "
            "convert them with .gpuvec.to_dense(), or keep them sparse with ag.Flatten"
        )
    rows = without_halves(rows)
    valid = rows.valid if rows.has_nulls else np.ones(len(rows), bool) if always_nullable else None
    if rows.device != "cpu":
        # cuDF's columns must each start an allocation.
        matrix = rows.matrix
        for at in range(rows.width):
            with on_device_of(matrix):
                values = matrix[:, at].copy()
            yield Dense(placement.move_array(values, device), valid)
        return
    turned = new_rows_on("cpu", (rows.width, len(rows)), rows.dtype)
    # A block at a time keeps the scattered reads in cache.
    step = max(_FEWEST_BLOCK_ROWS, _BLOCK_VALUES // rows.width)
    for start in range(0, len(rows), step):
        turned[:, start : start + step] = rows[start : start + step].matrix.T
    yield from (Dense(values, valid) for values in turned)


def _refuse_clashes(names: Sequence[Hashable], new: Sequence[Hashable]) -> None:
    counts = Counter(names)
    for name in new:
        if counts[name] > 1:
            raise InvalidValueError(
                f"{counts[name]} columns would be called {name!r}; rename the vector column, or the other one"
            )
