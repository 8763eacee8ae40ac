"""Tables, commands and checks that the Flight tests share."""

import json
import time

import numpy as np
import pyarrow as pa
from pyarrow import flight

from tests.reference import assert_exact

COMMIT = b'{"commit": true}'


def table_of(rows, first=0, **columns):
    vectors = pa.FixedSizeListArray.from_arrays(pa.array(rows.ravel()), int(np.prod(rows.shape[1:])))
    kind = pa.fixed_shape_tensor(vectors.type.value_type, rows.shape[1:])
    ids = np.arange(first, first + len(rows))
    return pa.table({"id": ids, **columns, "v": pa.ExtensionArray.from_storage(kind, vectors)})


def command(name, /, **fields):
    return json.dumps({"version": 1, "command": name, **fields}).encode()


def descriptor(name, /, **fields):
    return flight.FlightDescriptor.for_command(command(name, **fields))


def assert_hits(hits, rows, queries, k, metric="euclidean", allowed=None):
    """The ids of `hits`, which are row numbers, are the float64 neighbours."""
    queries = np.atleast_2d(queries)
    found = [hits[name].to_numpy().reshape(len(queries), -1) for name in ("_distance", "id")]
    assert found[0].shape[1] == min(k, len(rows) if allowed is None else allowed.sum())
    assert_exact(*found, rows, queries, k, metric, allowed)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
