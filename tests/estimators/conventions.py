"""What every estimator must do: pass scikit-learn's checks, and load from a pickle without a GPU."""

import pickle
import warnings

from sklearn.exceptions import SkipTestWarning
from sklearn.utils import estimator_checks

import arrowgpu as ag
from tests.processes import run_python

_WITHOUT_CUPY = """
import pickle, sys
sys.modules["cupy"] = None
with open({path!r}, "rb") as file:
    estimator, member, arguments = pickle.load(file)
found = getattr(estimator, member)
with open({path!r}, "wb") as file:
    pickle.dump(found(*arguments) if callable(found) else found, file)
"""


def check_conventions(estimator, expected_failed_checks=None):
    """scikit-learn's `check_estimator`, and its checks of frames and names that it runs only on its own."""
    name = type(estimator).__name__
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SkipTestWarning)
        warnings.simplefilter("ignore", ag.VectorWarning)
        estimator_checks.check_estimator(estimator, expected_failed_checks=expected_failed_checks)
        estimator_checks.check_dataframe_column_names_consistency(name, estimator)
        if hasattr(estimator, "transform"):
            estimator_checks.check_transformer_get_feature_names_out(name, estimator)
            estimator_checks.check_transformer_get_feature_names_out_pandas(name, estimator)
            estimator_checks.check_set_output_transform(name, estimator)
            warnings.filterwarnings("ignore", "X (has|does not have valid) feature names")
            estimator_checks.check_set_output_transform_pandas(name, estimator)


def without_a_gpu(tmp_path, estimator, member, *arguments):
    """The attribute `member`, or that method's result, once unpickled where CuPy cannot be imported."""
    path = tmp_path / "estimator.pickle"
    path.write_bytes(pickle.dumps((estimator, member, arguments)))
    run_python(_WITHOUT_CUPY.format(path=str(path)), CUDA_VISIBLE_DEVICES="")
    return pickle.loads(path.read_bytes())
