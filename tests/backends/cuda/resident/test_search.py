"""A host column that does not fit the GPU is not sent to it for every search."""

import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag
from arrowgpu.metrics import Metric
from arrowgpu.search.exact import ExactSearch
from arrowgpu.vectors import mapped_file
from arrowgpu.vectors.dense import Dense
from tests.reference import assert_exact, distances_to, normal

pytestmark = pytest.mark.gpu
COUNT, WIDTH = 90_001, 200
ROOM_FOR_THE_COPY, NO_ROOM = 60 << 20, 20 << 20


@pytest.fixture
def sent(monkeypatch):
    """A list whose sum is the bytes that the threads have uploaded."""
    from arrowgpu.backends.cuda.runtime import staging

    sizes, send = [], staging._Lane.send
    monkeypatch.setattr(
        staging._Lane, "send", lambda self, piece: sizes.append(piece.nbytes) or send(self, piece)
    )
    return sizes


def search(rows, queries, k, metric="euclidean", allowed=None, radius=np.inf):
    return ExactSearch(rows, Metric(metric), allowed).run(Dense(queries), k, radius)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot"])
@pytest.mark.parametrize(("asked", "k"), [(1, 10), (700, 10), (20, 150)])
def test_only_candidates_are_fetched(metric, asked, k, sent):
    values, queries = normal(COUNT, WIDTH) + 2, normal(asked, WIDTH, 1) + 2
    values[[5, 60_000, 90_000]], values[70_000] = queries[0], np.nan
    valid, allowed = np.arange(COUNT) % 9 != 1, np.arange(COUNT) % 7 != 1
    rows, some = Dense(values, valid), slice(None, None, 1 + asked // 3)
    with ag.option_context(memory_limit=ROOM_FOR_THE_COPY):
        first = search(rows, queries, k, metric)
        assert sum(sent) < 2 * values.nbytes
        sent.clear()
        later = search(rows, queries, k, metric, allowed)
    assert sum(sent) < asked * (6 * k + 60) * 4 * WIDTH
    for outcome, passing in ((first, valid), (later, valid & allowed)):
        assert_exact(*(part[some] for part in outcome.found), values, queries[some], k, metric, passing)
        assert (outcome.eligible, outcome.unusable.tolist()) == (passing.sum() - 1, [70_000])


def test_a_radius_and_few_eligible_rows_shorten_the_results(sent):
    values, queries = normal(COUNT, WIDTH), normal(4, WIDTH, 1)
    rows, queries[3] = Dense(values), np.nan
    distances = distances_to(values, queries[0], "euclidean")
    with ag.option_context(memory_limit=ROOM_FOR_THE_COPY):
        found = search(rows, queries, 9, radius=np.sort(distances)[2:4].mean()).found
        sent.clear()
        few = search(rows, queries, 9, allowed=np.arange(COUNT) % 30_000 == 0).found
    assert not sent
    assert found.positions[0].tolist() == [*distances.argsort()[:3], *[-1] * 6]
    assert found.positions[3].tolist() == [-1] * 9
    assert few.positions.shape == (4, 4)
    assert_exact(*(part[:3] for part in few), values, queries[:3], 9, allowed=np.arange(COUNT) % 30_000 == 0)


@pytest.mark.parametrize("hard", [1, 30])
def test_queries_that_the_copy_cannot_settle_are_streamed(hard):
    values, queries = normal(COUNT, WIDTH), normal(40, WIDTH, 1)
    values[::2], queries[:hard], queries[-1] = values[0], values[0], 1e35
    rows = Dense(values)
    with ag.option_context(memory_limit=ROOM_FOR_THE_COPY):
        for _ in range(2):
            assert_exact(*(part[::13] for part in search(rows, queries, 5).found), values, queries[::13], 5)


def test_a_value_far_beyond_the_sample_gives_up_the_copy():
    values, queries = normal(COUNT, WIDTH), normal(2, WIDTH, 1)
    values[50_001] = queries[1] = 1e12
    with ag.option_context(memory_limit=ROOM_FOR_THE_COPY):
        assert_exact(*search(Dense(values), queries, 3).found, values, queries, 3)


def test_a_write_is_seen():
    values, query = normal(COUNT, WIDTH), normal(1, WIDTH, 1)[0]
    column = pd.Series(ag.tensor(values))
    with ag.option_context(memory_limit=ROOM_FOR_THE_COPY):
        assert column.gpuvec.kneighbors(query, k=1).positions.item() != 77
        column.iloc[77] = query
        assert column.gpuvec.kneighbors(query, k=1).positions.item() == 77


@pytest.mark.parametrize("batches", [1, 7])
def test_a_mapped_file_keeps_its_copy_until_it_changes(batches, tmp_path, sent, monkeypatch):
    monkeypatch.setattr(mapped_file, "SETTLING_NS", 20_000_000)
    values, queries, path = normal(COUNT, WIDTH), normal(300, WIDTH, 1), tmp_path / "rows.arrow"
    table = ag.to_arrow(pd.DataFrame({"v": ag.tensor(values)}))
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=-(-COUNT // batches))
    time.sleep(0.03)
    frame = ag.read(path, memory_map=True)
    for _ in range(2):
        sent.clear()
        found = frame.gpuvec.kneighbors(queries, k=3)
        assert_exact(*(part[::100] for part in found), values, queries[::100], 3)
    if frame["v"].array._vectors.steady() is not None:
        assert sum(sent) < values.nbytes / 4
    with path.open("r+b") as file:
        file.seek(path.read_bytes().index(values[80_000].tobytes()))
        file.write(queries[0].tobytes())
    assert frame.gpuvec.kneighbors(queries, k=3).positions[0, 0] == 80_000


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot"])
def test_where_the_copy_does_not_fit_far_groups_are_skipped(metric, sent):
    groups = 10 * normal(40, WIDTH, 2)
    values, queries = groups[np.arange(COUNT) % 40] + normal(COUNT, WIDTH), groups[:3] + normal(3, WIDTH, 1)
    values[[40, 80]], values[3] = queries[0], np.inf
    rows, allowed = Dense(values), np.arange(COUNT) % 3 > 0
    with ag.option_context(memory_limit=NO_ROOM):
        outcomes = [search(rows, queries, 10, metric, allowed=None if turn else allowed) for turn in range(2)]
        sent.clear()
        outcomes.append(search(rows, queries, 10, metric, allowed))
        assert sum(sent) <= values.nbytes / 4
        # More hits than a group has.
        assert_exact(*search(rows, queries[:1], 3000, metric).found, values, queries[:1], 3000, metric)
    for outcome, passing in zip(outcomes, (allowed, None, allowed), strict=True):
        assert_exact(*outcome.found, values, queries, 10, metric, passing)
    assert (outcomes[1].eligible, outcomes[1].unusable.tolist()) == (COUNT - 1, [3])
