import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import arrowgpu as ag
from arrowgpu.backends.placement import move
from arrowgpu.matching import one_to_one
from arrowgpu.matching.copies import first_copies
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse
from tests.peaks import peak_on
from tests.reference import greedy_pairs, normal

pytestmark = pytest.mark.usefixtures("backend")


def pairs_of(found):
    return list(zip(found.queries.tolist(), found.positions.tolist(), strict=True))


def assert_greedy(left, right, metric="euclidean", kind=Dense, may=True, **options):
    held = [Dense(rows) if kind is Dense else Sparse.from_dense(Dense(rows)) for rows in (right, left)]
    found = one_to_one.find_pairs(*held, Metric(metric), **options)
    if kind is Sparse and metric in ("dot", "cosine"):
        may = may & ((left != 0).astype(int) @ (right != 0).T > 0)
    expected = greedy_pairs(left, right, metric, options.get("radius", np.inf), may)
    assert pairs_of(found) == [pair[:2] for pair in expected]
    np.testing.assert_allclose(found.distances, [pair[2] for pair in expected], 1e-12, 1e-12)


@pytest.fixture
def small_rounds(monkeypatch):
    """So that a few hundred rows take as many kinds of round as a million would."""
    monkeypatch.setattr(one_to_one, "_FEWEST_HITS_IN_A_ROUND", 16)


@pytest.fixture
def rounds(monkeypatch):
    """The number of pairs that each round settled."""
    settled, propose = [], one_to_one._Side.propose_to

    def counted(*arguments):
        settled.append(propose(*arguments))
        return settled[-1]

    monkeypatch.setattr(one_to_one._Side, "propose_to", counted)
    return settled


def copies(count, kinds, seed, width=8):
    return normal(kinds, width, seed)[np.random.default_rng(seed).integers(kinds, size=count)]


SHAPES = {
    "scattered": lambda n: (normal(n, 8), normal(n, 8, 1)),
    "few left": lambda n: (normal(n // 10, 8), normal(n, 8, 1)),
    "few right": lambda n: (normal(n, 8), normal(n // 10, 8, 1)),
    "one left row": lambda n: (copies(n, 1, 0), normal(n, 8, 1)),
    "one right row": lambda n: (normal(n, 8), copies(n, 1, 1)),
    "copies on the left": lambda n: (copies(n, 7, 0), normal(n, 8, 1)),
    "copies on both sides": lambda n: (copies(n, 7, 0), copies(n, 5, 1)),
    "near copies": lambda n: (copies(n, 1, 0, 64) + normal(n, 64, 2) / 100, normal(n, 64, 1)),
    "all equal": lambda n: (np.ones((n, 3)), np.ones((n, 3))),
    "all equally far": lambda n: (np.eye(2 * n, dtype="f4")[:n], np.eye(2 * n, dtype="f4")[n:]),
    "facing lines": lambda n: (-np.arange(n, dtype="f8")[::-1, None], np.arange(n, dtype="f8")[:, None]),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_pairs_are_taken_nearest_first(small_rounds, shape):
    assert_greedy(*SHAPES[shape](300))


@pytest.mark.parametrize("metric", ["cosine", "dot", "sqeuclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("kind", [Dense, Sparse])
def test_each_metric(small_rounds, metric, kind):
    if kind is Dense or Metric(metric).is_product:
        assert_greedy(
            copies(150, 90, 0).clip(0) + np.eye(8)[0], normal(170, 8, 1).clip(0) + 0.1, metric, kind
        )
    else:
        with pytest.raises(ValueError, match="needs dense vectors"):
            assert_greedy(normal(3, 8), normal(3, 8), metric, kind)


@pytest.mark.parametrize("seed", range(60))
def test_any_mix_of_ties_copies_and_constraints(small_rounds, seed):
    random = np.random.default_rng(seed)
    exclusive, levels, width = random.random() < 0.3, random.choice([2, 3, 9]), random.integers(1, 6)
    counts = random.integers(1, 200, size=2)
    left, right = (random.integers(levels, size=(counts[0 if exclusive else at], width)) for at in (0, 1))
    left, right = left.astype(np.uint8), (left if exclusive and seed % 2 else right).astype(np.uint8)
    metric = random.choice(["euclidean", "dot", "manhattan", "chebyshev", "bit_hamming"])
    options, may = {"exclusive": exclusive}, np.ones((len(left), len(right)), bool)
    if exclusive:
        np.fill_diagonal(may, False)
    if random.random() < 0.4:
        options["radius"] = -2 if metric == "dot" else 1
    if random.random() < 0.4:
        options["allowed"] = random.random(len(right)) < 0.7
        may &= options["allowed"]
    if random.random() < 0.4:
        options["groups"] = theirs, ours = [random.integers(-1, 3, size=len(rows)) for rows in (right, left)]
        may &= (ours[:, None] == theirs) & (theirs >= 0)
    kind = Sparse if metric in ("euclidean", "dot") and random.random() < 0.4 else Dense
    assert_greedy(left, right, metric, kind, may, **options)


@pytest.mark.parametrize("more", [0, 5])
def test_missing_rows_have_no_partner_and_the_right_ones_are_warned_of(more):
    left = Dense(np.array([[0.0], [np.nan], [1], [5]] + [[np.inf]] * more), np.arange(4 + more) != 2)
    right = Dense(np.array([[1.0], [0], [np.inf], [9]]), np.arange(4) != 1)
    with pytest.warns(ag.VectorWarning, match="1 row.*first is row 2") as caught:
        assert pairs_of(one_to_one.find_pairs(right, left, Metric.EUCLIDEAN)) == [(0, 0), (3, 3)]
    assert len(caught) == 1


@pytest.mark.parametrize(("ours", "theirs"), [(0, 3), (3, 0), (0, 0)])
def test_an_empty_side(ours, theirs):
    assert pairs_of(one_to_one.find_pairs(Dense(normal(theirs, 2)), Dense(normal(ours, 2)), Metric.DOT)) == []


@pytest.mark.parametrize(
    "shape", [shape for shape in SHAPES if shape not in ("all equally far", "facing lines")]
)
def test_rows_that_want_the_same_partners_take_few_rounds(rounds, shape):
    left, right = SHAPES[shape](5000)
    found = one_to_one.find_pairs(Dense(right), Dense(left), Metric.EUCLIDEAN)
    assert len(set(found.positions.tolist())) == sum(rounds) == min(len(left), len(right))
    assert len(rounds) <= 20


def test_memory_grows_with_the_rows_and_not_the_pairs(backend, monkeypatch):
    monkeypatch.delenv("ARROWGPU_CUDA_PATH", raising=False)
    left, right = copies(6000, 50, 0, 32), normal(6000, 32, 1)
    # The first call may import a library.
    one_to_one.find_pairs(Dense(right), Dense(left), Metric.EUCLIDEAN)
    with ag.option_context(memory_limit=2 << 20), threadpool_limits(1), peak_on(backend) as peak:
        found = one_to_one.find_pairs(Dense(right), Dense(left), Metric.EUCLIDEAN)
    assert sorted(found.positions.tolist()) == list(range(6000))
    # The limit, the CPU's temporaries, and a few hits a row. All the distances would take 288 MB.
    assert peak.nbytes < (4 << 20) + 400 * len(left)


def test_columns_larger_than_the_memory_limit(monkeypatch):
    monkeypatch.delenv("ARROWGPU_CUDA_PATH", raising=False)
    with ag.option_context(memory_limit=1 << 20):
        assert_greedy(copies(500, 200, 0, 600), normal(600, 600, 1))


@pytest.mark.parametrize("kind", [Dense, Sparse])
def test_copies_are_found(device, kind):
    values = np.array(
        [[1, 0, 2], [0, 0, 0], [2, 0, 1], [1, 0, 2], [0, 0, 0], [1, 2, 0], [0, 0, 0]], np.float32
    )
    rows = Dense(values, np.arange(7) != 6)
    rows = move(rows if kind is Dense else Sparse.from_dense(rows), device)
    assert first_copies(rows).tolist() == [0, 1, 2, 0, 1, 5, 6]
