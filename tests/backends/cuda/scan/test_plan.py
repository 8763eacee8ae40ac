"""Launch plans for cards other than the one at hand."""

import pytest
from scipy.stats import binom

pytest.importorskip("cupy")

from arrowgpu.backends.cuda.knn.screened import seed_rank
from arrowgpu.backends.cuda.runtime.card import PROFILES, Card
from arrowgpu.backends.cuda.scan.plan import plan_scan

CARDS = [
    *PROFILES.values(),
    Card(90, 132, 227 << 10, 2, 80 << 30),
]


@pytest.mark.parametrize("card", CARDS, ids=lambda card: card.architecture)
@pytest.mark.parametrize("slabs", [1, 3, 4, 5, 17, 512])
@pytest.mark.parametrize("queries", [1, 65, 256, 10_000])
def test_a_scan_fits_the_card(card, slabs, queries):
    for tiles in (1, 7, 10_000):
        plan = plan_scan(card, card.paths[0], "CollectEpilogue", False, slabs, tiles, queries)
        assert plan.shared_bytes <= card.shared_bytes
        assert 1 <= plan.ranges <= tiles
        assert card.capability != 90 or plan.sizes["stages"] >= 4


@pytest.mark.parametrize("stride", [2, 7, 32])
@pytest.mark.parametrize("k", [1, 2, 10, 100, 5000])
def test_the_seed_rank_is_the_least_that_is_safe(k, stride):
    rank = seed_rank(k, stride)
    assert binom.sf(rank - 1, k - 1, 1 / stride) <= 1e-5 < binom.sf(rank - 2, k - 1, 1 / stride)
