"""NumPy's functions that a trace does itself, since they make arrays or views of symbolic shape.

Each gives NotImplemented for a call that it leaves to a routine.
"""

import inspect
import itertools
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import ELEMENT_NAMES, INT64, number
from finchlite.algebra.spellings import find_operator
from finchlite.arrays.array import as_array
from finchlite.arrays.operations import apply
from finchlite.capture import prelude, subscripts
from finchlite.capture.arrays import Traced
from finchlite.capture.containers import List, leaves
from finchlite.capture.numbers import Number, is_integer, is_number, number_of
from finchlite.capture.origins import package_of
from finchlite.functions import creation, matrices
from finchlite.logic import shapes
from finchlite.logic.elementwise import stored
from finchlite.logic.sizes import agree, as_size, at_least_zero, is_late
from finchlite.logic.terms import Count
from finchlite.routines.calls import routine

_signature = cache(inspect.signature)


def native(tape: Any, function: Any, arguments: Any, options: dict[str, Any]) -> Any:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc) and find_operator(owner):
        own, arguments = _UFUNC_METHODS.get(function.__name__), (owner, *arguments)
    elif (name := _WITH_LOOPS.get(id(function))) and (
        tape.region or (tape.history.is_recording and name in _DIFFERENTIATED)
    ):
        own = getattr(prelude, name)
        if not _binds(own, arguments, options) or not all(map(_is_plain, leaves(arguments))):
            return NotImplemented
        return tape.attempt(lambda: tape.prelude(name, *arguments, **options))
    elif package_of(function) == "scipy" and getattr(function, "__name__", "") == "softmax":
        own = _softmax
    elif tape.history.is_recording and not tape.region and id(function) in _AS_TERMS:
        return _AS_TERMS[id(function)](*arguments, **options)
    else:
        own = _FUNCTIONS.get(id(function))
    is_plain = own and all(_is_plain(x) for x in leaves(tuple(arguments)))
    if not (is_plain and _binds(own, (tape, *arguments), options)):
        return NotImplemented
    return tape.attempt(lambda: own(tape, *arguments, **options))  # type: ignore[misc]


def _is_plain(x: Any) -> bool:
    if isinstance(x, Traced):
        return not x._held.has_sparse and x._kind is not np.matrix
    return isinstance(x, Number) or not hasattr(type(x), "_read")


def _binds(function: Any, arguments: Any, options: dict[str, Any]) -> bool:
    try:
        _signature(function).bind(*arguments, **options)
    except TypeError:
        return False
    return True


def _array(tape: Any, value: Any) -> Any:
    return value if isinstance(value, Traced) else as_array(value)._as(np.ndarray)


def _new(tape: Any, shape: Any, value: Any, dtype: Any, order: str) -> Any:
    """Without a value, its elements are not set."""
    dtype = (
        np.dtype(dtype)
        if dtype is not None
        else np.dtype(float)
        if value is None
        else _array(tape, value).dtype
    )
    if dtype.name not in ELEMENT_NAMES or not dtype.isnative or order not in ("C", "F"):
        return NotImplemented
    shape = shapes.shape_of([*shape] if isinstance(shape, List) else shape)
    if order == "F":
        return _new(tape, shape[::-1], value, dtype, "C").T
    if value is None:
        term = routine(np.empty, None, [], shape, number(dtype), shape=shape, dtype=dtype)
        return tape.array(term)._as(np.ndarray)
    return creation.full(shape, value, dtype=dtype)._as(np.ndarray)


def _filled_with(value: Any) -> Callable[..., Any]:
    def make(tape: Any, shape: Any, dtype: Any = None, order: str = "C") -> Any:
        return _new(tape, shape, value, float if dtype is None else dtype, order)

    return make


def _empty_like(tape: Any, prototype: Any, /, dtype: Any = None) -> Any:
    if not isinstance(prototype, Traced) or prototype._kind is not np.ndarray:
        return NotImplemented
    order = (
        "F"
        if prototype.ndim > 1 and not prototype._is_contiguous() and prototype.T._is_contiguous()
        else "C"
    )
    return _new(tape, prototype.shape, None, prototype.dtype if dtype is None else dtype, order)


def _arange(tape: Any, *bounds: Any, dtype: Any = None) -> Any:
    is_symbolic = any(isinstance(x, Number | Traced) for x in bounds)
    is_whole = all(
        type(x) is int or is_integer(x) or (isinstance(x, Traced) and x.dtype.kind == "i")
        for x in bounds
    )
    if not (1 <= len(bounds) <= 3 and is_symbolic and is_whole):
        return NotImplemented
    start, stop, step = [*[0] * (len(bounds) == 1), *map(as_size, bounds), 1][:3]
    distance, stride = (stop - start, step) if step > 0 else (start - stop, -step)
    values = tape.array(Count((), None, (at_least_zero((distance - 1) // stride + 1),), INT64))._as(
        np.ndarray
    )
    values = values if type(step) is int and step == 1 else values * number_of(step)
    values = values if type(start) is int and not start else values + number_of(start)
    return values if dtype is None else values.astype(dtype, copy=False)


def _eye(tape: Any, N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    if not any(isinstance(x, Number) for x in (N, M, k)):
        return NotImplemented
    return (_diagonals(tape, N, M) == k).astype(dtype)


def _tri(tape: Any, N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return (_diagonals(tape, N, M) <= k).astype(dtype, copy=False)


def _diagonals(tape: Any, N: Any, M: Any) -> Any:
    """Each element's column less its row."""
    rows, columns = (
        tape.array(Count((), None, (x,), INT64))._as(np.ndarray)
        for x in shapes.shape_of((N, N if M is None else M))
    )
    return columns - rows[:, None]


def _softmax(tape: Any, x: Any, axis: Any = None) -> Any:
    if not isinstance(x, Traced) or x.dtype.kind != "f":
        return NotImplemented
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def _split(
    tape: Any, ary: Any, indices_or_sections: Any, axis: int = 0, *, is_exact: bool = True
) -> Any:
    size, before = (ary := _array(tape, ary)).shape[axis], (slice(None),) * (axis % ary.ndim)
    if isinstance(indices_or_sections, list | tuple | List | Traced | np.ndarray):
        ends = [None, *indices_or_sections, None]
    elif (
        (count := int(indices_or_sections)) < 1
        or not is_exact
        or not (is_late(size) or size // count * count == size)
    ):
        return NotImplemented
    else:
        agree(size // count * count, size)
        ends = [number_of(size // count * n) for n in range(count + 1)]
    return [ary[(*before, slice(*pair))] for pair in itertools.pairwise(ends)]


def _diag(tape: Any, v: Any, k: int = 0) -> Any:
    if not isinstance(v, Traced) or v.ndim not in (1, 2) or (v.ndim == 1 and k):
        return NotImplemented
    if v.ndim == 2:
        return np.diagonal(v, k)
    result = _new(tape, v.shape * 2, 0, v.dtype, "C")
    np.diagonal(result)[...] = v
    return result


def _fill_diagonal(tape: Any, a: Any, val: Any) -> Any:
    if not (isinstance(a, Traced) and a.ndim == 2 and np.ndim(val) == 0):
        return NotImplemented
    np.diagonal(a)[...] = val
    return None


def _copyto(tape: Any, dst: Any, src: Any) -> Any:
    if not (
        isinstance(dst, Traced)
        and isinstance(src, Traced)
        and np.can_cast(src.dtype, dst.dtype, "same_kind")
    ):
        return NotImplemented
    dst[...] = src
    return None


def _average(
    tape: Any, a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False
) -> Any:
    return (
        a.mean(axis, keepdims=keepdims)
        if weights is None and isinstance(a, Traced)
        else NotImplemented
    )


def _append(tape: Any, arr: Any, values: Any, axis: Any = None) -> Any:
    parts = [_array(tape, x) for x in (arr, values)]
    return np.concatenate([x.ravel() for x in parts] if axis is None else parts, axis or 0)


def _column_stack(tape: Any, tup: Any) -> Any:
    parts = [_array(tape, x) for x in tup]
    return np.concatenate([x.reshape(-1, 1) if x.ndim < 2 else x for x in parts], 1)


def _rot90(tape: Any, m: Any, k: Any = 1) -> Any:
    for _ in range(k % 4 if isinstance(m, Traced) else 0):
        m = m[:, ::-1].swapaxes(0, 1)
    return m[...] if isinstance(m, Traced) else NotImplemented


def _matmul(tape: Any, x1: Any, x2: Any, /, *, dtype: Any) -> Any:
    a, b = (_array(tape, x) for x in (x1, x2))
    is_castable = all(np.can_cast(x.dtype, dtype, "same_kind") for x in (a, b))
    return (
        a.astype(dtype, copy=False) @ b.astype(dtype, copy=False) if is_castable else NotImplemented
    )


def _allclose(
    tape: Any, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Any:
    return tape.flow.callee(bool)(np.isclose(_array(tape, a), b, rtol, atol, equal_nan).all())


def _array_equal(tape: Any, a1: Any, a2: Any) -> Any:
    a, b = _array(tape, a1), _array(tape, a2)
    return tape.flow.callee(bool)((a == b).all()) if a.shape == b.shape else NotImplemented


def _method(name: str) -> Callable[..., Any]:
    def call(tape: Any, a: Any, /, *rest: Any, **options: Any) -> Any:
        if not isinstance(a, Traced):
            return NotImplemented
        if name == "reshape":
            rest = (*rest, *[options.pop(x) for x in ("shape", "newshape") if x in options])
            rest, options = rest[:1], dict(zip(["order"], rest[1:], strict=False)) | options
        return getattr(a, name)(*rest, **options)

    return call


def _of_array(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda tape, m: function(m) if isinstance(m, Traced) else NotImplemented


def _outer(tape: Any, ufunc: np.ufunc, a: Any, b: Any) -> Any:
    a, b = _array(tape, a), _array(tape, b)
    return ufunc(a[(..., *[None] * b.ndim)], b)


def _at(tape: Any, ufunc: np.ufunc, a: Any, indices: Any, b: Any) -> Any:
    is_basic = subscripts.is_basic(indices if isinstance(indices, tuple) else (indices,))
    if not ((tape.region or tape.history.is_recording) and isinstance(a, Traced)) or is_basic:
        return NotImplemented
    return subscripts.update_at(tape, ufunc, a, indices, b)


def _vectorize(tape: Any, pyfunc: Any, otypes: Any = None) -> Any:
    return partial(tape.prelude, "vectorized", pyfunc, otypes and np.dtype(otypes[0]))


def _traced_loops(name: str) -> Callable[..., Any]:
    def call(tape: Any, /, *arguments: Any, **options: Any) -> Any:
        is_known = _binds(getattr(prelude, name), arguments, options)
        return tape.prelude(name, *arguments, **options) if is_known else NotImplemented

    return call


def from_items(tape: Any, items: Any) -> Any:
    """The array of a nested list that holds stand-ins, or of one number. Or else None."""
    found = leaves(items) if type(items) in (list, tuple, List, Number) else []
    if not any(isinstance(x, Number | Traced) for x in found) or not all(
        is_number(x) or isinstance(x, Traced) for x in found
    ):
        return None
    if isinstance(items, Number):
        return apply(stored, items)._as(np.ndarray)
    if not (tape.region or tape.history.is_recording):
        return tape.routine(np.array, (items,), {})
    parts: dict[tuple[int, ...], Any] = {(): items}
    counts: list[int] = []
    while all(type(x) in (list, tuple, List) for x in parts.values()):
        counts += {len(x) for x in parts.values()}
        parts = {(*at, n): item for at, x in parts.items() for n, item in enumerate(x)}
    inner = {getattr(x, "ndim", 0) for x in parts.values()}
    if (
        len(counts) != len(next(iter(parts)))
        or len(inner) > 1
        or not all(is_number(x) or isinstance(x, Traced) for x in parts.values())
    ):
        return tape.routine(np.array, (items,), {})
    first = next(iter(parts.values()))
    dtype = np.result_type(
        *(
            x.dtype
            if isinstance(x, Traced)
            else np.dtype(x._kind if isinstance(x, Number) else type(x))
            for x in found
        )
    )
    result = _new(tape, (*counts, *getattr(first, "shape", ())), None, dtype, "C")
    for at, item in parts.items():
        if not all(map(agree, getattr(item, "shape", ()), result.shape[len(at) :])):
            raise ValueError("the items of this list differ in shape")
        result[at] = item
    return result


_UFUNC_METHODS: dict[str, Any] = {"outer": _outer, "at": _at}
_FUNCTIONS: dict[Any, Any] = {
    np.zeros: _filled_with(0),
    np.ones: _filled_with(1),
    np.empty: _filled_with(None),
    np.ndarray: lambda tape, shape, dtype=float: _new(tape, shape, None, dtype, "C"),
    np.full: lambda tape, shape, fill_value, dtype=None, order="C": _new(
        tape, shape, fill_value, dtype, order
    ),
    np.empty_like: _empty_like,
    np.arange: _arange,
    np.eye: _eye,
    np.tri: _tri,
    np.identity: lambda tape, n, dtype=float: _eye(tape, n, dtype=dtype),
    np.split: _split,
    np.array_split: partial(_split, is_exact=False),
    np.vsplit: lambda tape, ary, parts: _split(tape, ary, parts),
    np.hsplit: lambda tape, ary, parts: _split(tape, ary, parts, int(np.ndim(ary) > 1)),
    np.diag: _diag,
    np.fill_diagonal: _fill_diagonal,
    np.copyto: _copyto,
    np.average: _average,
    np.append: _append,
    np.column_stack: _column_stack,
    np.rot90: _rot90,
    np.flipud: _of_array(lambda m: m[::-1]),
    np.fliplr: _of_array(lambda m: m[:, ::-1]),
    np.shape: _of_array(lambda a: tuple(map(number_of, a.shape))),
    np.size: lambda tape, a, axis=None: (
        number_of(a.size if axis is None else a.shape[axis])
        if isinstance(a, Traced)
        else NotImplemented
    ),
    np.reshape: _method("reshape"),
    np.ravel: _method("ravel"),
    np.matmul: _matmul,
    np.allclose: _allclose,
    np.array_equal: _array_equal,
    np.vectorize: _vectorize,
    np.cov: _traced_loops("cov"),
    np.histogram: _traced_loops("histogram"),
    np.fromfunction: _traced_loops("fromfunction"),
    np.apply_along_axis: _traced_loops("apply_along_axis"),
}
_FUNCTIONS = {id(function): own for function, own in _FUNCTIONS.items()}
#: In a region, `prelude` has loops for these, which save a call of Python.
_NAMES = (
    "nonzero flatnonzero roll repeat cross searchsorted linspace bincount "
    "deg2rad radians rad2deg degrees"
)
#: As routines, these would have no derivative.
_DIFFERENTIATED = "cross", "linspace", "bincount", "deg2rad", "radians", "rad2deg", "degrees"
_AS_TERMS: dict[int, Any] = {
    id(np.kron): lambda a, b: matrices.kron(a, b),
    id(np.diag): lambda v, k=0: matrices.diag(v, k=k),
    id(np.linalg.matrix_power): lambda a, n: (
        matrices.matrix_power(a, n) if n >= 0 else matrices.matrix_power(np.linalg.inv(a), -n)
    ),
}
_WITH_LOOPS = {id(getattr(np, name)): name for name in _NAMES.split()}
