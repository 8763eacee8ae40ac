"""Any call's result in a form that can be compared, whatever its library and device."""

import numpy as np

import arrowgpu as ag

_MODULES = {"pandas": "pandas", "polars": "Polars", "pyarrow": "pyarrow", "cudf": "cuDF", "dask": "Dask"}


def library_of(result):
    return _MODULES.get(type(result).__module__.partition(".")[0])


def plain(result, inputs):
    """Host arrays, perhaps in lists and dicts."""
    if isinstance(result, ag.Index):
        return [np.array(len(result)), plain(result.search(inputs.queries[:1], 1, effort=5), inputs)]
    if library_of(result):
        result = ag.to_pandas(result.compute() if library_of(result) == "Dask" else result)
        if result.ndim == 2:
            return {name: _column(column) for name, column in result.items()}
        return _column(result)
    if isinstance(result, tuple | list) or getattr(result, "dtype", None) == np.dtype(object):
        return [plain(part, inputs) for part in result]
    result = result.get() if type(result).__module__.startswith("cupy") else result
    return np.array(result.toarray() if hasattr(result, "toarray") else result)


def assert_same(found, expected, tolerance=2e-4):
    """Other libraries, kinds and block sizes may round float32 sums otherwise."""
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        found, expected = list(found.values()), list(expected.values())
    if isinstance(expected, list):
        for ours, theirs in zip(found, expected, strict=True):
            assert_same(ours, theirs, tolerance)
    elif expected.dtype.kind == "f":
        assert found.shape == expected.shape
        np.testing.assert_allclose(found, expected, tolerance, tolerance)
    else:
        np.testing.assert_array_equal(found, expected, strict=found.dtype.kind not in "iu")


def assert_unchanged(inputs):
    found = plain(inputs.frame, inputs)
    assert_same(found, {**inputs.scalars, "v": inputs.rows}, tolerance=0)


def _column(series):
    if series.dtype == object or hasattr(series.dtype, "value_type"):
        return np.array(series.gpuvec.to_numpy())
    return np.array(series.tolist())
