"""Joining, splitting, repeating and picking from arrays. A sparse operand stays sparse."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import INT64, convert, promote
from finchlite.arrays.array import Array, as_array, computed
from finchlite.arrays.operations import apply
from finchlite.arrays.tracer import tracer
from finchlite.errors import ArgumentError, DomainError, DTypeError, ShapeError
from finchlite.logic import shapes
from finchlite.logic.elementwise import constant, elementwise, scalar, stored
from finchlite.logic.sizes import agree
from finchlite.logic.terms import Convert, Count, Term
from finchlite.routines import picking
from finchlite.routines.calls import routine, would_be_dense
from finchlite.routines.entries import Entries
from finchlite.routines.indexing import Slot, selected
from finchlite.tensors.indices import INT32_LIMIT
from finchlite.tensors.sparse import SparseTensor


def concat(arrays: Sequence[Any], /, *, axis: int | None = 0) -> Any:
    """The arrays joined along an axis, or flattened and joined. It is sparse if any of them is."""
    return apply(_concat_term, *_several(arrays), axis=axis)


def stack(arrays: Sequence[Any], /, *, axis: int = 0) -> Any:
    """Arrays of one shape, joined along a new axis."""
    return apply(_stack_term, *_several(arrays), axis=axis)


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Any, ...]:
    """The slices of an array along an axis, each without that axis."""
    shape = as_array(x).shape
    axis = shapes.axis_of(axis, len(shape))
    return tuple(
        apply(shapes.subscript, x, key=[*[slice(None)] * axis, at]) for at in range(shape[axis])
    )


def roll(x: Any, /, shift: Any, *, axis: Any = None) -> Any:
    """The elements shifted cyclically along some axes, or along the flattened array."""
    return apply(_roll_term, x, shift=shapes.integers(shift, "a shift"), axis=axis)


def tile(x: Any, repetitions: Sequence[int], /) -> Any:
    """The whole array, repeated the given number of times along each axis."""
    return apply(_tile_term, x, counts=shapes.integers(repetitions, "the repetitions"))


def repeat(x: Any, repeats: Any, /, *, axis: int | None = None) -> Any:
    """Each element repeated along an axis. `repeats` is one count, or one for each index."""
    given = as_array(repeats)
    if given.dtype.kind not in "iu" and given.size:
        raise DTypeError(f"the repeats must be integers, not {given.dtype}")
    counts = convert(np.atleast_1d(computed(given)), INT64.dtype)
    if counts.ndim > 1 or counts.min(initial=0) < 0:
        raise DomainError("the repeats must be one count or a vector of them, and not negative")
    result = apply(_repeat_term, x, counts, total=int(counts.sum(dtype=object)), axis=axis)
    return as_array(result) if isinstance(repeats, Array) else result


def take(x: Any, indices: Any, /, *, axis: int | None = None) -> Any:
    """The elements at these indices along an axis. With no axis, the array is flattened first."""
    return _taken(_take_term, x, indices, axis)


def take_along_axis(x: Any, indices: Any, /, *, axis: int = -1) -> Any:
    """The elements at `indices` along an axis. The other axes of `indices` match those of `x`."""
    return _taken(_take_along_term, x, indices, axis)


def _taken(build: Any, x: Any, indices: Any, axis: int | None) -> Any:
    result = apply(build, x, indices, axis=axis)
    if trace := tracer.get():
        x = as_array(x)
        trace.check_index(as_array(indices), axis or 0, x.size if axis is None else x.shape[axis])
    return result


def tril(x: Any, /, *, k: int = 0) -> Array:
    """The matrices with zeros above their `k`th diagonal."""
    return apply(_triangle_term, as_array(x), k=shapes.integer(k, "k"), keeps=ops.less_equal)


def triu(x: Any, /, *, k: int = 0) -> Array:
    """The matrices with zeros below their `k`th diagonal."""
    return apply(_triangle_term, as_array(x), k=shapes.integer(k, "k"), keeps=ops.greater_equal)


def diff(x: Any, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None) -> Any:
    """The differences of adjacent elements along an axis, taken `n` times."""
    ends = [end for end in (prepend, append) if end is not None]
    return apply(_diff_term, x, *ends, axis=axis, n=n, number=int(prepend is not None))


def _several(arrays: Sequence[Any]) -> list[Any]:
    if not hasattr(arrays, "__len__"):
        raise ArgumentError(f"expected a sequence of arrays, not a {type(arrays).__name__}")
    if not len(arrays):
        raise ShapeError("there must be at least one array to join")
    return list(arrays)


def _flat(x: Term) -> Term:
    return shapes.reshape(x, (x.size,))


def _concat_term(*parts: Term, axis: int | None) -> Term:
    if axis is None:
        return _concat_term(*map(_flat, parts), axis=0)
    first = parts[0].shape
    if not first:
        raise ShapeError("arrays of rank 0 cannot be concatenated")
    axis = shapes.axis_of(axis, len(first))
    for x in parts:
        if x.ndim != len(first) or not all(
            map(agree, shapes.resized(x.shape, axis, first[axis]), first)
        ):
            raise ShapeError(f"cannot join the shapes {first} and {x.shape} along axis {axis}")
    shape = shapes.resized(first, axis, sum(x.shape[axis] for x in parts))
    ftype = reduce(promote, (x.type.strong for x in parts))
    return routine(_concat, _sparse_concat, parts, shape, ftype, axis=axis, dtype=ftype.dtype)


def _concat(*parts: np.ndarray, axis: int, dtype: np.dtype) -> np.ndarray:
    return np.concatenate(parts, axis, dtype=dtype, casting="unsafe")


def _sparse_concat(*parts: Any, axis: int, dtype: np.dtype) -> Any:
    first = max((x for x in parts if not isinstance(x, np.ndarray)), key=lambda x: all(x.shape))
    *starts, length = accumulate((x.shape[axis] for x in parts), initial=0)
    is_uniform = all(getattr(x, "ftype", None) == first.ftype for x in parts)
    if is_uniform and first.ftype.is_row_parallel and axis == first.ftype.axes[0]:
        return _appended_rows(parts, shapes.resized(first.shape, axis, length))
    pieces = (Entries.beside(x, convert(first.ftype.fill_value, dtype), dtype) for x in parts)
    moved = [
        x.moved(axis, x.coords[axis] + at, length) for x, at in zip(pieces, starts, strict=True)
    ]
    return Entries.joined(moved, moved[0].shape).stored_like(first)


def _appended_rows(parts: Sequence[SparseTensor], shape: tuple[int, ...]) -> SparseTensor:
    """The buffers of compressed matrices, end to end."""
    *starts, count = accumulate((len(x.buffers[1]) for x in parts), initial=0)
    if max(count, *shape) > INT32_LIMIT:
        parts = [x.widened() for x in parts]
    pointers, indices, values = zip(*(x.buffers for x in parts), strict=True)
    shifted = [pointers[0][:1], *(x[1:] + at for x, at in zip(pointers, starts, strict=True))]
    return SparseTensor(
        parts[0].ftype, shape, tuple(map(np.concatenate, (shifted, indices, values)))
    )


def _stack_term(*parts: Term, axis: int) -> Term:
    if others := [
        x.shape
        for x in parts
        if x.ndim != parts[0].ndim or not all(map(agree, x.shape, parts[0].shape))
    ]:
        raise ShapeError(f"cannot stack the shapes {parts[0].shape} and {others[0]}")
    axis = shapes.axis_of(axis, parts[0].ndim + 1)
    shape = (*parts[0].shape[:axis], len(parts), *parts[0].shape[axis:])
    ftype = reduce(promote, (x.type.strong for x in parts))
    return routine(_stack, _sparse_stack, parts, shape, ftype, axis=axis, dtype=ftype.dtype)


def _stack(*parts: np.ndarray, axis: int, dtype: np.dtype) -> np.ndarray:
    return np.stack(parts, axis, dtype=dtype, casting="unsafe")


def _sparse_stack(*parts: Any, axis: int, dtype: np.dtype) -> Any:
    first = next(x for x in parts if not isinstance(x, np.ndarray))
    pieces = (Entries.beside(x, convert(first.ftype.fill_value, dtype), dtype) for x in parts)
    moved = [
        x.spliced(slice(axis, axis), [np.full(len(x.values), at)], [len(parts)])
        for at, x in enumerate(pieces)
    ]
    return Entries.joined(moved, moved[0].shape).stored_like(first)


def _roll_term(x: Term, shift: tuple[int, ...], axis: Any) -> Term:
    distances: tuple[int, ...]

    def reduced(distance: int, size: int) -> int:
        """NumPy does this itself, so a traced size can stay symbolic."""
        return distance % max(size, 1) if x.has_sparse or abs(distance) >= 2**62 else distance

    if axis is None:
        axes, distances = None, (reduced(sum(shift), x.size),)
    else:
        named = [shapes.axis_of(a, x.ndim) for a in shapes.integers(axis, "an axis")]
        if len(shift) != len(named) and 1 not in (len(shift), len(named)):
            raise ShapeError(f"the shifts {shift} do not match the axes {axis}")
        pairs = list(zip(*np.broadcast_arrays(named, np.array(shift, object)), strict=True))
        axes = tuple(range(x.ndim))
        distances = tuple(reduced(sum(s for b, s in pairs if b == a), x.shape[a]) for a in axes)
    if not x.ndim:
        return stored(x)
    return routine(np.roll, _sparse_roll, [x], x.shape, x.type, shift=distances, axis=axes)


def _sparse_roll(x: Any, shift: tuple[int, ...], axis: Any) -> Any:
    own = Entries.of(x)
    result = own if axis else own.reshaped((int(np.prod(own.shape, dtype=object)),))
    for a, (distance, size) in enumerate(zip(shift, result.shape, strict=True)):
        result = result.moved(a, (result.coords[a] + distance) % max(size, 1), size)
    return (result if axis else result.reshaped(own.shape)).stored_like(x)


def _tile_term(x: Term, counts: tuple[int, ...]) -> Term:
    if min(counts, default=0) < 0:
        raise ShapeError(f"the repetitions {counts} must not be negative")
    x = shapes.expand_dims(x, tuple(range(len(counts) - x.ndim)))
    counts = (1,) * (x.ndim - len(counts)) + counts
    shape = tuple(size * count for size, count in zip(x.shape, counts, strict=True))
    return routine(np.tile, _sparse_tile, [x], shape, x.type, reps=counts)


def _sparse_tile(x: Any, reps: tuple[int, ...]) -> Any:
    return Entries.of(x).tiled(reps).stored_like(x)


def _repeat_term(x: Term, counts: Term, total: int, axis: int | None) -> Term:
    x, axis = (_flat(x), 0) if axis is None else (x, shapes.axis_of(axis, x.ndim))
    if counts.size not in (1, x.shape[axis]):
        raise ShapeError(f"there are {counts.size} repeats for an axis of size {x.shape[axis]}")
    length = total * x.shape[axis] if counts.size == 1 else total
    shape = shapes.resized(x.shape, axis, length)
    if x.is_traced and not x.has_sparse and counts.size == 1 and total > 1:  # it can be fused
        spread = (*x.shape[: axis + 1], total, *x.shape[axis + 1 :])
        copies = shapes.broadcast_to(shapes.expand_dims(x, axis + 1), spread)
        return shapes.reshaped(Convert((copies,), None, spread, x.type.strong), shape)
    return routine(np.repeat, _sparse_repeat, [x, counts], shape, x.type, axis=axis)


def _sparse_repeat(x: Any, counts: np.ndarray, axis: int) -> Any:
    own = Entries.of(x)
    if len(counts) == 1:
        (result, copy), count = own.repeated(counts), int(counts[0])
        starts, length = result.coords[axis] * count, own.shape[axis] * count
    else:
        result, copy = own.repeated(counts[own.coords[axis]])
        starts, length = (np.cumsum(counts) - counts)[result.coords[axis]], int(counts.sum())
    return result.moved(axis, starts + copy, length).stored_like(x)


def _take_term(x: Term, indices: Term, axis: int | None) -> Term:
    x, axis = (_flat(x), 0) if axis is None else (x, shapes.axis_of(axis, x.ndim))
    return selected(x, indices, key=[*[slice(None)] * axis, Slot()])


def _take_along_term(x: Term, indices: Term, axis: int) -> Term:
    if indices.ndim != x.ndim:
        raise ShapeError(
            f"indices of shape {indices.shape} must have as many axes as the shape {x.shape}"
        )
    axis = shapes.axis_of(axis, x.ndim)
    grid = [
        shapes.align(Count((), None, (size,), INT64), (a,), shapes.resized((1,) * x.ndim, a, size))
        for a, size in enumerate(shapes.resized(x.shape, axis, 1))
    ]
    grid[axis] = indices
    return selected(x, *grid, key=[Slot()] * x.ndim)


def _triangle_term(x: Term, k: int, keeps: Any) -> Term:
    if x.ndim < 2:
        raise ShapeError(f"an array of shape {x.shape} has too few axes to hold matrices")
    k = min(max(k, -x.shape[-2]), x.shape[-1]) if x.has_sparse or abs(k) >= 2**62 else k
    if x.has_sparse:
        return routine(_triangle, _sparse_triangle, [x], x.shape, x.type, k=k, keeps=keeps)
    rows, columns = (Count((), None, (size,), INT64) for size in x.shape[-2:])
    diagonals = elementwise(ops.subtract, columns, shapes.expand_dims(rows, 1))
    zero = constant(x.type.dtype.type(0))
    return elementwise(ops.where, elementwise(keeps, diagonals, scalar(np.int64(k))), x, zero)


def _triangle(x: np.ndarray, k: int, keeps: Any) -> np.ndarray:
    return np.tril(x, k) if keeps is ops.less_equal else np.triu(x, k)


def _sparse_triangle(x: Any, k: int, keeps: Any) -> Any:
    if x.ftype.fill_value != 0:
        raise would_be_dense("a triangle", x)
    return picking.triangle(
        x if type(x) is SparseTensor else Entries.of(x).stored_near(x), keeps, k
    )


def _diff_term(x: Term, *ends: Term, axis: int, n: int, number: int) -> Term:
    axis, n = shapes.axis_of(axis, x.ndim), shapes.integer(n, "n")
    if n < 0:
        raise DomainError(f"the order of a difference must not be negative, but is {n}")
    if ends and n:
        edge = shapes.resized(x.shape, axis, 1)
        parts = [end if end.ndim else shapes.broadcast_to(end, edge) for end in ends]
        x = _concat_term(*parts[:number], x, *parts[number:], axis=axis)
    op, before = ops.not_equal if x.type.kind == "b" else ops.subtract, [slice(None)] * axis
    for _ in range(min(n, x.shape[axis])):
        later, earlier = (shapes.subscript(x, [*before, s]) for s in (slice(1, None), slice(-1)))
        x = elementwise(op, later, earlier)
    return x
