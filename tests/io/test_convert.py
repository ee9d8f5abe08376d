import ml_dtypes
import numpy as np
import pytest

from finchlite.io.convert import copy_into
from tests.helpers import LAYOUTS, assert_same, laid_out
from tests.io.helpers import any_bits, assert_same_bits


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", "c16"])
def test_byte_swaps_keep_every_bit(dtype):
    array = any_bits((9, 11), dtype)
    copy_into(target := np.empty_like(array), array.byteswap().view(f">{dtype}"))
    assert_same_bits(target, array)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_casts_from_any_layout(layout):
    array = np.arange(35, dtype="f4").reshape(5, 7)
    copy_into(target := np.empty(array.shape, "f8"), laid_out(array, layout))
    assert_same(target, array.astype("f8"))


def test_many_axes():
    array = any_bits((3, 1, 2, 4, 2), "f4").T
    copy_into(target := np.empty(array.shape, "f4"), array)
    assert_same_bits(target, array)


def test_the_greatest_rank():
    array = any_bits((1,) * 62 + (2, 3), "f4").T
    copy_into(target := np.empty(array.shape, "f4"), array)
    assert_same_bits(target, array)


@pytest.mark.parametrize(
    ("stored", "wanted"), [("f2", "f4"), ("f4", ml_dtypes.bfloat16), (ml_dtypes.float8_e5m2, "f4")]
)
def test_narrow_casts(stored, wanted):
    array = np.linspace(-9, 9, 50).astype(stored)
    copy_into(target := np.empty(50, wanted), array)
    assert_same_bits(target, array.astype(wanted))
