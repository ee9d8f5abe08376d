"""The functions that make a new `Array`. Those that take a `format` can make a sparse one."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from finchlite.algebra.formats import Format, resolve
from finchlite.algebra.ftypes import BOOL, convert, element_type, is_scalar, number
from finchlite.arrays.array import Array, as_array, holding
from finchlite.arrays.exchange import require_device
from finchlite.arrays.operations import apply
from finchlite.errors import DomainError, DTypeError, ShapeError
from finchlite.logic import shapes
from finchlite.logic.elementwise import stored
from finchlite.logic.terms import Term
from finchlite.notation.messages import allocating
from finchlite.routines.calls import routine
from finchlite.routines.entries import Entries

Layout = Format | str | None


def zeros(shape: Any, *, dtype: Any = None, device: Any = None, format: Layout = None) -> Array:
    """An array of zeros, of float64 by default."""
    return full(shape, 0, dtype=_or_float(dtype), device=device, format=format)


def ones(shape: Any, *, dtype: Any = None, device: Any = None, format: Layout = None) -> Array:
    """An array of ones, of float64 by default."""
    return full(shape, 1, dtype=_or_float(dtype), device=device, format=format)


def empty(shape: Any, *, dtype: Any = None, device: Any = None, format: Layout = None) -> Array:
    """An uninitialized array, of float64 by default."""
    return zeros(shape, dtype=dtype, device=device, format=format)


def full(
    shape: Any, fill_value: Any, *, dtype: Any = None, device: Any = None, format: Layout = None
) -> Array:
    """An array filled with one value. A sparse one has it as its fill, and stores nothing."""
    require_device(device)
    shape = shapes.shape_of(shape)
    dtype = as_array(fill_value).dtype if dtype is None else element_type(dtype)
    if format is not None and not (wanted := resolve(format, len(shape))).is_dense:
        fill = convert(fill_value if is_scalar(fill_value) else as_array(fill_value).item(), dtype)
        dtype = BOOL.dtype if wanted.pattern else dtype
        nowhere = [np.zeros(0, np.int64)] * len(shape)
        return holding(Entries(nowhere, np.zeros(0, dtype), shape, fill).stored(wanted))
    return as_array(apply(_full_term, _typed(fill_value, dtype), shape=shape, dtype=dtype))._as(
        Array
    )


def zeros_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Array:
    """An array of zeros with the shape, dtype and format of another."""
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Array:
    """An array of ones with the shape, dtype and format of another."""
    return full_like(x, 1, dtype=dtype, device=device)


def empty_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Array:
    """An uninitialized array with the shape, dtype and format of another."""
    return full_like(x, 0, dtype=dtype, device=device)


def full_like(x: Any, /, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Array:
    """An array filled with one value, with the shape, dtype and format of another."""
    require_device(device)
    x = as_array(x)
    dtype = x.dtype if dtype is None else element_type(dtype)
    return apply(_like_term, x, _typed(fill_value, dtype), dtype=dtype)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: Any = None,
    device: Any = None,
    format: Layout = None,
) -> Array:
    """A matrix with ones on its `k`th diagonal, of float64 by default."""
    require_device(device)
    shape = rows, columns = shapes.shape_of((n_rows, n_rows if n_cols is None else n_cols))
    dtype, wanted = _or_float(dtype), resolve(format or "dense", 2)
    k = min(max(shapes.integer(k, "k"), -rows), columns)
    with allocating("the result", shape):
        if wanted.is_dense:
            return holding(np.eye(rows, columns, k, dtype))
        at = np.arange(max(-k, 0), min(rows, columns - k))
    values = np.ones(len(at), bool if wanted.pattern else dtype)
    return holding(Entries([at, at + k], values, shape, 0).stored(wanted))


def arange(
    start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: Any = None
) -> Array:
    """Evenly spaced numbers from `start` up to, but not including, `stop`.

    With one argument, that is the stop and the start is 0.
    """
    require_device(device)
    start, stop, step = map(_number, (0, start, step) if stop is None else (start, stop, step))
    if complex in map(type, (start, stop, step)):
        raise DTypeError("the start, stop and step of a range must be real numbers")
    if step == 0 or not math.isfinite(count := (stop - start) / step):
        raise DomainError(f"there is no range from {start} to {stop} by {step}")
    dtype = element_type(type(start + stop + step) if dtype is None else dtype)
    if dtype.kind == "b":
        raise DTypeError("a range cannot have the dtype bool")
    wide = np.dtype(type(start + stop + step)) if number(dtype).is_narrow else dtype
    for end in (start, start + step)[: max(math.ceil(count), 0)]:
        convert(end, wide)  # it raises if the integer does not fit
    with allocating("the result", [max(math.ceil(count), 0)]):
        values = np.arange(start, stop, step, dtype=wide) if count > 0 else np.zeros(0)
    return holding(values.astype(dtype, copy=False))


def linspace(
    start: Any,
    stop: Any,
    /,
    num: int,
    *,
    dtype: Any = None,
    device: Any = None,
    endpoint: bool = True,
) -> Array:
    """`num` evenly spaced numbers from `start` to `stop`."""
    require_device(device)
    start, stop, shape = _number(start), _number(stop), shapes.shape_of((num,))
    dtype = None if dtype is None else element_type(dtype)
    with allocating("the result", shape), np.errstate(all="ignore"):
        return holding(np.linspace(start, stop, shape[0], endpoint=endpoint, dtype=dtype))


def meshgrid(*arrays: Any, indexing: str = "xy") -> tuple[Array, ...]:
    """Coordinate grids from coordinate vectors. With "xy" the first two axes are swapped."""
    if indexing not in ("xy", "ij"):
        raise DomainError(f"indexing is 'xy' or 'ij', not {indexing!r}")
    vectors, axes = [as_array(x) for x in arrays], list(range(len(arrays)))
    axes[:2] = axes[:2][:: -1 if indexing == "xy" else 1]
    shape = tuple(vectors[axis].size for axis in axes)
    pairs = zip(vectors, axes, strict=True)
    return tuple(apply(_grid_term, x, axis=a, shape=shape) for x, a in pairs)


def _or_float(dtype: Any) -> np.dtype:
    return element_type(float if dtype is None else dtype)


def _typed(value: Any, dtype: np.dtype) -> Any:
    return convert(value, dtype) if type(value) is int else value


def _number(x: Any) -> Any:
    if type(x) in (int, float, complex):
        convert(x, np.dtype(complex))  # it raises if no float could hold the integer
        return x
    x = as_array(x)
    return x.__index__() if x.dtype.kind in "iu" else x.item() + 0


def _full_term(value: Term, shape: tuple[int, ...], dtype: np.dtype) -> Term:
    shapes.broadcast_to(value, shape)  # it raises if they do not fit
    return routine(_full, None, [value], shape, number(dtype), shape=shape, dtype=dtype)


def _full(value: Any, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    value = np.asarray(convert(value, dtype))
    return np.full(shape, value) if any(value.tobytes()) else np.zeros(shape, dtype)


def _like_term(x: Term, value: Term, dtype: np.dtype) -> Term:
    if not x.has_sparse:
        return _full_term(value, x.shape, dtype)
    if value.ndim:
        raise ShapeError(
            f"a fill value must be a single number, not an array of shape {value.shape}"
        )
    return routine(_full_like, _sparse_like, [x, value], x.shape, number(dtype), dtype=dtype)


def _full_like(x: np.ndarray, value: Any, dtype: np.dtype) -> np.ndarray:
    return _full(value, x.shape, dtype)


def _sparse_like(x: Any, value: Any, dtype: np.dtype) -> Any:
    nowhere = [np.zeros(0, np.int64)] * len(x.shape)
    return Entries(nowhere, np.zeros(0, dtype), x.shape, convert(value, dtype)).stored_like(x)


def _grid_term(x: Term, axis: int, shape: tuple[int, ...]) -> Term:
    return stored(shapes.align(shapes.reshape(x, (x.size,)), [axis], shape))
