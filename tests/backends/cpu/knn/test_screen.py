import numpy as np
import pytest

from arrowgpu.backends.cpu.knn.screen import ScreenFrame, lower_bounds
from arrowgpu.backends.cpu.topk.eligible import usable
from arrowgpu.metrics import Metric
from tests.backends.hard_cases import SEEDS, hard_case


@pytest.mark.parametrize("precision", [np.float32, np.float64])
@pytest.mark.parametrize("metric", [Metric.EUCLIDEAN, Metric.COSINE, Metric.DOT])
@pytest.mark.parametrize("seed", SEEDS)
@np.errstate(all="ignore")
def test_the_true_score_lies_inside_the_bound(seed, metric, precision):
    rows, queries = hard_case(seed)
    rows, queries = rows[usable(rows, metric)][:150], queries[usable(queries, metric)][::3]
    frame = ScreenFrame.fit(rows, np.ones(len(rows), bool), metric)
    coded_rows, (coded, slack) = frame.encode_rows(rows, precision), frame.encode_queries(queries, precision)
    upper = coded_rows @ coded.T
    lower = lower_bounds(upper, coded[:, -1], np.abs(coded_rows[:, -2:]), rows.shape[1])

    x, q = rows.astype(np.float64).astype(np.longdouble), queries.astype(np.longdouble)
    if metric is Metric.COSINE:
        x, q = (vectors / np.sqrt((vectors**2).sum(axis=1, keepdims=True)) for vectors in (x, q))
    x = (x - frame.centre) * frame.gain
    if metric is Metric.DOT:
        score = x @ np.ldexp(q, -np.frexp(np.abs(queries).max(axis=1))[1][:, None]).T
    else:
        score = x @ ((q - frame.centre) * frame.gain).T - (x**2).sum(axis=1, keepdims=True) / 2
    assert np.isfinite(slack).any()
    assert ((lower - slack / 2 <= score) & (score <= upper + slack / 2)).all()
