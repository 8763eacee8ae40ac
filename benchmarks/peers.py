"""Other libraries' exact search. Each builds what it needs at once, and returns the call to time."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np

Call = Callable[[], object]

_TORCH_SCORES_AT_ONCE = 1 << 30


def installed(package: str) -> bool:
    return find_spec(package) is not None


def torch_search(rows: Any, queries: Any, k: int, allowed: Any = None, euclidean: bool = False) -> Call:
    """float32 matmul and topk, by inner product unless `euclidean`. A filter gathers its rows first."""
    import torch

    matrix, asked = torch.from_dlpack(rows), torch.from_dlpack(queries)
    mask = None if allowed is None else torch.from_dlpack(allowed)
    squared = (matrix * matrix).sum(dim=1) if euclidean else None

    def nearest(part: Any, searched: Any, kept: Any) -> Any:
        if squared is None:
            return (part @ searched.T).topk(k)
        offsets = squared if kept is None else squared[kept]
        shifted, positions = torch.addmm(offsets, part, searched.T, alpha=-2).topk(k, largest=False)
        return (shifted + (part * part).sum(dim=1, keepdim=True)).sqrt(), positions

    def search() -> object:
        kept = None if mask is None else mask.nonzero().squeeze(1)
        searched = matrix if kept is None else matrix[kept]
        step = _TORCH_SCORES_AT_ONCE // len(searched)
        if len(asked) <= step:
            scores, positions = nearest(asked, searched, kept)
        else:
            parts = [nearest(part, searched, kept) for part in asked.split(step)]
            scores, positions = map(torch.cat, zip(*parts, strict=True))
        return scores, positions if kept is None else kept[positions]

    return search


def torch_within(rows: Any, queries: Any, least_product: float) -> Call:
    import torch

    matrix, asked = torch.from_dlpack(rows), torch.from_dlpack(queries)
    parts = asked.split(_TORCH_SCORES_AT_ONCE // len(matrix))
    return lambda: [(part @ matrix.T >= least_product).nonzero() for part in parts]


def torch_search_by(rows: Any, row_keys: Any, queries: Any, query_keys: Any) -> Call:
    """The row of largest product among those of the query's key, by one batched product of padded groups."""
    import torch

    def padded(vectors: Any, keys: Any, groups: int) -> tuple[Any, Any]:
        keys, order = keys.sort()
        places = torch.arange(len(keys), device=keys.device) - torch.searchsorted(keys, keys)
        positions = keys.new_full((groups, int(places.max()) + 1), -1)
        positions[keys, places] = order
        return vectors[positions], positions

    def search() -> object:
        keys = [torch.as_tensor(column, device="cuda") for column in (row_keys, query_keys)]
        groups = 1 + max(int(column.max()) for column in keys)
        searched, positions = padded(torch.from_dlpack(rows), keys[0], groups)
        asked, query_ids = padded(torch.from_dlpack(queries), keys[1], groups)
        step = max(1, _TORCH_SCORES_AT_ONCE // positions.numel())
        best = [
            (part @ searched.mT).masked_fill_(positions[:, None] < 0, -torch.inf).argmax(dim=2)
            for part in asked.split(step, dim=1)
        ]
        nearest = query_ids.new_empty(len(queries))
        nearest[query_ids[query_ids >= 0]] = positions.gather(1, torch.cat(best, dim=1))[query_ids >= 0]
        return nearest

    return search


def torch_duplicated(rows: Any, least_product: float) -> Call:
    """Lists the close pairs below the diagonal, then keeps rows greedily on the host."""
    import torch

    matrix = torch.from_dlpack(rows)
    step = _TORCH_SCORES_AT_ONCE // len(matrix)

    def duplicated() -> np.ndarray:
        dropped = [False] * len(matrix)
        for start in range(0, len(matrix), step):
            close = matrix[start : start + step] @ matrix[: start + step].T >= least_product
            for query_id, earlier in close.nonzero().tolist():
                if earlier < start + query_id and not dropped[earlier]:
                    dropped[start + query_id] = True
        return np.array(dropped)

    return duplicated


def torch_manhattan(rows: Any, queries: Any, k: int) -> Call:
    import torch

    matrix, asked = torch.from_dlpack(rows), torch.from_dlpack(queries)
    return lambda: [torch.cdist(part, matrix, p=1).topk(k, largest=False) for part in asked.split(100)]


def cuvs_searches(rows: Any, queries: Any, k: int) -> list[Call]:
    """Brute force under each of its two cheapest metrics. The faster one is the figure to beat."""
    from cuvs.common import Resources
    from cuvs.neighbors import brute_force

    resources = Resources()

    def under(metric: str) -> Call:
        index = brute_force.build(rows, metric=metric)
        return lambda: brute_force.search(index, queries, k, resources=resources)

    return [under("inner_product"), under("sqeuclidean")]


def flashlib_search(rows: Any, queries: Any, k: int) -> Call:
    import torch
    from flashlib import flash_knn

    matrix, asked = torch.from_dlpack(rows), torch.from_dlpack(queries)
    return lambda: flash_knn(asked, matrix, k)


def faiss_search(rows: np.ndarray, queries: np.ndarray, k: int) -> Call:
    import faiss

    index = faiss.IndexFlatL2(rows.shape[1])
    index.add(rows)
    return lambda: index.search(queries, k)
