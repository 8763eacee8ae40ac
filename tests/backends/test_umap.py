"""Each back end's operations for UMAP, against naive float64 code."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from arrowgpu.backends.placement import move_array, work_device
from arrowgpu.backends.selection import backend_for
from arrowgpu.backends.umap import Forces
from arrowgpu.vectors.sparse_csr import Csr
from tests.columns import on_host, random_values
from tests.manifold.reference import memberships

FORCES = Forces(1.6, 0.9, 1.5, 2, 5)


@pytest.fixture
def chosen(backend):
    found = backend_for(work_device("cpu"))
    with found.activate():
        yield found


def descended(chosen, weights, start, anchors, forces, rates, seed=0):
    matrix = scipy.sparse.csr_array(weights)
    arrays = matrix.indptr, matrix.indices, np.float32(matrix.data), np.float32(start)
    *graph, start = (move_array(array, chosen.device) for array in arrays)
    anchors, epochs = None if anchors is None else move_array(np.float32(anchors), chosen.device), []
    found = chosen.umap.descend(Csr(*graph), start, anchors, forces, np.array(rates), seed, epochs.append)
    assert sum(epochs) == len(rates)
    return on_host(found)


def pull(apart, forces=FORCES):
    squared = (apart * apart).sum(axis=-1, keepdims=True)
    slope = -2 * forces.a * forces.b * squared ** (forces.b - 1) / (1 + forces.a * squared**forces.b)
    return np.clip(slope * apart, -4, 4)


def push(apart, forces=FORCES):
    squared = (apart * apart).sum(axis=-1, keepdims=True)
    slope = 2 * forces.repulsion * forces.b / ((0.001 + squared) * (1 + forces.a * squared**forces.b))
    return np.clip(slope * apart, -4, 4)


@pytest.mark.parametrize("connectivity", [0, 0.4, 1, 2.5, 40])
@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_memberships(chosen, connectivity, scale):
    distances = np.sort(abs(random_values((150, 9), "float64")), axis=1)
    distances[0], distances[1, :3], distances[2, :8], distances[3], distances[4] = 0, 0, 0, 0.5, 7
    distances[5, :6] = distances[5, 5]
    found = chosen.umap.memberships(
        move_array(distances * scale, chosen.device), connectivity, 3.2, 2 * scale
    )
    assert_allclose(on_host(found), [memberships(row, connectivity, 3.2, 2) for row in distances], 0, 2e-5)


@pytest.mark.parametrize("width", [1, 2, 3, 5, 9, 40, 256, 300])
def test_the_steps_round_one_anchor(chosen, width):
    anchor = random_values((1, width), "float64", 1)
    start = anchor + (1 + np.arange(131)[:, None] / 60) * np.sign(random_values((131, width))) / width**0.5
    weights, expected = (np.arange(131)[:, None] != 7) * 0.3, start.copy()
    for rate in (0.05, 0.02):
        for force in (pull, push, push, pull, push, push, push):
            expected += rate * force(expected - anchor) * (weights > 0)
    assert_allclose(descended(chosen, weights, start, anchor, FORCES, [0.05, 0.02]), expected, 0, 2e-5)


def test_forces_are_clipped_and_equal_places_stay_finite(chosen):
    found = descended(
        chosen, [[1.0], [1.0]], [[0.03], [0]], [[0]], FORCES._replace(pulls=1, pushes=1), [1e-3]
    )
    pulled = 0.03 + 1e-3 * pull(np.array([0.03]))
    assert_allclose(found.ravel(), [pulled[0] + 4e-3, 0], 0, 1e-6)


@pytest.mark.parametrize("width", [2, 12])
def test_rows_move_among_the_places_of_the_epoch_before(chosen, width):
    start, partners = random_values((301, width), "float64"), np.roll(np.arange(301), 5)
    expected = start.copy()
    for rate in (0.03, 0.02, 0.01):
        others = expected[partners]
        for _ in range(2):
            expected += rate * pull(expected - others)
    found = descended(
        chosen, np.eye(301)[partners], start, None, FORCES._replace(pushes=0), [0.03, 0.02, 0.01]
    )
    assert_allclose(found, expected, 0, 2e-4)


def test_neighbours_are_drawn_by_weight(chosen):
    weights = np.array([[1, 0.5, 0, 0.25, 0.05], [0, 0, 0.2, 0, 0.6], [0, 0.1, 0, 0, 0]])
    forces, anchors = FORCES._replace(pulls=10, pushes=0), np.eye(5)
    found = descended(chosen, weights, np.zeros((3, 5)), anchors, forces, [1e-6] * 200)
    expected = weights / weights.sum(axis=1, keepdims=True) @ pull(-anchors)
    assert_allclose(found / 2e-3, expected, 0, 0.01)


def test_a_row_with_very_many_edges_draws_from_all_of_them(chosen):
    kinds = np.repeat(np.arange(3), [700, 250, 50])
    weights, forces = np.float32([0.1, 0.4, 1])[kinds][None], FORCES._replace(pulls=400, pushes=0)
    found = descended(chosen, weights, np.zeros((1, 3)), np.eye(3)[kinds], forces, [1e-7] * 20)
    assert_allclose(found[0] / 8e-4, np.array([70, 100, 50]) / 220 @ pull(-np.eye(3)), 0, 0.01)


@pytest.mark.parametrize("anchored", [False, True])
def test_every_row_pushes_as_often(chosen, anchored):
    places = np.vstack([np.zeros(4), np.eye(4)])
    weights, forces = np.zeros((5, 5)), FORCES._replace(pulls=1, pushes=50, repulsion=1e3)
    weights[0, 1] = 1
    found = descended(chosen, weights, places, places if anchored else None, forces, [1e-12] * 60)
    assert_array_equal(found[1:], places[1:])
    # Each push is clipped to 4, and the row's push on itself is as nothing.
    assert_allclose(found[0] / (-4e-12 * 3000), 0.2, 0, 0.04)
