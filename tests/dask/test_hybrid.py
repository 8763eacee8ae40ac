import numpy as np
import pytest

import arrowgpu as ag
from tests.accessor.verbs.test_hybrid import METRICS, QUERIES, TERM_QUERIES, assert_fused, frame_of, fused
from tests.dask.spreading import assert_same, checked, never_computed, spread
from tests.libraries import Pandas

ONE, BATCH = (
    {"embedding": QUERIES[0], "terms": TERM_QUERIES[0]},
    {"embedding": QUERIES, "terms": TERM_QUERIES},
)


@pytest.mark.parametrize("is_held", [False, True])
def test_rows_are_ranked_in_the_whole_frame(indexed_library, is_held):
    frame = frame_of(indexed_library)
    data = spread(frame).persist() if is_held else spread(frame)
    hits = checked(data.gpuvec.hybrid_search(ONE, metrics=METRICS))
    assert_fused(indexed_library, hits, fused(0, 10))
    assert_same(hits, frame.gpuvec.hybrid_search(ONE, metrics=METRICS))
    options = {"metrics": METRICS, "weights": {"terms": 0.5}, "candidates": 7, "columns": ["id"]}
    for where in (("id", ">=", 30), data["id"] >= 30):
        hits = checked(data.gpuvec.hybrid_search(BATCH, 9, where=where, **options))
        expected = [fused(at, 9, (1, 0.5), 7, np.arange(150) >= 30) for at in range(3)]
        assert_fused(indexed_library, hits, [hit for own in expected for hit in own])
        assert_same(hits, frame.gpuvec.hybrid_search(BATCH, 9, where=("id", ">=", 30), **options))


@pytest.mark.parametrize(
    "queries",
    [{"embedding": None, "terms": TERM_QUERIES[0]}, {"embedding": None}, {"embedding": QUERIES[:0]}],
)
def test_missing_queries(queries):
    frame = frame_of(Pandas())
    found = checked(spread(frame).gpuvec.hybrid_search(queries, metrics="dot"))
    assert_same(found, frame.gpuvec.hybrid_search(queries, metrics="dot"))


def test_term_weights_under_the_default_metric_are_warned_of_once():
    with pytest.warns(UserWarning, match="column 'terms': a hit shares no term") as caught:
        spread(frame_of(Pandas())).gpuvec.hybrid_search(ONE).compute()
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"queries": QUERIES[0]}, "expected a dict"),
        ({"queries": {"text": [0]}}, "no column 'text'"),
        ({"queries": {"id": [0]}}, "expected vectors"),
        ({"queries": {"embedding": [0]}}, "expected a query of 8"),
        ({"queries": {**BATCH, "terms": TERM_QUERIES[:2]}}, "3 for 'embedding', 2 for 'terms'"),
        ({"weights": [1]}, "one for each"),
        ({"where": ("town", "==", 1)}, "no column 'town'"),
        ({"columns": ["town"]}, "no column 'town'"),
        ({"using": {"embedding": object()}}, "leave it out, and persist"),
    ],
)
def test_mistakes_are_found_before_anything_is_computed(options, message):
    with pytest.raises(ag.ArrowGpuError, match=message):
        never_computed(frame_of(Pandas())).gpuvec.hybrid_search(**{"queries": ONE, **options})
