"""Whether the notebooks can run at full size."""

import pandas as pd

import arrowgpu as ag


def has_gpu() -> bool:
    try:
        pd.Series(ag.tensor([[0.0]])).gpuvec.to_gpu()
    except ag.ArrowGpuError:
        return False
    return True
