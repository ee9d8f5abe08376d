"""The casts of `load(dtype=)`. They round, but refuse a value that the dtype cannot hold."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import element_type, kind_of, limits, number
from finchlite.algebra.narrow import is_ml_dtype, type_info
from finchlite.arrays.array import Array
from finchlite.arrays.wrapping import asarray, from_coords
from finchlite.driver.conversion import entries
from finchlite.errors import FormatError, RangeError
from finchlite.io.convert import contiguous, copy_into
from finchlite.io.values import loaded_type, native

_SUM_TYPES = {"b": "bool", "i": "int64", "u": "uint64", "f": "float64", "c": "complex128"}


def cast(array: np.ndarray, dtype: np.dtype | None) -> np.ndarray:
    """An array in C order and native byte order. It is copied only if it has to be."""
    result = contiguous(array, loaded_type(array.dtype, dtype))
    _require_fit(array, result)
    return result


def cast_into(target: np.ndarray, source: np.ndarray) -> None:
    copy_into(target, source)
    _require_fit(source, target)


def cast_sparse(array: Array, dtype: np.dtype | None) -> Array:
    if (dtype := loaded_type(array.dtype, dtype)) == array.dtype:
        return array
    cast(entries(array.storage)[1], dtype)
    cast(np.zeros(1), dtype)  # float8_e8m0fnu has no zero for the fill
    return asarray(array, dtype=dtype, fill_value=0)  # with a fill given, stored zeros stay


def summed(coords: Any, values: np.ndarray, shape: Sequence[int], dtype: np.dtype | None) -> Array:
    """A coo array of `dtype`, or else of the values' own. Duplicates are summed before the cast."""
    array = from_coords(coords, values, shape)
    if array.nnz == len(values):
        return cast_sparse(array, dtype)

    def sums(sum_type: str) -> np.ndarray:
        return entries(from_coords(coords, values.astype(sum_type), shape).storage)[1]

    totals = sums(_SUM_TYPES[values.dtype.kind])
    if values.dtype.kind in "iu":
        # A sum that wrapped around is off by a multiple of 2**64.
        estimates = sums("float64")
        totals = estimates if (abs(estimates - totals) > 2.0**63).any() else totals
        if totals is estimates and (dtype is None or kind_of(dtype) in "iu"):
            raise FormatError(
                f"a sum of duplicate entries does not fit {values.dtype}; load it as float64"
            )
    elif np.isfinite(values).all() and not np.isfinite(totals).all():
        raise FormatError(f"a sum of duplicate entries does not fit {totals.dtype}")
    try:
        totals = cast(totals, loaded_type(values.dtype, dtype))
    except RangeError as error:
        kind = FormatError if dtype is None else RangeError
        raise kind(f"after duplicate entries are summed, {error}") from None
    return cast_sparse(from_coords(entries(array.storage)[0], totals, shape), dtype)


def _require_fit(source: np.ndarray, result: np.ndarray) -> None:
    """`result` is the cast of `source`. Any number fits bool, as the test for a nonzero."""
    if not source.size or native(source.dtype) == result.dtype or result.dtype.kind == "b":
        return
    wide = number(element_type(source.dtype)).widened.dtype
    if not is_ml_dtype(result.dtype) and np.can_cast(wide, result.dtype):
        return
    # These overflow to infinity, which is quicker to look for than the range of the source.
    if result.dtype in (np.float32, np.complex64) and np.isfinite(result).all():
        return
    source = contiguous(source, wide)
    if result.dtype.kind == "c":
        wrong = np.append(_misfits(source.real, result.real), _misfits(source.imag, result.imag))
    else:
        wrong = _misfits(source, result)
    if len(wrong):
        low, high = limits(result.real.dtype)
        holds = "integers" if kind_of(result.dtype) in "iu" else "numbers"
        raise RangeError(
            f"the value {wrong[0]!s} does not fit {result.dtype}, which holds {holds} from {low} "
            f"to {high}"
        )


def _misfits(source: np.ndarray, result: np.ndarray) -> np.ndarray:
    """The real values that their cast changed by more than rounding."""
    low, high = limits(result.dtype)
    # Python compares integers with floats exactly, and a NaN makes this false.
    in_range = low <= source.min().item() and source.max().item() <= high
    if kind_of(result.dtype) in "iu":
        fits = np.trunc(source) == source if source.dtype.kind == "f" else np.True_
        if not in_range:
            fits = fits & (source >= low) & (source < high + 1)
        return source[~fits] if not fits.all() else np.empty(0)
    if in_range:
        return np.empty(0)
    before, after = source.astype(np.float64), contiguous(result, np.dtype(np.float64))
    # A type with no infinity and no NaN saturates, so a finite result proves nothing.
    half_step = float(type_info(result.dtype).eps) * 2.0 ** (math.frexp(high)[1] - 2)
    is_rounded = np.isfinite(after) & (abs(before) <= high + half_step)
    return source[~(is_rounded | (before == after) | (np.isnan(before) & np.isnan(after)))]
