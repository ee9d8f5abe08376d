"""NumPy's functions that finchlite does itself, each with NumPy's arguments.

One that lacks an option, or that gives NotImplemented, leaves the call to NumPy.
"""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import is_scalar, kind_of, limits, same_value
from finchlite.arrays.array import Array, as_array, term_of
from finchlite.arrays.operations import apply
from finchlite.errors import DomainError, ShapeError
from finchlite.functions import (
    creation,
    dtypes,
    elementwise,
    manipulation,
    matrices,
    norms,
    ordering,
)
from finchlite.functions import standard as functions
from finchlite.functions.einsum import einsum
from finchlite.functions.elementwise import isnan, where
from finchlite.logic import reductions, shapes
from finchlite.logic.elementwise import stored
from finchlite.logic.terms import Term
from finchlite.routines.calls import routine

Function = Callable[..., Any]


def _method(name: str) -> Function:
    method = getattr(Array, name)
    return wraps(method)(lambda a, *rest, **options: method(as_array(a), *rest, **options))


def _is_float(a: Any) -> bool:
    return kind_of(as_array(a).dtype) in "fc"


def _skipping_nan(name: str, identity: float) -> Function:
    method = getattr(Array, name)

    @wraps(method)
    def call(a: Any, *arguments: Any, **options: Any) -> Any:
        a = as_array(a)
        return method(where(isnan(a), identity, a) if _is_float(a) else a, *arguments, **options)

    return call


def _nan_extreme(name: str, identity: float) -> Function:
    def extreme(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        found = _skipping_nan(name, identity)(a, axis, keepdims=keepdims)
        return (
            where(isnan(a).all(axis, keepdims=keepdims), np.nan, found) if _is_float(a) else found
        )

    return extreme


def _nan_position(name: str, identity: float) -> Function:
    def position(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        if isnan(a).all(axis).any():
            raise DomainError(f"a slice that contains only NaN has no {name}")
        return _skipping_nan(name, identity)(a, axis, keepdims=keepdims)

    return position


def _nan_spread(build: Function, for_integers: Function) -> Function:
    def spread(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Any:
        options = {"axis": axis, "dtype": dtype, "correction": ddof, "keepdims": keepdims}
        return apply(build if _is_float(a) else for_integers, a, out=out, **options)

    return spread


def _nanmean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Any:
    build = reductions.nan_mean if _is_float(a) else reductions.mean
    return apply(build, a, axis=axis, dtype=dtype, keepdims=keepdims, out=out)


def _nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if kind_of(x.dtype) != "f":
        return NotImplemented if _is_float(x) else x.copy()
    least, greatest = limits(x.dtype)
    high = where(x == np.inf, greatest if posinf is None else posinf, x)
    low = where(x == -np.inf, least if neginf is None else neginf, high)
    return where(isnan(x), nan, low).astype(x.dtype, copy=False)


def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    b = b if is_scalar(b) else as_array(b)
    b = b if _is_float(b) else b * 1.0  # integers would wrap around
    is_near = abs(elementwise.subtract(a, b)) <= atol + rtol * abs(b)
    is_close = (is_near & elementwise.isfinite(b)) | elementwise.equal(a, b)
    return is_close | (isnan(a) & isnan(b)) if equal_nan else is_close


def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    if (a := as_array(a1)).shape != (b := as_array(a2)).shape:
        return False
    return bool(((a == b) | (isnan(a) & isnan(b)) if equal_nan else a == b).all())


def _unless_dense(function: Function) -> Function:
    """For dense arrays in memory, NumPy's answer is as good and needs no compiling."""

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        operands = [x._held for x in (*arguments, *options.values()) if isinstance(x, Array)]
        if all(isinstance(x, np.ndarray) for x in operands):
            return NotImplemented
        return function(*arguments, **options)

    return call


def _if_sparse(function: Function) -> Function:
    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        is_sparse = any(isinstance(x, Array) and term_of(x._held).has_sparse for x in arguments)
        return function(*arguments, **options) if is_sparse else NotImplemented

    return call


def _full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Any:
    if order not in ("K", "C", None):
        return NotImplemented
    if shape is None:
        return creation.full_like(a, fill_value, dtype=dtype, device=device)
    shape, format = shapes.shape_of(shape), None
    if shape == a.shape:
        return creation.full_like(a, fill_value, dtype=dtype, device=device)
    if shape and isinstance(a._held, Term):
        format = "coo" if a._held.has_sparse else None
    elif shape and not isinstance(a._held, np.ndarray):
        format = a.format if len(shape) == a.ndim and not a.format.pattern else "coo"
    dtype = a.dtype if dtype is None else dtype
    return creation.full(shape, fill_value, dtype=dtype, device=device, format=format)


def _at_least(rank: int, x: Any) -> Array:
    x = as_array(x)
    return x if x.ndim >= rank else functions.expand_dims(x, tuple(range(rank - x.ndim)))


def _running(accumulate: Function) -> Function:
    def call(a: Any, axis: Any = None, dtype: Any = None) -> Any:
        return accumulate(a.ravel() if axis is None else a, axis=axis, dtype=dtype)

    return call


def _nan_running(accumulate: Function, identity: int) -> Function:
    def call(a: Any, axis: Any = None, dtype: Any = None) -> Any:
        return _running(accumulate)(
            where(isnan(a), identity, a) if _is_float(a) else a, axis, dtype
        )

    return call


def _pad(array: Any, pad_width: Any, mode: Any = "constant", constant_values: Any = 0) -> Any:
    if mode != "constant" or np.asarray(pad_width).dtype.kind != "i" or np.min(pad_width) < 0:
        return NotImplemented
    widths, values = (np.broadcast_to(x, (array.ndim, 2)) for x in (pad_width, constant_values))
    if not term_of(array._held).has_sparse and array.ndim:
        return apply(_padded_term, array, widths=_rows(widths), values=_rows(values))
    for axis in range(array.ndim):
        low, high = (
            _margin(array, shapes.resized(array.shape, axis, int(width)), value)
            for width, value in zip(widths[axis], values[axis], strict=True)
        )
        array = manipulation.concat([low, array, high], axis=axis)
    return array


def _rows(table: np.ndarray) -> tuple[Any, ...]:
    return tuple(map(tuple, table.tolist()))


def _padded_term(x: Term, widths: Any, values: Any) -> Term:
    shape = tuple(size + sum(own) for size, own in zip(x.shape, widths, strict=True))
    return routine(np.pad, None, [x], shape, x.type, pad_width=widths, constant_values=values)


def _margin(array: Array, shape: tuple[int, ...], value: Any) -> Any:
    if not isinstance(array._held, Term) and same_value(value, array.fill_value):
        return _full_like(array, value, shape=shape)
    return creation.full(shape, value, dtype=array.dtype)


def _sorted(sort: Function) -> Function:
    def call(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
        is_stable = bool(stable) or kind in ("stable", "mergesort")
        return sort(a.ravel() if axis is None else a, axis=axis or 0, stable=is_stable)

    return call


def _unique(ar: Any, *, return_counts: bool = False, equal_nan: bool = True) -> Any:
    values, counts = ordering.distinct(ar, equal_nan=equal_nan, counted=return_counts)
    return (values, counts) if return_counts else values


def _diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return apply(shapes.diagonal, a, offset=offset, axes=(axis1, axis2))


def _where(condition: Any, /, *choices: Any) -> Any:
    if len(choices) not in (0, 2):
        raise ShapeError(
            "where takes either a condition, or a condition and two arrays to choose from"
        )
    return where(condition, *choices) if choices else ordering.nonzero(condition)


def _round(a: Any, decimals: int = 0) -> Any:
    if not (decimals := shapes.integer(decimals, "decimals")):
        return elementwise.round(a)
    if a.dtype.kind != "f" or abs(decimals) > 30:
        return NotImplemented
    scale = 10.0 ** abs(decimals)
    return (
        elementwise.round(a * scale) / scale
        if decimals > 0
        else elementwise.round(a / scale) * scale
    )


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    axes = shapes.axes_of(axis, x.ndim)
    if ord is None and (axis is None or len(axes) in (1, 2)):
        return _vector_norm(x, axis=axes, keepdims=keepdims)
    if len(axes) == 1:
        return _vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) == 2 and ord in norms.ENTRYWISE_ORDERS:
        return apply(norms.matrix_norm, x, ord=ord, axes=axes, keepdims=keepdims)
    return NotImplemented


def _vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    if ord not in (None, 0, 1, 2, np.inf, -np.inf) and not term_of(x._held).has_sparse:
        return NotImplemented  # as a routine, it is not traced again for each order
    return apply(norms.vector_norm, x, ord=2 if ord is None else ord, axis=axis, keepdims=keepdims)


def _sliding_windows(x: Any, window_shape: Any, axis: Any = None) -> Any:
    if term_of(x._held).has_sparse:
        return NotImplemented
    return apply(shapes.sliding_windows, x, shape=window_shape, axis=axis)


_METHODS = "sum prod min max any all mean var std argmin argmax dot squeeze swapaxes ravel"
#: These take the same arguments as in NumPy.
_SAME: tuple[Function, ...] = (
    *(dtypes.result_type, einsum),
    *(functions.astype, functions.broadcast_to, functions.expand_dims),
    *(functions.matrix_transpose, functions.reshape, functions.tensordot, manipulation.tile),
    *(manipulation.unstack, ordering.cumulative_sum, ordering.cumulative_prod, ordering.nonzero),
    *(ordering.unique_all, ordering.unique_counts, ordering.unique_inverse, ordering.unique_values),
)
_SAME_IN_LINALG: tuple[Function, ...] = (
    *(functions.matmul, functions.matrix_transpose, functions.tensordot, functions.vecdot),
    *(matrices.cross, matrices.diagonal, matrices.outer, matrices.trace),
)

# Loosely typed, and without `**`: otherwise mypy takes over a minute to infer it.
FUNCTIONS: dict[Any, Any] = {
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: math.prod(a.shape[x] for x in shapes.axes_of(axis, a.ndim)),
    np.can_cast: lambda from_, to, casting="safe": np.can_cast(from_.dtype, to, casting),
    np.iscomplexobj: lambda x: x.dtype.kind == "c",
    np.isrealobj: lambda x: x.dtype.kind != "c",
    # Elementwise
    np.real: lambda val: val.real,
    np.imag: lambda val: val.imag,
    np.where: _where,
    np.round: _round,
    np.around: _round,
    np.clip: lambda a, a_min=None, a_max=None, out=None, *, min=None, max=None: as_array(a).clip(
        min if a_min is None else a_min, max if a_max is None else a_max, out
    ),
    np.nan_to_num: _nan_to_num,
    np.isclose: _unless_dense(_isclose),
    np.allclose: _unless_dense(lambda *rest, **options: bool(_isclose(*rest, **options).all())),
    np.array_equal: _unless_dense(_array_equal),
    # Reductions and products
    np.amin: _method("min"),
    np.amax: _method("max"),
    np.count_nonzero: lambda a, axis=None, *, keepdims=False: functions.count_nonzero(
        a, axis=axis, keepdims=keepdims
    ),
    np.nansum: _skipping_nan("sum", 0),
    np.nanprod: _skipping_nan("prod", 1),
    np.nanmin: _nan_extreme("min", np.inf),
    np.nanmax: _nan_extreme("max", -np.inf),
    np.nanargmin: _nan_position("argmin", np.inf),
    np.nanargmax: _nan_position("argmax", -np.inf),
    np.nanmean: _nanmean,
    np.nanvar: _nan_spread(reductions.nan_var, reductions.var),
    np.nanstd: _nan_spread(reductions.nan_std, reductions.std),
    np.linalg.norm: _unless_dense(_norm),
    np.linalg.vector_norm: _unless_dense(_vector_norm),
    np.linalg.matrix_norm: _unless_dense(
        lambda x, /, *, keepdims=False, ord="fro": _norm(x, ord, (-2, -1), keepdims)
    ),
    np.cumsum: _running(ordering.cumulative_sum),
    np.cumprod: _running(ordering.cumulative_prod),
    np.nancumsum: _nan_running(ordering.cumulative_sum, 0),
    np.nancumprod: _nan_running(ordering.cumulative_prod, 1),
    np.trace: lambda a, offset=0, axis1=0, axis2=1, dtype=None: _diagonal(
        a, offset, axis1, axis2
    ).sum(-1, dtype),
    np.inner: lambda a, b, /: functions.tensordot(
        a, b, (-1, -1) if np.ndim(a) and np.ndim(b) else 0
    ),
    np.outer: lambda a, b: as_array(a).reshape(-1, 1) * as_array(b).reshape(1, -1),
    np.vdot: lambda a, b, /: functions.vecdot(as_array(a).ravel(), as_array(b).ravel()),
    # Moving elements
    np.transpose: lambda a, axes=None: a.transpose(axes),
    np.moveaxis: lambda a, source, destination: functions.moveaxis(a, source, destination),
    np.flip: lambda m, axis=None: functions.flip(m, axis=axis),
    np.diagonal: _diagonal,
    np.diag: _if_sparse(lambda v, k=0: matrices.diag(v, k=k)),
    np.kron: _if_sparse(lambda a, b: matrices.kron(a, b)),
    np.linalg.matrix_power: _if_sparse(lambda a, n: matrices.matrix_power(a, n)),
    np.atleast_1d: lambda x, /: _at_least(1, x),
    np.atleast_2d: lambda x, /: _at_least(2, x),
    np.concatenate: lambda arrays, axis=0: manipulation.concat(arrays, axis=axis),
    np.stack: lambda arrays, axis=0: manipulation.stack(arrays, axis=axis),
    np.vstack: lambda tup: manipulation.concat([_at_least(2, x) for x in tup]),
    np.hstack: lambda tup: manipulation.concat(
        [_at_least(1, x) for x in tup], axis=int(np.ndim(tup[0]) > 1)
    ),
    np.pad: _pad,
    np.lib.stride_tricks.sliding_window_view: _unless_dense(_sliding_windows),
    np.roll: lambda a, shift, axis=None: manipulation.roll(a, shift, axis=axis),
    np.repeat: lambda a, repeats, axis=None: manipulation.repeat(a, repeats, axis=axis),
    np.take: lambda a, indices, axis=None: manipulation.take(a, indices, axis=axis),
    np.take_along_axis: lambda arr, indices, axis=-1: manipulation.take_along_axis(
        as_array(arr).ravel() if axis is None else arr, indices, axis=axis or 0
    ),
    np.tril: lambda m, k=0: manipulation.tril(m, k=k) if m.ndim > 1 else NotImplemented,
    np.triu: lambda m, k=0: manipulation.triu(m, k=k) if m.ndim > 1 else NotImplemented,
    np.diff: lambda a, n=1, axis=-1, prepend=None, append=None: manipulation.diff(
        a, axis=axis, n=n, prepend=prepend, append=append
    ),
    # Order
    np.sort: _sorted(ordering.sort),
    np.argsort: _sorted(ordering.argsort),
    np.searchsorted: lambda a, v, side="left", sorter=None: ordering.searchsorted(
        a, v, side=side, sorter=sorter
    ),
    np.unique: _unique,
    np.isin: _if_sparse(
        lambda element, test_elements, *, invert=False: ordering.isin(
            element, test_elements, invert=invert
        )
    ),
    np.broadcast_arrays: functions.broadcast_arrays,
    # New arrays
    np.meshgrid: creation.meshgrid,
    np.copy: lambda a: apply(stored, a),
    np.zeros_like: lambda a, *rest, **options: _full_like(a, 0, *rest, **options),
    np.ones_like: lambda a, *rest, **options: _full_like(a, 1, *rest, **options),
    np.empty_like: lambda a, *rest, **options: _full_like(a, 0, *rest, **options),
    np.full_like: _full_like,
}
FUNCTIONS |= {getattr(np, name): _method(name) for name in _METHODS.split()}
FUNCTIONS |= {getattr(np, function.__name__): function for function in _SAME}
FUNCTIONS |= {getattr(np.linalg, x.__name__): _if_sparse(x) for x in _SAME_IN_LINALG}
