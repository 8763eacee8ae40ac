import numpy as np
import pytest

import arrowgpu as ag


@pytest.mark.parametrize("verb", [ag.gpuvec, ag.to_pandas, ag.to_arrow, ag.to_cudf])
def test_what_is_no_frame_is_explained(verb):
    with pytest.raises(TypeError, match=r"found numpy\.ndarray; .*pd\.Series\(ag\.tensor"):
        verb(np.eye(2))
    with pytest.raises(TypeError, match=r"found polars\.LazyFrame; call \.collect\(\)"):
        verb(pytest.importorskip("polars").LazyFrame({"a": [1]}))
