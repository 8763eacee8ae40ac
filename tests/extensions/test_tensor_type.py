import json

import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag


@pytest.mark.parametrize("spelling", ["float32", "f4", ">f4", pa.float32()])
def test_real_types_are_arrows_canonical_tensor(spelling):
    assert ag.tensor_type(spelling, (2, 3)) == pa.fixed_shape_tensor(pa.float32(), [2, 3])
    assert ag.tensor_type(spelling, 5).shape == [5]


@pytest.mark.parametrize(
    ("name", "storage"),
    [
        ("bfloat16", pa.list_(pa.uint16(), 6)),
        ("complex64", pa.list_(pa.float32(), 12)),
        ("complex128", pa.list_(pa.float64(), 12)),
    ],
)
def test_types_that_arrow_lacks_name_themselves(name, storage):
    arrow_type = ag.tensor_type(name, (2, 3))
    assert (arrow_type.extension_name, arrow_type.storage_type) == ("arrowgpu.tensor", storage)
    assert json.loads(arrow_type.__arrow_ext_serialize__()) == {"shape": [2, 3], "dtype": name}
    assert arrow_type != ag.tensor_type(name, (3, 2))
    assert pa.ipc.read_schema(pa.schema([("v", arrow_type)]).serialize()).field("v").type == arrow_type


@pytest.mark.parametrize(
    ("value_type", "shape", "message"),
    [
        ("bool", 3, "use one of float16"),
        (pa.string(), 3, "use one of float16"),
        ("float32", 0, "found shape"),
        ("float32", (), "found shape"),
        ("float32", (2**16, 2**15), "found shape"),
        ("float32", 2.5, "whole numbers"),
    ],
)
def test_bad_arguments_are_refused(value_type, shape, message):
    with pytest.raises(ag.ArrowGpuError, match=message):
        ag.tensor_type(value_type, shape)


@pytest.mark.parametrize("name", ["tensor[float32, 384]", "tensor[uint8, 28x28]", "tensor[bfloat16, 2]"])
def test_a_dtypes_name_parses(name):
    assert str(pd.api.types.pandas_dtype(name)) == name


@pytest.mark.parametrize("name", ["tensor[object, 3]", "tensor[float32, 0]", "tensor[float32]"])
def test_other_names_do_not(name):
    with pytest.raises(TypeError):
        pd.api.types.pandas_dtype(name)
