"""The table of element types."""

import ml_dtypes
import numpy as np
import pytest

import netkiln
from netkiln.dialect import Program
from netkiln.dialect.bindings import ir
from netkiln.support import Kind, bits_of, is_float, is_integer, kind_of
from netkiln.support.dtypes import ELEMENT_TYPES, accumulator_dtype, promote_types


@pytest.mark.parametrize("dtype", ELEMENT_TYPES, ids=str)
def test_a_row_agrees_with_mlir_and_with_the_range_of_its_type(dtype):
    assert ir.Type.parse(ELEMENT_TYPES[dtype].mlir, Program().context).width == bits_of(dtype)
    if is_integer(dtype):
        limits = ml_dtypes.iinfo(dtype)
        assert (limits.bits, limits.min < 0) == (bits_of(dtype), kind_of(dtype) is Kind.SIGNED)
    elif is_float(dtype):
        assert ml_dtypes.finfo(dtype).bits == bits_of(dtype)
        assert ml_dtypes.finfo(accumulator_dtype(dtype)).eps <= np.finfo(np.float32).eps
    else:
        assert dtype == np.bool_


def test_kinds_do_not_depend_on_numpy_knowing_the_type():
    kinds = [kind_of(np.dtype(t)) for t in (ml_dtypes.bfloat16, ml_dtypes.int4, ">f4", "V2", "U1")]
    assert kinds == [Kind.FLOAT, Kind.SIGNED, Kind.FLOAT, Kind(0), Kind(0)]


def test_a_tensor_cannot_have_a_type_that_no_op_computes_in():
    with pytest.raises(netkiln.NetkilnError, match="tensors of int4 are not supported"):
        netkiln.TensorSpec((2,), ml_dtypes.int4)


@pytest.mark.parametrize(
    ("other", "promoted"), [("bfloat16", "bfloat16"), ("float16", "float32"), ("f8", "float64")]
)
def test_bfloat16_meets_another_float_in_a_type_that_holds_both(other, promoted):
    assert promote_types("bfloat16", other) == promote_types(other, "bfloat16") == promoted
