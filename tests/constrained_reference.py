"""Seeded searches under every combination of constraints, and their naive float64 answers.

The vectors are small whole numbers, so that equal distances are equal to the bit, and common.
"""

from collections import Counter

import numpy as np

from tests.reference import distances_to


def going_outwards(distances, eligible, k=None, groups=None, per_group=1):
    """The positions of one query's hits."""
    hits, taken = [], Counter()
    for position in np.argsort(distances, kind="stable").tolist():
        if np.isnan(distances[position]) or not eligible[position]:
            continue
        if groups is not None:
            taken[groups[position]] += 1
            if taken[groups[position]] > per_group:
                continue
        hits.append(position)
    return hits[:k]


def marginally_relevant(rows, distances, candidates, k, diversity, metric):
    picks, rest = candidates[:1], candidates[1:]
    while rest and len(picks) < k:
        to_picks = [distances_to(rows[picks], rows[at], metric).min() for at in rest]
        picks.append(rest.pop(np.argmin((1 - diversity) * distances[rest] - diversity * np.array(to_picks))))
    return picks


class Case:
    """Two frames' columns and a drawn choice of arguments. Either side has a missing row."""

    def __init__(self, seed, is_sparse=False, is_self=False):
        self.random = random = np.random.default_rng(seed)
        count = int(random.choice([7, 90, 700]))
        count = min(count, 90) if is_self else count
        self.is_sparse, self.is_self = is_sparse, is_self
        metrics = ["euclidean", "sqeuclidean", "dot", *([] if is_sparse else ["manhattan"])]
        self.metric = str(random.choice(metrics))
        self.rows, self.right = self._side(count)
        self.queries, self.left = (self.rows, self.right) if is_self else self._side(12)
        self.k, self.per_group = int(random.choice([1, 3, 8, 40])), int(random.choice([1, 1, 2, 5]))
        usual = np.sort(distances_to(self.rows[2:], self.queries[0], self.metric))
        self.min_distance, self.max_distance = np.sort(random.choice(usual, 2)).tolist()
        # Some queries exclude their whole neighbourhood.
        self.seen = [
            np.argsort(self.distances(at))[: random.choice([0, 1, 5, count // 2, count])].tolist()
            for at in range(len(self.queries))
        ]
        self.left = {**self.left, "seen": self.seen}

    def _side(self, count):
        random = self.random
        rows = (random.integers(-4, 5, (count, 5)) * (random.random((count, 5)) < 0.7)).astype(np.float32)
        docs = [
            random.integers(max(1, count // 5), size=count),
            np.where(random.random(count) < 0.9, 0, np.arange(count)),
            (rows[:, 0] + 4).astype(np.int64),
        ][random.integers(3)]
        labels = np.where(rows[:, 1] > -3, "common", np.where(rows[:, 2] > 0, "rare", None))
        columns = {"id": np.arange(count), "doc": docs, "label": labels.tolist()}
        return rows, {**columns, "shop": random.integers(2, size=count)}

    def distances(self, query):
        """Row 1 of each side is null."""
        found = distances_to(self.rows, self.queries[query], self.metric)
        if self.is_sparse and self.metric == "dot":
            found[~((self.rows != 0) & (self.queries[query] != 0)).any(axis=1)] = np.nan
        found[slice(None) if query == 1 else 1] = np.nan
        return found

    def draw(self, *names):
        return {name for name in names if self.random.random() < 0.5}

    def arguments(self, chosen, for_join=False):
        values = {
            "k": self.k,
            "where": ("id", ">", 2),
            "by": "shop",
            "exclusive": True,
            "min_distance": self.min_distance,
            "max_distance": self.max_distance,
            "distinct": "doc",
        }
        arguments = {"metric": self.metric, **{name: values[name] for name in chosen & set(values)}}
        if "distinct" in chosen:
            arguments["per_group"] = self.per_group
        pairs = [pair for pair in [("id", "seen"), ("label", "label")] if pair[1] in chosen]
        if pairs:
            arguments["exclude"] = {right: left if for_join else self.left[left] for right, left in pairs}
        return arguments

    def eligible(self, query, chosen):
        distances, ids = self.distances(query), self.right["id"]
        tests = {
            "where": ids > 2,
            "by": self.right["shop"] == self.left["shop"][query],
            "exclusive": ids != query,
            "min_distance": distances >= self.min_distance,
            "max_distance": distances <= self.max_distance,
            "seen": ~np.isin(ids, self.seen[query]),
            "label": [label != self.left["label"][query] for label in self.right["label"]],
        }
        return np.all([~np.isnan(distances), *(tests[name] for name in chosen & set(tests))], axis=0)

    def hits(self, query, chosen, k):
        groups = self.right["doc"] if "distinct" in chosen else None
        return going_outwards(self.distances(query), self.eligible(query, chosen), k, groups, self.per_group)

    def pairs(self, chosen, default_k):
        """(query, position, distance) of every hit."""
        k = self.k if "k" in chosen else None if "max_distance" in chosen else default_k
        return [
            (query, position, distances[position])
            for query, distances in enumerate(map(self.distances, range(len(self.queries))))
            for position in self.hits(query, chosen, k)
        ]
