"""What inverted lists promise beyond the contract of every kind."""

import gc

import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from arrowgpu.errors import InvalidTypeError, InvalidValueError
from tests.index.kinds import assert_same, assert_sound, clustered
from tests.peaks import peak_on
from tests.reference import METRICS, host, normal


def build(rows, **options):
    return pd.Series(ag.tensor(rows)).gpuvec.build_index("ivf", **options)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"bits": 4}, InvalidValueError, "bits must be 8 or 1, not 4"),
        ({"bits": True}, InvalidValueError, "bits must be 8 or 1, not True"),
        ({"n_lists": 0}, InvalidValueError, "n_lists must be from 1 to 1,048,576, not 0"),
        ({"n_lists": 2**20 + 1}, InvalidValueError, "n_lists must be from 1 to"),
        ({"n_lists": 2.0}, InvalidTypeError, "n_lists must be a whole number"),
        ({"random_state": -1}, InvalidValueError, "random_state must be from 0"),
        ({"random_state": "a"}, InvalidTypeError, "random_state must be a whole number"),
    ],
)
def test_bad_options_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        build(normal(10, 2), **options)


def test_rows_past_the_widest_are_refused():
    with pytest.raises(InvalidValueError, match=r"up to 32,768 values.*flat"):
        build(normal(2, 32_769))


@pytest.mark.parametrize("bits", [8, 1])
def test_the_widest_rows(backend, bits):
    rows = np.sign(normal(40, 32_768))
    distances, positions = build(rows, n_lists=4, bits=bits).search(rows[:6], 1, effort=1)
    assert positions.ravel().tolist() == list(range(6)) and not distances.any()


@pytest.mark.parametrize(("count", "asked", "lists"), [(1, None, 1), (1000, None, 7), (5, 9, 5), (300, 9, 9)])
def test_the_number_of_lists(backend, count, asked, lists):
    assert f"n_lists={lists}, bits=8" in repr(build(normal(count, 3), n_lists=asked))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("bits", [8, 1])
def test_recall_rises_with_effort_far_from_the_origin(backend, metric, bits):
    rows, queries = clustered(4000) + 1000, clustered(60, 1) + (0 if metric == "dot" else 1000)
    index = build(rows, n_lists=64, bits=bits, metric=metric)
    recalls = [assert_sound(index.search(queries, effort=e), rows, queries, 10, metric) for e in (1, 5, 31)]
    assert recalls == sorted(recalls) and recalls[0] < 0.9 and recalls[-1] > 0.98


def test_the_seed_decides_the_lists(backend):
    rows, queries = normal(2000, 12), normal(50, 12, 1)
    first, again, other = (build(rows, random_state=seed).search(queries, effort=1) for seed in (4, 4, 5))
    assert_same(first, again)
    assert not np.array_equal(first[1], other[1])


def test_lists_are_trained_again_once_the_rows_have_outgrown_them(backend):
    rows, queries = clustered(12_000), clustered(30, 1)
    index = build(rows[:300])
    index.add(rows[300:])
    assert "n_lists=93," in repr(index)
    assert assert_sound(index.search(queries), rows, queries, 10) > 0.9


@pytest.mark.parametrize("bits", [8, 1])
def test_a_column_past_the_memory_limit_gives_the_same_index(backend, bits):
    rows, queries = clustered(12_000, width=96), clustered(200, 1, width=96)
    expected = build(rows, n_lists=24, bits=bits).search(queries, effort=4)
    with ag.option_context(memory_limit=rows.nbytes * 3 // 4):
        assert_same(build(rows, n_lists=24, bits=bits).search(queries, effort=4), expected)


@pytest.mark.parametrize("bits", [8, 1])
@pytest.mark.parametrize("equal_rows", [False, True])
def test_many_queries_stay_within_the_memory_limit(backend, bits, equal_rows):
    rows, queries, limit = clustered(3000), clustered(450, 1), 4 << 20
    if equal_rows:
        rows[:1500] = queries[:40] = rows[0]
    index = build(rows, bits=bits, n_lists=10)
    with ag.option_context(memory_limit=limit), peak_on(backend) as peak:
        distances, positions = index.search(queries, effort=4)
    assert peak.nbytes <= limit
    assert assert_sound((distances[::30], positions[::30]), rows, queries[::30], 10) > 0.9


@pytest.mark.parametrize("originals", ["device", "host"])
@pytest.mark.parametrize("bits", [8, 1])
def test_queries_among_very_many_equal_rows_are_answered_beside_the_others(backend, bits, originals):
    rows, queries = clustered(70_000), clustered(6, 1)
    rows[5000:] = queries[::2] = rows[0] + 100
    index = build(rows, bits=bits, n_lists=10, originals=originals)
    distances, positions = map(host, index.search(queries, k=3, where=np.arange(70_000) != 5001, effort=3))
    assert positions[::2].tolist() == [[5000, 5002, 5003]] * 3 and not distances[::2].any()
    assert assert_sound((distances[1::2], positions[1::2]), rows, queries[1::2], 3) > 0.7


@pytest.mark.gpu
def test_sign_codes_keep_a_sixteenth_of_the_bytes_on_the_device():
    import cupy

    rows, queries = clustered(40_000, width=384), clustered(20, 1, width=384)
    column, pool = pd.Series(ag.tensor(rows)), cupy.cuda.MemoryPool()
    # A pool of its own does not see what other tests let go of meanwhile.
    with cupy.cuda.using_allocator(pool.malloc):
        index = column.gpuvec.build_index("ivf", bits=1)
        assert assert_sound(index.search(queries), rows, queries, 10) > 0.95
    gc.collect()
    assert index.nbytes <= pool.used_bytes() <= rows.nbytes / 16
