"""Moving a frame's vector columns between the host and a GPU."""

from typing import Any

from arrowgpu.backends.placement import target_gpu
from arrowgpu.errors import about
from arrowgpu.frames import mirrors, sparse_mirrors
from arrowgpu.frames.adapter import Adapter, as_array
from arrowgpu.frames.columns import no_vector_column, selected_columns, vector_columns
from arrowgpu.frames.convert import to_pandas
from arrowgpu.frames.libraries import adapt
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors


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


def _chosen(frame: Adapter, on: Any) -> list[int]:
    if frame.is_series:
        return [0]
    return vector_columns(frame) if on is None else selected_columns(frame, on, "on")
