"""Moving a frame's vector columns between the host and a GPU, for good or for one verb."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, TypeVar

from arrowgpu import options
from arrowgpu.backends.cuda.runtime import availability
from arrowgpu.backends.placement import target_gpu
from arrowgpu.errors import OutOfMemoryError, about
from arrowgpu.frames import mirrors, sparse_mirrors
from arrowgpu.frames.adapter import Adapter, as_array
from arrowgpu.frames.columns import no_vector_column, selected_columns, vector_columns
from arrowgpu.frames.convert import to_pandas
from arrowgpu.frames.libraries import adapt
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors

T = TypeVar("T")

# The host is done with less in a tenth of a second, which is not worth starting CUDA for.
_WORTH_A_TRIP_BYTES = 64 << 20


def to_gpu(frame: Adapter, on: Any = None) -> Any:
    chosen = _chosen(frame, on)
    if not chosen:
        raise no_vector_column(frame)
    moved: dict[int, Vectors] = {}
    for at in chosen if "cpu" in frame.holds else []:
        with about(frame.describe(at)):
            rows = frame.vectors(at)
            device = target_gpu(rows.device)
            if "cuda" not in frame.holds:
                moved[at] = (
                    mirrors.mirrored(rows, device)
                    if isinstance(rows, Dense)
                    else sparse_mirrors.mirrored(rows)
                )
            elif rows.device != device or not frame.is_typed(at):
                moved[at] = as_array(rows).to_device(device)._vectors
    return frame.replace(moved)


def to_cpu(frame: Adapter, on: Any = None) -> Any:
    if "cpu" not in frame.holds:
        frame = adapt(to_pandas(frame.data))
    moved: dict[int, Vectors] = {}
    for at in _chosen(frame, on):
        if "cuda" in frame.holds and frame.is_typed(at) and (rows := frame.read(at)).device != "cpu":
            moved[at] = as_array(rows).to_device("cpu")._vectors
    return frame.replace(moved)


def on_quickest_device(
    frame: Adapter,
    columns: Collection[Vectors],
    work: Callable[[], T],
    *,
    reads_every_row: bool = True,
    on_gpu: Callable[[], T] | None = None,
) -> T:
    """What `work` gives, which reads these columns of `frame` and would by default run where they live.

    Polars and pyarrow cannot hold a column on a GPU, so under "auto" theirs go there for the work: those that
    `to_gpu` made, and large ones. No cache is asked, since the two devices round differently. `on_gpu`
    takes the place of `work` there.
    """
    if "cuda" not in frame.holds and options.device() == "auto":
        is_large = reads_every_row and sum(rows.nbytes for rows in columns) >= _WORTH_A_TRIP_BYTES
        if (is_large or any(map(_is_mirrored, columns))) and availability.why_unusable() is None:
            # The host may have the room that the GPU lacks.
            with suppress(OutOfMemoryError), options.option_context(device="cuda"):
                return (on_gpu or work)()
    return work()


def _is_mirrored(rows: Vectors) -> bool:
    return isinstance(rows, Dense) and mirrors.is_mirrored(rows)


def _chosen(frame: Adapter, on: Any) -> list[int]:
    if frame.is_series:
        return [0]
    return vector_columns(frame) if on is None else selected_columns(frame, on, "on")
