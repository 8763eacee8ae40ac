"""Everything that replaces or reaches into Dask's own code, any of which another release may lack.

Its modules are imported only as they are applied or needed, so such a lack stops only what needs them.
"""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

import dask

from arrowgpu.errors import MissingPackageError

_failures: dict[str, Exception] = {}


def apply(patch: str) -> bool:
    """Call the function "module.name" of this package, and say whether it worked."""
    module, _, function = patch.partition(".")
    try:
        getattr(import_module(f"{__name__}.{module}"), function)()
    except Exception as error:
        # This runs inside the user's `import dask.dataframe`, which must succeed.
        _failures[patch] = error
    return patch not in _failures


def require(patch: str, operation: str, way_out: str) -> None:
    if patch in _failures:
        raise refusal(operation, way_out, _failures[patch]) from _failures[patch]


def refusal(operation: str, way_out: str, cause: Exception) -> MissingPackageError:
    return MissingPackageError(
        f"{operation} cannot work with Dask {dask.__version__} ({type(cause).__name__}: {cause}); {way_out}, "
        "or install a Dask that fits: pip install --upgrade 'arrowgpu[dask]'"
    )


LOCALLY = "call .compute() and use .gpuvec on the result"


def load_expressions(module: str = "expressions") -> ModuleType:
    try:
        return import_module(f"{__name__}.{module}")
    except (ImportError, AttributeError) as error:
        raise refusal("a vector operation across partitions", LOCALLY, error) from error


def load_concat() -> Callable[..., Any]:
    """What puts partitions of any one library end to end.

    Call it while planning too: whether a task needs it depends on the rows, and a refusal must not.
    """
    try:
        from dask.dataframe.dispatch import concat
    except ImportError as error:
        raise refusal("joining the partitions' results", LOCALLY, error) from error
    return concat
