"""The refusals that the readers of rows share."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from arrowgpu.errors import InvalidValueError

_ROWS_NAMED = 5


def ragged(rows: np.ndarray, sizes: Sequence[str]) -> InvalidValueError:
    """`rows[i]` has `sizes[i]` values. Those that differ from the commonest size are at fault."""
    usual = Counter(sizes).most_common(1)[0][0]
    odd = {int(row): size for row, size in zip(rows, sizes, strict=True) if size != usual}
    named = ", ".join(f"row {row} has {size}" for row, size in list(odd.items())[:_ROWS_NAMED])
    more = f", and {len(odd) - _ROWS_NAMED:,} more rows differ" if len(odd) > _ROWS_NAMED else ""
    of_tokens = '. To search matrices of token vectors, pass metric="maxsim"' if usual.count("x") == 1 else ""
    return InvalidValueError(
        f"the rows are ragged: expected {usual} values in each, but {named}{more}; "
        f"pad or drop such rows, or make them null{of_tokens}"
    )


def null_inside(row: int) -> InvalidValueError:
    return InvalidValueError(
        f"row {row} has a null value inside it, where a number is expected; "
        "fill the value in, or make the whole row null"
    )


def unknown_shape() -> InvalidValueError:
    return InvalidValueError(
        "the rows' shape is unknown, as there are none or all are null; give it: ag.tensor(data, shape=...)"
    )


def empty_cells() -> InvalidValueError:
    return InvalidValueError(
        "the rows are empty, and a vector needs one value or more; use None for a null row"
    )
