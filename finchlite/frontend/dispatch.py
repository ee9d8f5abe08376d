"""NumPy's dispatch protocols: `np.exp(a)` and `np.sum(a)` reach finchlite, and so are traced.

Any other NumPy function gets dense `Array`s as NumPy arrays. Sparse and traced ones refuse that.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.spellings import find_operator
from finchlite.errors import TraceError
from finchlite.frontend import elementwise, functions
from finchlite.frontend.array import Array, apply, holding, plain
from finchlite.frontend.einsum import einsum
from finchlite.logic import products, reductions
from finchlite.logic.elementwise import mapped

_PRODUCTS = {np.matmul: products.matmul, np.vecdot: products.vecdot}


def _array(x: Any) -> Array:
    return x if isinstance(x, Array) else holding(plain(x)[0])


def _method(name: str) -> Callable[..., Any]:
    method = getattr(Array, name)

    def call(a: Any, *arguments: Any, **options: Any) -> Any:
        return method(_array(a), *arguments, **options)

    call.__wrapped__ = method  # type: ignore[attr-defined]
    return call


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{
        getattr(np, name): _method(name)
        for name in (
            "sum",
            "prod",
            "min",
            "max",
            "any",
            "all",
            "mean",
            "var",
            "std",
            "argmin",
            "argmax",
            "dot",
            "squeeze",
            "swapaxes",
            "ravel",
            "copy",
        )
    },
    **{
        getattr(np, name): getattr(functions, name)
        for name in (
            "astype",
            "broadcast_arrays",
            "expand_dims",
            "matrix_transpose",
            "reshape",
            "tensordot",
            "broadcast_to",
        )
    },
    np.amin: _method("min"),
    np.amax: _method("max"),
    np.einsum: einsum,
    np.where: elementwise.where,
    np.real: elementwise.real,
    np.imag: elementwise.imag,
    np.round: elementwise.round,
    np.clip: lambda a, a_min=None, a_max=None, out=None, *, min=None, max=None: _array(a).clip(
        min if a_min is None else a_min, max if a_max is None else a_max, out
    ),
    np.transpose: lambda a, axes=None: a.transpose(axes),
    np.moveaxis: lambda a, source, destination: functions.moveaxis(a, source, destination),
    np.flip: lambda m, axis=None: functions.flip(m, axis=axis),
    np.outer: lambda a, b: _array(a).reshape(-1, 1) * _array(b).reshape(1, -1),
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a: a.size,
}


def _unwrapped(x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(map(_unwrapped, x))
    return np.asarray(x) if isinstance(x, Array) else x


def _by_numpy(function: Callable[..., Any], arguments: Any, options: dict[str, Any]) -> Any:
    try:
        arguments, options = (
            _unwrapped(arguments),
            {name: _unwrapped(x) for name, x in options.items()},
        )
    except TraceError:
        raise TraceError(f"fl.jit cannot trace {function.__name__} with these arguments") from None
    return function(*arguments, **options)


def _function(function: Any, types: Any, arguments: Any, options: dict[str, Any]) -> Any:
    if not all(issubclass(kind, Array | np.ndarray) for kind in types):
        return NotImplemented
    if own := _FUNCTIONS.get(function):
        try:
            inspect.signature(own).bind(*arguments, **options)
        except TypeError:  # an option that only NumPy has
            pass
        else:
            return own(*arguments, **options)
    return _by_numpy(function, arguments, options)


def _ufunc(ufunc: np.ufunc, method: str, operands: Any, options: dict[str, Any]) -> Any:
    rest, (out, *_) = (
        {name: x for name, x in options.items() if name != "out"},
        options.get("out", (None,)),
    )
    if any(
        hasattr(type(x), "__array_ufunc__") and not isinstance(x, Array | np.ndarray)
        for x in (*operands, out)
    ):
        return NotImplemented
    op = find_operator(ufunc) or (ops.erf if ufunc.__name__ == "erf" else None)  # SciPy's
    if method == "__call__" and not rest:
        if op is not None:
            return apply(mapped, *operands, op=op, out=out)
        if ufunc in _PRODUCTS:
            return apply(_PRODUCTS[ufunc], *operands, out=out)
    if (
        method == "reduce"
        and rest.get("dtype") is None
        and rest.keys() <= {"axis", "keepdims", "dtype"}
    ):
        for build, family in (
            (reductions.total, (ops.add, ops.multiply)),
            (reductions.extreme, (ops.minimum, ops.maximum)),
            (reductions.truth, (ops.logical_and, ops.logical_or)),
        ):
            if op in family:
                return apply(
                    build,
                    *operands,
                    op=op,
                    axis=rest.get("axis", 0),
                    keepdims=rest.get("keepdims", False),
                    out=out,
                )
    return _by_numpy(ufunc if method == "__call__" else getattr(ufunc, method), operands, options)


Array._protocols.update(function=_function, ufunc=_ufunc)
