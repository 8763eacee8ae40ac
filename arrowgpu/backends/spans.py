"""Cutting items of unequal cost into runs that fit a budget."""

import numpy as np


def spans_within(costs_before: np.ndarray, budget: int) -> list[slice]:
    """Runs of items that each cost at most `budget`, or are one item. The costs are summed from 0."""
    spans, start = [], 0
    while start < len(costs_before) - 1:
        stop = max(start + 1, int(np.searchsorted(costs_before, costs_before[start] + budget, "right")) - 1)
        spans.append(slice(start, stop))
        start = stop
    return spans
