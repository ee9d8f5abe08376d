"""Casts, byte swaps and changes of layout, as kernels."""

import numpy as np

from finchlite.algebra.formats import Format
from finchlite.arrays.array import Array
from finchlite.arrays.operations import apply
from finchlite.driver.conversion import converted, entries
from finchlite.io.values import is_complex, native
from finchlite.logic.casts import astype


def copy_into(target: np.ndarray, source: np.ndarray) -> None:
    """Fill a native array from one of the same shape, in any layout, byte order and dtype."""
    is_one_word = not is_complex(target.dtype) or (source.dtype.isnative and target.itemsize <= 8)
    if native(source.dtype) == target.dtype and is_one_word:
        # As unsigned words, many types share a kernel.
        word = np.dtype(f"u{target.itemsize}")
        target = target.view(word)
        source = source.view(word if source.dtype.isnative else word.newbyteorder())
    apply(astype, source, dtype=target.dtype, copy=False, out=target)


def contiguous(array: np.ndarray, dtype: np.dtype | None = None) -> np.ndarray:
    """An array in C order and native byte order. It is copied only if it has to be."""
    dtype = native(array.dtype) if dtype is None else dtype
    if array.dtype == dtype and array.dtype.isnative and array.flags.c_contiguous:
        return array
    result = np.empty(array.shape, dtype)
    copy_into(result, array)
    return result


def stored_entries(array: Array) -> tuple[np.ndarray, np.ndarray]:
    """Coordinates and values with the explicit zeros, but not the zeros that pad a block or row."""
    if array.format.levels[-1] not in ("list", "coo"):
        return array.to_coords()
    coo = Format(*["coo"] * array.ndim, order=array.format.order)
    storage = array.storage
    if array.format != coo:
        storage = converted(storage, coo, array.dtype, array.fill_value, prunes=False)
    rows, values = entries(storage)
    return np.stack(rows), values
