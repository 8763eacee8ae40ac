"""Packed bits as int8, which is how sentence-transformers gives them."""

from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from arrowgpu.flight.server.service import Server
from tests.reference import assert_exact, distances_to

UNSIGNED = np.random.default_rng(0).integers(256, size=(120, 8), dtype=np.uint8)
SIGNED = (UNSIGNED.astype(np.int16) - 128).astype(np.int8)
HAMMING = {"metric": "bit_hamming"}


def on_host(array):
    return array.get() if hasattr(array, "get") else array


def test_every_library(library, backend):
    frame = library.numbered(SIGNED)
    for queries in (SIGNED[:5], SIGNED[:5].tolist()):
        found = ag.gpuvec(frame).kneighbors(queries, 7, **HAMMING)
        assert_exact(*found, UNSIGNED, UNSIGNED[:5], 7, "bit_hamming")
    column, expected = ag.gpuvec(frame["embedding"]), distances_to(UNSIGNED, UNSIGNED[3], "bit_hamming")
    assert library.values(column.distance(SIGNED[3], **HAMMING)) == expected.tolist()
    np.testing.assert_array_equal(on_host(column.pairwise(**HAMMING))[3], expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda df: df.gpuvec.search(df.v[:3], max_distance=26, columns=[], **HAMMING),
        lambda df: df[50:].gpuvec.search(df.v[:3], columns=[], **HAMMING),
        lambda df: df.gpuvec.search(df.v[:3], columns=[], using=df.gpuvec.build_index("flat", **HAMMING)),
        lambda df: df.gpuvec.join_nearest(df, 2, by="key", exclusive=True, **HAMMING)[
            ["index_right", "_distance"]
        ],
        lambda df: df.gpuvec.duplicated(24, **HAMMING),
        lambda df: df.gpuvec.knn_feature("key", 3, **HAMMING),
        lambda df: df.gpuvec.dbscan(22, min_samples=2, **HAMMING),
        lambda df: df.gpuvec.hdbscan(3, **HAMMING),
    ],
)
def test_each_verb_answers_as_for_unsigned_bytes(backend, device, call):
    signed, unsigned = (
        call(pd.DataFrame({"key": np.arange(120) % 3, "v": ag.tensor(rows).to_device(device)}))
        for rows in (SIGNED, UNSIGNED)
    )
    assert len(signed) and signed.equals(unsigned)


def test_a_write_is_seen(backend, device):
    column = pd.Series(ag.tensor(SIGNED).to_device(device))
    assert column.gpuvec.kneighbors(SIGNED[9], 1, **HAMMING)[1].tolist() == [[9]]
    column.array[2] = SIGNED[9]
    assert column.gpuvec.kneighbors(SIGNED[9], 1, **HAMMING)[1].tolist() == [[2]]


@pytest.mark.parametrize(("rows", "query"), [(SIGNED, UNSIGNED[0]), (UNSIGNED, SIGNED[0])])
def test_the_two_forms_do_not_mix(rows, query):
    with pytest.raises(ValueError, match=f"pack both sides in the same way, as {rows.dtype}"):
        pd.Series(ag.tensor(rows)).gpuvec.kneighbors(query, **HAMMING)


def test_a_server(backend):
    with closing(Server()) as server, ag.connect(server.address) as client:
        client.put("t", pd.DataFrame({"v": ag.tensor(SIGNED)}))
        found = client.search("t", SIGNED[3], 120, **HAMMING)["_distance"].to_pylist()
    assert found == sorted(distances_to(UNSIGNED, UNSIGNED[3], "bit_hamming"))
