"""NumPy's dispatch protocols: `np.exp(a)` and `np.sum(a)` reach finchlite, and so are traced.

Any other NumPy function gets dense `Array`s as NumPy arrays. Sparse ones refuse that.
"""

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.spellings import find_operator
from finchlite.arrays.array import Array
from finchlite.arrays.operations import apply
from finchlite.arrays.tracer import StandIn, tracer
from finchlite.driver.watch import timed, watchers
from finchlite.functions.numpy_functions import FUNCTIONS
from finchlite.logic import products, reductions
from finchlite.logic.elementwise import mapped
from finchlite.tensors.neighbours import is_neighbour

_PRODUCTS = {np.matmul: products.matmul, np.vecdot: products.vecdot}
_signature = cache(inspect.signature)


def _unwrapped(x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(map(_unwrapped, x))
    return np.asarray(x) if isinstance(x, Array) else x


def _by_numpy(function: Callable[..., Any], arguments: Any, options: dict[str, Any]) -> Any:
    if trace := tracer.get():
        return trace.routine(function, arguments, options)
    arguments, options = _unwrapped(arguments), {n: _unwrapped(x) for n, x in options.items()}
    name = f"{getattr(function, '__module__', 'numpy')}.{function.__name__}"
    with timed(name) if watchers else nullcontext():
        return function(*arguments, **options)


def _normalized(function: Any, arguments: Any, options: dict[str, Any]) -> tuple[Any, Any]:
    """With what is required in its place, and without the options that have their defaults."""
    arguments, options = (
        list(arguments),
        {n: x for n, x in options.items() if n != "out" or x is not None},
    )
    try:
        parameters = list(_signature(function).parameters.values())
    except ValueError:  # older NumPy does not describe its functions in C
        return arguments, options
    for number, p in enumerate(parameters):
        if p.default is p.empty and p.name in options and number == len(arguments):
            arguments.append(options.pop(p.name))
        elif isinstance(p.default, str) and str(options.get(p.name)) == p.default:
            del options[p.name]
    return arguments, options


def _function(function: Any, types: Any, arguments: Any, options: dict[str, Any]) -> Any:
    if not all(issubclass(kind, Array | np.ndarray) for kind in types):
        return NotImplemented
    if own := FUNCTIONS.get(function):
        arguments, options = _normalized(function, arguments, options)
        try:
            _signature(own).bind(*arguments, **options)
        except TypeError:  # an option that only NumPy has
            pass
        else:
            if (result := own(*arguments, **options)) is not NotImplemented:
                return result
    return _by_numpy(function, arguments, options)


def _has_dtype(operands: Any, options: dict[str, Any]) -> bool:
    """Whether the only option is a dtype, which the operands have already."""
    return options.keys() == {"dtype"} and all(
        hasattr(x, "dtype") and x.dtype == options["dtype"] for x in operands
    )


def _ufunc(ufunc: np.ufunc, method: str, operands: Any, options: dict[str, Any]) -> Any:
    rest, (out, *_) = (
        {name: x for name, x in options.items() if name != "out"},
        options.get("out", (None,)),
    )
    if any(
        hasattr(type(x), "__array_ufunc__")
        and not isinstance(x, Array | np.ndarray | StandIn)
        and not is_neighbour(x)
        for x in (*operands, out)
    ):
        return NotImplemented
    op = find_operator(ufunc) or (ops.erf if ufunc.__name__ == "erf" else None)  # SciPy's
    if (
        method == "__call__"
        and op in (ops.add, ops.subtract, ops.multiply)
        and _has_dtype(operands, rest)
    ):
        rest = {}  # Dask adds up the blocks of a product so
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
