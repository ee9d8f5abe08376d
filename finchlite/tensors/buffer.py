"""Flat storage, in a NumPy array."""

from collections.abc import Iterable, Sequence
from operator import index as as_integer
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import (
    BufferFType,
    can_store,
    convert,
    element_type,
    is_scalar,
    scalar_ftype,
)
from finchlite.errors import BoundsError, DTypeError, FormatError, ShapeError
from finchlite.pickling import aligned
from finchlite.tensors.dlpack import from_dlpack


class NumpyBuffer:
    """A one-dimensional, contiguous NumPy array with checked access. It is not copied."""

    __slots__ = ("array",)

    def __init__(self, array: np.ndarray) -> None:
        if not isinstance(array, np.ndarray) or array.ndim != 1:
            raise FormatError("a buffer is a one-dimensional NumPy array")
        if array.dtype != element_type(array.dtype) or not array.flags.c_contiguous:
            raise FormatError("a buffer is contiguous and in native byte order")
        self.array = array

    def __reduce__(self) -> Any:
        return _unpickled, (self.array,)

    @property
    def element_type(self) -> np.dtype:
        return self.array.dtype

    @property
    def ftype(self) -> BufferFType:
        return BufferFType(self.element_type, self.array.flags.writeable)

    def length(self) -> int:
        return len(self.array)

    def load(self, position: int) -> Any:
        return self.array[self._checked(position)]

    def store(self, position: int, value: Any) -> None:
        self.require_writable()
        self.array[self._checked(position)] = stored_as(value, self.element_type)

    def require_writable(self) -> None:
        if not self.array.flags.writeable:
            raise FormatError("the buffer is read-only")

    def _checked(self, position: int) -> int:
        if not 0 <= (position := integer(position)) < len(self.array):
            raise BoundsError(
                f"position {position} is outside a buffer of length {len(self.array)}"
            )
        return position

    def __len__(self) -> int:
        return len(self.array)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.array, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"NumpyBuffer({self.array!r})"


def _unpickled(array: np.ndarray) -> NumpyBuffer:
    return NumpyBuffer(aligned(array))


def integer(value: Any) -> int:
    try:
        return as_integer(value)
    except TypeError:
        raise DTypeError(f"an index or a size must be an integer, not {value!r}") from None


def stored_as(value: Any, dtype: np.dtype) -> Any:
    """A scalar converted for storing, as a kernel would allow it."""
    value = value[()] if isinstance(value, np.ndarray) else value
    if not is_scalar(value) or not (can_store(scalar_ftype(value), dtype) or value in (0, 1)):
        raise DTypeError(f"cannot store {value!r} as {dtype}")
    return convert(value, dtype)


def as_numpy(value: Any) -> np.ndarray:
    if type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray):  # slow to import
        raise DTypeError("a masked array would lose its mask; pass its .filled(...)")
    try:
        is_own = isinstance(value, np.ndarray) or hasattr(type(value), "ftype")
        if hasattr(value, "__dlpack__") and not is_own:
            return from_dlpack(value)
        array = np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        kind = ShapeError if isinstance(value, list | tuple) else DTypeError
        raise kind(f"cannot read this {type(value).__name__} as an array: {error}") from None
    if array.dtype == object and not isinstance(value, np.ndarray):
        raise DTypeError(
            f"expected an array of numbers, but got a {type(value).__name__} that NumPy cannot hold"
        )
    return array


def as_strided(
    array: np.ndarray, shape: Sequence[int], strides: Sequence[int], writeable: bool = True
) -> np.ndarray:
    """NumPy's own goes by the dtype's name in the array interface, which float8_e5m2 lacks."""
    raw = array.view(f"V{array.itemsize}")
    return np.lib.stride_tricks.as_strided(raw, shape, strides, writeable=writeable).view(
        array.dtype
    )


def integers(values: Any) -> tuple[int, ...]:
    """A shape or some indices. One alone may go without a tuple."""
    return tuple(map(integer, values if isinstance(values, Iterable) else (values,)))
