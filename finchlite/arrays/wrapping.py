"""The functions that make an `Array` of data that a user has."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from finchlite.algebra.formats import Format, resolve
from finchlite.algebra.ftypes import BOOL, element_type, is_scalar, kind_of, same_value
from finchlite.arrays.array import Array, format_of, holding
from finchlite.arrays.exchange import require_device
from finchlite.arrays.operations import apply
from finchlite.arrays.tracer import StandIn, tracer
from finchlite.driver.conversion import as_storage, converted
from finchlite.errors import DTypeError, FormatError, RangeError, ShapeError, UnsupportedError
from finchlite.logic.elementwise import convert, stored
from finchlite.logic.terms import Term
from finchlite.tensors import dlpack
from finchlite.tensors.buffer import as_numpy, integers
from finchlite.tensors.dense import BufferizedNDArray
from finchlite.tensors.interchange import checked_shape, coordinate_tensor, is_scipy
from finchlite.tensors.neighbours import is_neighbour
from finchlite.tensors.sparse import SparseTensor, fill_literal


def asarray(
    x: Any,
    /,
    *,
    dtype: Any = None,
    format: Format | str | None = None,
    fill_value: Any = None,
    copy: bool | None = None,
    device: Any = None,
) -> Array:
    """An `Array` of a NumPy array, a SciPy matrix, a list, a DLPack tensor or another `Array`.

    For dense input `fill_value` is the value to leave out. For sparse input it is what the unstored
    entries mean. Memory is shared where it can be, unless `copy` is true. A SciPy matrix is
    copied, unless `copy` is false: the result then follows it, and checks it at each use. A
    sparse array of PyTorch or of pydata's `sparse` is always copied.
    """
    require_device(device)
    is_own = isinstance(x, Array) and not tracer.get()
    if is_own and not copy and _is_as_asked(x, dtype, format, fill_value):
        return x
    is_pending = isinstance(x, StandIn) or isinstance(getattr(x, "_held", None), Term)
    if is_pending and fill_value is None:
        return apply(_stored, x, dtype=dtype, format=format, copy=bool(copy))._as(Array)
    x = x.storage if isinstance(x, Array) else x
    is_python = isinstance(x, list | tuple) or type(x) in (int, float, complex)
    storage = given = as_storage(_as_typed(x, dtype) if dtype is not None and is_python else x)
    ftype = storage.ftype
    wanted = format_of(storage) if format is None else resolve(format, ftype.ndim)
    if dtype is None:
        dtype = BOOL.dtype if wanted.pattern and not ftype.format.pattern else ftype.element_type
    dtype = element_type(dtype)
    fill = _fill(
        ftype.fill_value if fill_value is None else fill_value, dtype, exact=fill_value is not None
    )
    if isinstance(storage, SparseTensor) and fill_value is not None:
        storage = (
            converted(storage, ftype.format, dtype, ftype.fill_value, prunes=False)
            if dtype != ftype.element_type
            else storage
        )
        storage = replace(storage, ftype=replace(storage.ftype, fill=fill_literal(fill, dtype)))
    is_foreign = not isinstance(storage, SparseTensor | BufferizedNDArray) and format is not None
    if (
        is_foreign
        or (format_of(storage), storage.ftype.element_type) != (wanted, dtype)
        or (copy and not isinstance(storage, SparseTensor))
    ):
        storage = converted(storage, wanted, dtype, fill)
    elif copy:
        storage = storage.copy()
    if copy is False and not _shares_memory(storage, given, x):
        raise FormatError("this conversion needs a copy, but copy=False")
    if copy is False and is_scipy(x):
        return _SharedMatrix(x)
    return holding(storage) if tracer.get() else Array(storage)


class _SharedMatrix(Array):
    """SciPy may rearrange a matrix's buffers at any time, so they are read anew for each use."""

    __slots__ = ("_matrix",)

    def __init__(self, matrix: Any) -> None:
        self._matrix, self._link = matrix, None

    @property
    def _contents(self) -> Any:
        return as_storage(self._matrix)

    @_contents.setter
    def _contents(self, value: Any) -> None:
        raise UnsupportedError(
            "this array shares a SciPy matrix, so update the matrix, or wrap it without copy=False"
        )

    def to_scipy(self) -> Any:
        return self._matrix


class _ReadOnlyArray(Array):
    """An update would not reach the array that this is a copy of, so it is refused."""

    __slots__ = ("_copy",)

    def __init__(self, array: Any) -> None:
        self._copy, self._link = Array(as_storage(array))._held, None

    @property
    def _contents(self) -> Any:
        return self._copy

    @_contents.setter
    def _contents(self, value: Any) -> None:
        raise UnsupportedError(
            "a sparse array of PyTorch or of pydata's sparse cannot be updated in place; update a "
            "copy, made with fl.asarray(x, copy=True)"
        )


def neighbour_operand(array: Any) -> Array | None:
    """What a function under `fl.jit` gets for a sparse array of PyTorch or of `sparse`."""
    return _ReadOnlyArray(array) if is_neighbour(array) else None


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    """An `Array` of a DLPack tensor, whose memory it shares unless `copy` is true.

    With `device="cpu"`, a tensor on another device is asked to copy itself to main memory.
    """
    require_device(device)
    if not hasattr(x, "__dlpack__"):
        raise DTypeError(f"a {type(x).__name__} does not support DLPack; use fl.asarray")
    array = dlpack.from_dlpack(x, device=device, copy=copy)
    return asarray(array, copy=None if copy else copy)  # the producer has made the copy


def from_coords(
    coords: Any,
    values: Any,
    shape: Sequence[int],
    *,
    format: Format | str | None = None,
    fill_value: Any = 0,
) -> Array:
    """An `Array` of entries, in coo unless `format` says otherwise. Duplicates are summed.

    `coords` has a row for each axis and a column for each entry.
    """
    shape = checked_shape(integers(shape))
    wanted = resolve("coo" if format is None else format, len(shape))
    fill = _fill(fill_value, element_type(as_numpy(values).dtype), exact=True)
    return asarray(coordinate_tensor(coords, values, shape, fill, wanted.order), format=wanted)


def _as_typed(numbers: Any, dtype: Any) -> np.ndarray:
    """Python's numbers go straight to the dtype: int64 or float64 between might not hold them."""
    dtype = element_type(dtype)
    try:
        with np.errstate(all="ignore"):
            return np.asarray(numbers, dtype)
    except (OverflowError, TypeError, ValueError) as error:
        kind = {OverflowError: RangeError, ValueError: ShapeError}.get(type(error), DTypeError)
        raise kind(f"cannot read these numbers as an array of {dtype}: {error}") from None


def _stored(x: Term, dtype: Any, format: Format | str | None, copy: bool) -> Term:
    x = x if dtype is None else convert(x, element_type(dtype))
    return stored(x, format) if copy or format is not None else x


def _fill(value: Any, dtype: np.dtype, *, exact: bool) -> Any:
    if not is_scalar(value):
        raise DTypeError(f"a fill value must be a number, not a {type(value).__name__}")
    fill = fill_literal(value, dtype).value
    if exact and kind_of(dtype) in "biu" and not same_value(fill, value):
        raise DTypeError(f"{dtype} cannot hold the fill value {value}")
    return fill


def _is_as_asked(x: Array, dtype: Any, format: Format | str | None, fill_value: Any) -> bool:
    if fill_value is not None or (dtype is not None and element_type(dtype) != x.dtype):
        return False
    if format is None or isinstance(x._held, Term):
        return format is None
    return type(x._held) is SparseTensor and resolve(format, x.ndim) == x.format


def _shares_memory(storage: Any, given: Any, x: Any) -> bool:
    if is_neighbour(x):
        return False
    if isinstance(storage, SparseTensor):
        if is_scipy(x):
            return storage is given and storage.is_borrowed
        return storage.buffers is getattr(given, "buffers", None)
    return storage is given and (
        hasattr(x, "ftype")
        or not Array(storage).nnz
        or np.may_share_memory(storage.to_numpy(), as_numpy(x))
    )
