"""The columns of a search's result, for local frames, Dask, Flight and hybrid search alike."""

from typing import Any, NamedTuple

from arrowgpu.backends.placement import move_array
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.columns import selected_columns, top_level
from arrowgpu.vectors.arrays import Array

QUERY, RANK, DISTANCE, SCORE = "_query", "_rank", "_distance", "_score"


class ResultColumns(NamedTuple):
    """Known before the search, so that Flight can size the result and Dask can fetch only what it needs."""

    kept: tuple[int, ...]
    """The positions of the frame's own columns."""
    is_batch: bool
    measure: str

    def take(self, frame: Adapter, hits: tuple[Array, Array, Array, Array]) -> Any:
        """The result, from each hit's query, rank, position and measure. Only a batch needs the first two."""
        queries, ranks, positions, measures = hits
        device = frame.device
        added = {QUERY: move_array(queries, device), RANK: move_array(ranks, device)} if self.is_batch else {}
        added[self.measure] = move_array(measures, device)
        return frame.take(move_array(positions, device), self.kept, added)


def result_columns(frame: Adapter, columns: Any, is_batch: bool, measure: str = DISTANCE) -> ResultColumns:
    """`columns` is the caller's choice, None for all. It may also name those that a search adds."""
    names, addable = frame.names(), (QUERY, RANK, measure)
    if isinstance(columns, list):
        columns = [
            name for name in columns if not (isinstance(name, str) and name in addable) or name in names
        ]
    chosen = range(len(names)) if columns is None else selected_columns(frame, columns, "columns")
    # The result of one search can be searched again: the new columns take the place of the old.
    added = set(addable) if is_batch else {measure}
    return ResultColumns(tuple([at for at in chosen if top_level(names[at]) not in added]), is_batch, measure)
