"""pandas itself, for code that works on what the proxies of `cudf.pandas` hold.

Once that is installed, `import pandas` gives a module that makes proxies, and real frames cannot hold those.
"""

import sys
from typing import TYPE_CHECKING

import pandas as pd

if not TYPE_CHECKING:
    pd = sys.modules.get("_slow_lib_pandas", pd)

__all__ = ["pd"]
