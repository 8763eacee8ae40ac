"""Where each call works. `python -m tests.catalogue.table` writes that into the manual."""

import re
from pathlib import Path

from tests.catalogue.calls import CALLS, NEED_DENSE_ROWS, VERBS
from tests.catalogue.inputs import KINDS, LIBRARIES

PAGE = Path(__file__).parents[2] / "docs" / "dataframes.md"

# They need all the rows in one place.
_VERBS_NOT_ON_DASK = """
    build_index dbscan device gather hdbscan knn_feature pairwise plot rolling_mean scatter silhouette
    to_cupy to_numpy to_scipy umap
"""


def works(name, library, kind):
    owner, method = name.split(".")
    if library == "Dask" and (owner == "Index" or (name in VERBS and method in _VERBS_NOT_ON_DASK.split())):
        return False
    return kind != "sparse" or name not in NEED_DENSE_ROWS


def updated_page():
    return re.sub(r"(?m)^\| Of \| Calls \|.*\n(\|.*\n)*", "".join(_lines()), PAGE.read_text())


def _lines():
    alike = {}
    for name in CALLS:
        owner, method = name.split(".")
        if owner in ("frame", "series"):
            on_both = {f"frame.{method}", f"series.{method}"} <= CALLS.keys()
            owner = "a frame or a series" if on_both else f"a {owner}"
        else:
            owner = f"`{owner}`"
        cells = tuple(_cell(name, library) for library in LIBRARIES)
        alike.setdefault((owner, cells), {})[f"`{method}`"] = None
    yield _line("Of", "Calls", *LIBRARIES)
    yield "|---" * (2 + len(LIBRARIES)) + "|\n"
    yield from (_line(owner, ", ".join(methods), *cells) for (owner, cells), methods in alike.items())


def _cell(name, library):
    kinds = [kind for kind in KINDS if works(name, library, kind)]
    return "all" if len(kinds) == len(KINDS) else ", ".join(kinds) or "none"


def _line(*cells):
    return f"| {' | '.join(cells)} |\n"


if __name__ == "__main__":
    PAGE.write_text(updated_page())
