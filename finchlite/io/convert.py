"""Casts, byte swaps and changes of layout, as kernels."""

from functools import cache

import numpy as np

from finchlite.frontend.kernel import Kernel, kernel
from finchlite.io.values import is_complex, native

#: Each rank compiles a kernel, so arrays of more axes are copied in slices.
_MAX_LOOPS = 5


def copy_into(target: np.ndarray, source: np.ndarray) -> None:
    """Fill a native array from one of the same shape, in any layout, byte order and dtype."""
    if not target.size:
        return
    dtype = native(source.dtype)
    if dtype == target.dtype:
        # As unsigned words, every type shares a few kernels, and a NaN keeps its bits.
        size = dtype.itemsize // 2 if is_complex(dtype) else dtype.itemsize
        value = "v" if source.dtype.isnative else _swapped(size)
        _run(value, _words(target, size), _words(source, size))
    else:
        swapped = source if source.dtype.isnative else contiguous(source)
        _run("fl.astype(v, y.dtype)", target, swapped)


def contiguous(array: np.ndarray, dtype: np.dtype | None = None) -> np.ndarray:
    """An array in C order and native byte order. It is copied only if it has to be."""
    dtype = native(array.dtype) if dtype is None else dtype
    if array.dtype == dtype and array.dtype.isnative and array.flags.c_contiguous:
        return array
    result = np.empty(array.shape, dtype)
    copy_into(result, array)
    return result


def _words(array: np.ndarray, size: int) -> np.ndarray:
    return array.squeeze()[..., None].view(f"u{size}")


def _swapped(size: int) -> str:
    return " | ".join(f"((v >> {8 * n}) & 255) << {8 * (size - 1 - n)}" for n in range(size))


def _run(value: str, target: np.ndarray, source: np.ndarray) -> None:
    if target.flags.c_contiguous and source.flags.c_contiguous:
        target, source = target.reshape(-1), source.reshape(-1)
    else:
        target, source = target.squeeze(), source.squeeze()
    if target.ndim <= _MAX_LOOPS:
        _kernel(value, target.ndim)(target, source)
        return
    axis = int(np.argmin(target.shape))
    for slices in zip(np.moveaxis(target, axis, 0), np.moveaxis(source, axis, 0), strict=True):
        _run(value, *slices)


@cache
def _kernel(value: str, rank: int) -> Kernel:
    indices = ", ".join(f"i{axis}" for axis in range(rank))
    return kernel(f"""
    def convert(y, x):
        for {indices} in fl.loops():
            v = x[{indices}]
            y[{indices}] = {value}
    """)
