"""The functions that make an `Array` of data that a user has."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from finchlite.algebra.formats import Format, resolve
from finchlite.algebra.ftypes import BOOL, element_type, is_scalar, kind_of, same_value
from finchlite.errors import DTypeError, FormatError, RangeError, ShapeError
from finchlite.frontend.array import Array, apply, is_tracing
from finchlite.frontend.conversion import as_storage, converted
from finchlite.frontend.exchange import require_device
from finchlite.logic.elementwise import convert, stored
from finchlite.logic.terms import Term
from finchlite.tensors import dlpack
from finchlite.tensors.buffer import as_numpy, integers
from finchlite.tensors.dense import BufferizedNDArray
from finchlite.tensors.interchange import checked_shape, coordinate_tensor, is_scipy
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
    entries mean. Memory is shared where it can be, unless `copy` is true.
    """
    require_device(device)
    converts = dtype is not None or format is not None or copy
    is_captured = is_tracing.get() and converts and isinstance(x, Array | np.ndarray)
    if (is_captured or isinstance(getattr(x, "_held", None), Term)) and fill_value is None:
        return apply(_stored, x, dtype=dtype, format=format, copy=bool(copy))
    x = x.storage if isinstance(x, Array) else x
    is_python = isinstance(x, list | tuple) or type(x) in (int, float, complex)
    storage = given = as_storage(_as_typed(x, dtype) if dtype is not None and is_python else x)
    ftype = storage.ftype
    wanted = Array(storage).format if format is None else resolve(format, ftype.ndim)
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
        or (Array(storage).format, storage.ftype.element_type) != (wanted, dtype)
        or (copy and not isinstance(storage, SparseTensor))
    ):
        storage = converted(storage, wanted, dtype, fill)
    elif copy:
        storage = storage.copy()
    if copy is False and not _shares_memory(storage, given, x):
        raise FormatError("this conversion needs a copy, but copy=False")
    return Array(storage)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    """An `Array` of a DLPack tensor, whose memory it shares unless `copy` is true.

    With `device="cpu"`, a tensor on another device is asked to copy itself to main memory.
    """
    require_device(device)
    if not hasattr(x, "__dlpack__"):
        raise DTypeError(f"a {type(x).__name__} does not speak DLPack; use fl.asarray")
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

    `coords` is rank by count.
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
        raise DTypeError(f"a fill value is a number, not a {type(value).__name__}")
    fill = fill_literal(value, dtype).value
    if exact and kind_of(dtype) in "biu" and not same_value(fill, value):
        raise DTypeError(f"{dtype} cannot hold the fill value {value}")
    return fill


def _shares_memory(storage: Any, given: Any, x: Any) -> bool:
    if isinstance(storage, SparseTensor):
        own = (
            not is_scipy(x)
            or not x.nnz
            or np.may_share_memory(storage.buffers[-1], getattr(x, "data", None))
        )
        return own and storage.buffers is getattr(given, "buffers", None)
    return storage is given and (
        hasattr(x, "ftype")
        or not Array(storage).nnz
        or np.may_share_memory(storage.to_numpy(), as_numpy(x))
    )
