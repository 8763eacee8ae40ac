"""Ways to send small inputs down the GPU paths that only large or hard columns take by themselves."""

import pytest

CUDA_ROUTES = ["auto", "hopper", "portable", "plain", "direct", "tree", "cells"]


def force(route, monkeypatch):
    from arrowgpu.backends.cuda.kdtree import tree
    from arrowgpu.backends.cuda.knn import search
    from arrowgpu.backends.cuda.runtime.card import current_card

    if route == "tree":
        monkeypatch.setattr(search, "_TREE_PAIRS", -1e30)
        monkeypatch.setattr(tree, "_FEWEST_TO_SORT", 10)
    elif route == "cells":
        force_cells(monkeypatch)
        monkeypatch.setenv("ARROWGPU_CUDA_PATH", current_card().path())
    elif route != "auto":
        if route not in current_card().paths:
            pytest.skip(f"this card has no {route} path")
        monkeypatch.setenv("ARROWGPU_CUDA_PATH", route)


def force_cells(monkeypatch):
    """Every copy is fitted, to many small cells, and searched in several rounds."""
    from arrowgpu.backends.cuda.kmeans import dense
    from arrowgpu.backends.cuda.knn import pruned
    from arrowgpu.backends.cuda.scan import quantize

    small_cells(monkeypatch)
    monkeypatch.setattr(quantize, "quantized_copy_of", lambda *arguments, **named: None)
    monkeypatch.setattr(pruned, "_FEWEST_FIRST_ROWS", 16)
    monkeypatch.setattr(pruned, "_MOST_GROWTH", 8)
    monkeypatch.setattr(pruned, "_MOST_HASTE", 1)
    monkeypatch.setattr(dense, "_WORTH_CELLS", 0)


def force_pairs(monkeypatch, most_each=256):
    """Every radius job goes through close pairs, in many small cells. Gives a list of what each one found."""
    from arrowgpu.backends.placement import work_device
    from arrowgpu.backends.selection import backend_for
    from arrowgpu.search import pairs

    monkeypatch.setattr(backend_for(work_device("cpu")).pairs, "FEWEST_PAIRS", 0)
    for name, value in {"_WORTH_SHARE": 1e30, "_ROWS_PER_CELL": 100, "_VISIT_COST": 0}.items():
        monkeypatch.setattr(pairs, name, value)
    monkeypatch.setattr(pairs, "_MOST_EACH", most_each)
    found, run = [], pairs._Join.run
    monkeypatch.setattr(pairs._Join, "run", lambda *given: found.append(run(*given)) or found[-1])
    return found


def small_cells(monkeypatch):
    from arrowgpu.backends.cuda.scan import cells

    monkeypatch.setattr(cells, "_ROWS_PER_CELL", 64)
    monkeypatch.setattr(cells, "_SAMPLE_ROWS", 256)
    monkeypatch.setattr(cells, "_LEAST_GAIN", 16)
