"""A served table as a pandas frame, and the changes that both are put through."""

import numpy as np
import pandas as pd
import pyarrow as pa

from tests.flight.samples import table_of

WIDTH = 4
COLUMNS = ["id", "shop", "write"]


def vectors_of(frame):
    """A row's vector follows from its id and the write that brought it. They are small, so many rows tie."""
    mixed = (frame["id"].to_numpy() * 7919 + frame["write"].to_numpy() * 104_729) % 1_000_003
    return (mixed[:, None] // 7 ** np.arange(WIDTH) % 7).astype("f4")


def rows_of(ids, write):
    ids = np.asarray(ids, np.int64)
    return pd.DataFrame({"id": ids, "shop": (ids + write) % 5, "write": np.full(len(ids), write)})


def as_sent(frame):
    table = table_of(vectors_of(frame), shop=frame["shop"].to_numpy(), write=frame["write"].to_numpy())
    return table.set_column(0, "id", pa.array(frame["id"].to_numpy()))


def upserted(frame, rows):
    return pd.concat([frame[~frame["id"].isin(rows["id"])], rows], ignore_index=True)


def nearest_rows(frame, query, k):
    """By a stable sort of float64 distances."""
    distances = np.sqrt(((vectors_of(frame).astype("f8") - query) ** 2).sum(axis=1))
    return frame.assign(_distance=distances).sort_values("_distance", kind="stable")[:k]


def agrees(table, frame):
    return (
        all(table[name].to_pylist() == frame[name].tolist() for name in COLUMNS)
        and table["v"].to_pylist() == vectors_of(frame).tolist()
        and ("_distance" not in frame or np.allclose(table["_distance"], frame["_distance"], 1e-12, 0))
    )
