"""What a cuDF column cannot hold. Checked before anything is moved, and without cuDF."""

from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors

MOST_VALUES = 2**31 - 1


def check_fits(rows: Vectors) -> None:
    if rows.dtype.kind == "c":
        raise InvalidTypeError(
            f"cuDF has no {rows.dtype}; store the real and imaginary parts as separate values, "
            "or keep the column in pandas, where df.gpuvec.to_gpu() moves it to the GPU"
        )
    if rows.dtype.name in ("float16", "bfloat16"):
        raise InvalidTypeError(
            f"cuDF has no {rows.dtype}; widen the column first with astype, as in "
            f"s.astype('{_spelled_as_float32(rows)}'), or keep it in pandas with df.gpuvec.to_gpu()"
        )
    if isinstance(rows, Dense):
        count = (len(rows) if rows.valid is None else int(rows.valid.sum())) * rows.width
    else:
        count = len(rows.values)
    if count > MOST_VALUES:
        raise InvalidValueError(
            f"a cuDF column holds fewer than 2^31 values, and these {len(rows):,} rows have {count:,}; keep "
            "them in pandas, where df.gpuvec.to_gpu() has no such limit, or split the frame by rows"
        )


def check_hits_fit(hits: int, width: int) -> None:
    if hits * width > MOST_VALUES:
        raise InvalidValueError(
            f"a cuDF column holds fewer than 2^31 values, and {hits:,} hits would take {hits * width:,}; "
            "leave this column out with columns=[...], or search with fewer queries at a time"
        )


def _spelled_as_float32(rows: Vectors) -> str:
    kind = "tensor" if isinstance(rows, Dense) else "sparse_vector"
    return f"{kind}[float32, {'x'.join(map(str, rows.cell_shape))}]"
