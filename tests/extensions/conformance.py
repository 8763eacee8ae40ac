"""The hooks by which pandas' suite asks what arithmetic and reductions should give: NumPy's, on the rows."""

import operator

import numpy as np
import pandas as pd

from tests.columns import assert_close, exact


def stacked(operand):
    if isinstance(operand, pd.DataFrame):
        operand = operand.iloc[:, 0]
    if isinstance(operand, pd.Series | pd.api.extensions.ExtensionArray):
        return np.stack([np.asarray(row) for row in operand])
    return np.asarray(operand)


def check_against_numpy(column, apply, other):
    """Whatever would fill in a sparse column's zeros is refused; all else is as on the stacked rows."""
    is_sparse = "sparse" in str(column.dtypes)
    with np.errstate(all="ignore"):
        expected = apply(stacked(column), stacked(other))
    try:
        found = apply(column, other)
    except ValueError as error:
        assert is_sparse and "would fill in the zeros" in str(error)
        return
    for part, values in (
        zip(found, expected, strict=True) if isinstance(found, tuple) else [(found, expected)]
    ):
        assert_close(stacked(part), values, roundings=4)


class OperationsOnVectors:
    def check_opname(self, ser, op_name, other):
        check_against_numpy(ser, self.get_op_from_name(op_name), other)

    def test_divmod(self, data):
        """The suite wants an error or none from both sides, and a sparse column can only be the dividend."""
        check_against_numpy(pd.Series(data), divmod, 2)
        check_against_numpy(pd.Series(data), lambda column, number: divmod(number, column), 1)

    def _check_divmod_op(self, ser, op, other):
        check_against_numpy(ser, op, other)

    def _compare_other(self, ser, data, op, other):
        if op in (operator.eq, operator.ne):
            super()._compare_other(ser, data, op, other)
        else:
            check_against_numpy(ser, op, other)

    def _get_expected_exception(self, op_name, obj, other):
        return None

    def _supports_reduction(self, ser, op_name):
        return op_name in ("sum", "mean", "std", "var", "min", "max") or super()._supports_reduction(
            ser, op_name
        )

    def check_reduce(self, ser, op_name, skipna):
        if op_name == "count":
            assert ser.count() == len(ser)
            return
        spread = {"ddof": 1} if op_name in ("std", "var") else {}
        expected = getattr(exact(stacked(ser)), op_name)(axis=0, **spread)
        assert_close(stacked(getattr(ser, op_name)(skipna=skipna)), expected)

    def test_in_numeric_groupby(self, data_for_grouping):
        """The suite expects a type that is not numeric to have no sum."""
        df = pd.DataFrame({"A": [1, 1, 2, 2, 3, 3, 1, 4], "B": data_for_grouping, "C": 1})
        assert df.groupby("A").sum().columns.tolist() == ["B", "C"]
        assert df.groupby("A").sum(numeric_only=True).columns.tolist() == ["C"]
