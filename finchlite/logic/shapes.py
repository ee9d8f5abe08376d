"""Terms that move elements without changing them: transposes, broadcasts, reshapes and slices."""

import math
from collections.abc import Callable, Iterable, Sequence
from operator import index
from typing import Any

import numpy as np

from finchlite.errors import (
    AxisError,
    BoundsError,
    DTypeError,
    FinchError,
    ShapeError,
    UnsupportedError,
)
from finchlite.logic.sizes import (
    Span,
    Symbolic,
    agree,
    as_size,
    at_least_zero,
    broadcasts,
    estimate,
    form_of,
    is_late,
    least,
    length_of,
    not_negative,
    settled,
)
from finchlite.logic.spans import span
from finchlite.logic.terms import Align, Procedure, Reshape, Routine, Shape, Slice, Term, Windows
from finchlite.symbolic.limits import RANK

#: A broadcast of the axes that turn out to have size 1. It is resolved before anything is run.
STRETCH = Procedure("stretch", np.broadcast_to, None, ())


def integers(values: Any, what: str, convert: Callable[[Any], int] = index) -> tuple[int, ...]:
    """A tuple of integers, from a sequence of them or a single one."""
    is_several = isinstance(values, Sequence) or bool(getattr(values, "shape", None))
    try:
        return tuple(map(convert, values if is_several else (values,)))
    except FinchError:
        raise
    except TypeError:
        raise DTypeError(f"{what} must be one integer or several, not {values!r}") from None


def integer(value: Any, what: str) -> int:
    if len(found := integers(value, what)) != 1:
        raise DTypeError(f"{what} must be one integer, not {value!r}")
    return found[0]


def axes_of(axis: Any, rank: int) -> tuple[int, ...]:
    """Distinct axes, counted from the start. None stands for all."""
    axes = tuple(range(rank)) if axis is None else integers(axis, "an axis")
    for a in axes:
        if not -rank <= a < rank:
            raise AxisError(f"axis {a} is out of range for an array of rank {rank}")
    if len({a % rank for a in axes}) < len(axes):
        raise ShapeError(f"the axes {axes} name one axis twice")
    return tuple(a % rank for a in axes)


def axis_of(axis: Any, rank: int) -> int:
    if axis is None or len(axes := axes_of(axis, rank)) != 1:
        raise DTypeError(f"expected one axis, not {axis}")
    return axes[0]


def shape_of(sizes: Any) -> Shape:
    if not all(map(not_negative, shape := integers(sizes, "a shape", as_size))):
        raise ShapeError(f"no array has the shape {shape}")
    RANK.require(len(shape))
    if max(map(estimate, shape), default=0) >= 2**63:
        raise UnsupportedError(f"int64 cannot index an axis of the shape {shape}")
    return tuple(map(settled, shape))


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def align(x: Term, axes: Iterable[int | None], shape: Shape) -> Term:
    """`x` with each axis along the given one of a result of this shape."""
    axes = tuple(
        a if a is not None and (size != 1 or shape[a] == 1) else None
        for a, size in zip(axes, x.shape, strict=True)
    )
    is_in_place = len(shape) == x.ndim and all(
        a == own or size == other == 1
        for own, (a, size, other) in enumerate(zip(axes, x.shape, shape, strict=True))
    )
    if is_in_place and shape == x.shape:
        return x
    if isinstance(x, Align):
        return align(x.operands[0], (None if a is None else axes[a] for a in x.detail), shape)
    return Align((x,), axes, shape, x.type)


def permute_dims(x: Term, axes: Any = None) -> Term:
    order = tuple(reversed(range(x.ndim))) if axes is None else axes_of(axes, x.ndim)
    if len(order) != x.ndim:
        raise ShapeError(f"{axes} is not an order of the axes of shape {x.shape}")
    return align(x, map(order.index, range(x.ndim)), tuple(x.shape[a] for a in order))


def moveaxis(x: Term, source: Any, destination: Any) -> Term:
    moved, targets = axes_of(source, x.ndim), axes_of(destination, x.ndim)
    if len(moved) != len(targets):
        raise ShapeError(f"cannot move the axes {source} to the positions {destination}")
    rest = (a for a in range(x.ndim) if a not in moved)
    return permute_dims(
        x, [moved[targets.index(a)] if a in targets else next(rest) for a in range(x.ndim)]
    )


def swapaxes(x: Term, first: int, second: int) -> Term:
    (a,), (b,) = axes_of(first, x.ndim), axes_of(second, x.ndim)
    return permute_dims(x, [{a: b, b: a}.get(axis, axis) for axis in range(x.ndim)])


def matrix_transpose(x: Term) -> Term:
    if x.ndim < 2:
        raise ShapeError(
            f"an array of shape {x.shape} needs at least two axes to be transposed as a matrix"
        )
    return moveaxis(x, -1, -2)


def diagonal(x: Term, offset: int, axes: Any) -> Term:
    """The diagonal of two axes, as the last axis."""
    x = moveaxis(x, axes, (-2, -1))
    starts = max(-offset, 0), max(offset, 0)
    length = least(
        *(at_least_zero(n - start) for n, start in zip(x.shape[-2:], starts, strict=True))
    )
    square = subscript(x, [..., *(Span(start * (length != 0), 1, length) for start in starts)])
    return align(square, (*range(x.ndim - 1), x.ndim - 2), (*x.shape[:-2], length))


def expand_dims(x: Term, axis: Any = 0) -> Term:
    RANK.require(rank := x.ndim + len(integers(axis, "an axis")))
    new = axes_of(axis, rank)
    old = [a for a in range(rank) if a not in new]
    return align(x, old, tuple(1 if a in new else x.shape[old.index(a)] for a in range(rank)))


def squeeze(x: Term, axis: Any = None) -> Term:
    gone = [a for a in axes_of(axis, x.ndim) if axis is not None or x.shape[a] == 1]
    if any(x.shape[a] != 1 for a in gone):
        raise ShapeError(f"cannot squeeze axis {axis} out of the shape {x.shape}")
    kept = [a for a in range(x.ndim) if a not in gone]
    return align(
        x,
        (kept.index(a) if a in kept else None for a in range(x.ndim)),
        tuple(x.shape[a] for a in kept),
    )


def broadcast_to(x: Term, shape: Any) -> Term:
    shape = shape_of(shape)
    extra = len(shape) - x.ndim
    if extra < 0 or not all(map(broadcasts, x.shape, shape[extra:])):
        raise ShapeError(f"cannot broadcast the shape {x.shape} to {shape}")
    return align(stretched(x, shape), range(extra, len(shape)), shape)


def stretched(x: Term, shape: Shape) -> Term:
    """With the shape's size on each axis whose own is late, and may turn out to be 1."""
    if not is_late(*x.shape):
        return x
    pairs = zip(x.shape, shape[len(shape) - x.ndim :], strict=True)
    own = tuple(b if is_late(a) else a for a, b in pairs)
    return x if own == x.shape else Routine((x,), STRETCH, own, x.type)


def reshape(x: Term, shape: Any) -> Term:
    given = shape = integers(shape, "a shape", as_size)
    known = [size for size in shape if is_late(size) or size != -1]
    if len(known) == len(shape) - 1 and all(map(not_negative, known)) and all(known):
        rest = _quotient(list(x.shape), known)
        shape = tuple(size if is_late(size) or size != -1 else rest for size in shape)
    if not (all(map(not_negative, shape)) and _has_size(shape, x.shape)):
        raise ShapeError(f"cannot reshape an array of shape {x.shape} to {given}")
    return reshaped(x, shape_of(shape))


def _cancelled(first: Sequence[Any], second: Sequence[Any]) -> tuple[Any, Any]:
    """The products of two lists of sizes, without the factors that are the same in both."""
    rest, kept = list(first), []
    for size in second:
        same = [n for n, x in enumerate(rest) if form_of(x) == form_of(size) and size != 0]
        kept += [size] * (not same)
        rest = [x for n, x in enumerate(rest) if n not in same[:1]]
    return math.prod(rest), math.prod(kept)


def _quotient(sizes: Sequence[Any], divisors: Sequence[Any]) -> Any:
    whole, part = _cancelled(sizes, divisors)
    return at_least_zero(whole // part)


def _has_size(shape: Shape, other: Shape) -> bool:
    return (0 in shape and 0 in other) or agree(*_cancelled(shape, other))


def reshaped(x: Term, shape: Shape) -> Term:
    """For a shape that is known to fit."""
    moving = [a for a, size in enumerate(shape) if size != 1]
    if [shape[a] for a in moving] == [size for size in x.shape if size != 1]:
        return align(x, [None if size == 1 else moving.pop(0) for size in x.shape], shape)
    if isinstance(x, Reshape):
        return reshaped(x.operands[0], shape)
    return Reshape((x,), None, shape, x.type)


def sliced(x: Term, ranges: Iterable[range | Span]) -> Term:
    spans = [
        r if isinstance(r, Span) or len(r) > 1 else range(r[0], r[0] + 1) if r else range(0)
        for r in ranges
    ]
    return window(x, tuple((r.start, r.step) for r in spans), tuple(map(length_of, spans)))


def window(x: Term, steps: tuple[tuple[int, int], ...], shape: Shape) -> Term:
    """The slice of this shape, with the first index and the step on each axis."""
    if all(type(start) is int and (start, step) == (0, 1) for start, step in steps) and _is_same(
        shape, x.shape
    ):
        return x
    if not isinstance(x, Slice):
        return Slice((x,), steps, shape, x.type)
    composed = tuple(
        (first + start * stride if size != 0 else 0, 1 if size in (0, 1) else stride * step)
        for (first, stride), (start, step), size in zip(x.detail, steps, shape, strict=True)
    )
    return window(x.operands[0], composed, shape)


def _is_same(shape: Shape, other: Shape) -> bool:
    """Symbolic sizes that only happen to be equal are not compared, as that would take a guard."""
    return all(
        form_of(a) == form_of(b) if Symbolic in (type(a), type(b)) else a == b
        for a, b in zip(shape, other, strict=True)
    )


def sliding_windows(x: Term, shape: Any, axis: Any = None) -> Term:
    """As `sliding_window_view`. An axis may be given more than once."""
    lengths, sizes = shape_of(shape), list(x.shape)
    given = range(x.ndim) if axis is None else integers(axis, "an axis")
    if len(axes := tuple(axis_of(a, x.ndim) for a in given)) != len(lengths):
        raise ShapeError(f"a window of shape {lengths} needs {len(lengths)} axes, not {len(axes)}")
    for a, length in zip(axes, lengths, strict=True):
        if not not_negative(sizes[a] - length):
            raise ShapeError(f"a window of shape {lengths} does not fit the shape {x.shape}")
        sizes[a] -= length - 1
    return Windows((x,), axes, shape_of((*sizes, *lengths)), x.type)


def as_slice(indices: range) -> slice:
    return slice(indices.start, None if indices.stop < 0 else indices.stop, indices.step)


def flip(x: Term, axis: Any = None) -> Term:
    axes = axes_of(axis, x.ndim)
    return sliced(
        x, (span(slice(None, None, -1 if a in axes else 1), a, n) for a, n in enumerate(x.shape))
    )


def is_slicing(item: Any) -> bool:
    return item is None or item is Ellipsis or _keeps_axis(item)


def _keeps_axis(item: Any) -> bool:
    return isinstance(item, slice) or (isinstance(item, Span) and not item.is_index)


def spelled_out(key: Sequence[Any], shape: Shape) -> list[Any]:
    """A key with an item for every axis, in place of its ellipsis."""
    items = list(key)
    dots = [number for number, item in enumerate(items) if item is Ellipsis]
    spare = len(shape) - sum(item is not None for item in items) + len(dots)
    if spare < 0 or len(dots) > 1:
        raise BoundsError(f"too many indices for an array of shape {shape}")
    number = dots[0] if dots else len(items)
    items[number : number + 1] = [slice(None)] * spare
    return items


def resolved(key: Sequence[Any], shape: Shape) -> list[Any]:
    """A basic key with a `Span` for each axis, which can be applied again without any check."""
    axes, items = iter(enumerate(shape)), spelled_out(key, shape)
    for number, item in enumerate(items):
        if item is not None:
            axis, size = next(axes)
            found = item if isinstance(item, Span) else span(item, axis, size)
            items[number] = Span(found.start, found.step, length_of(found), not _keeps_axis(item))
    return items


def subscript(x: Term, key: list[Any]) -> Term:
    """Basic indexing: integers, slices, None and an ellipsis, as the items of `key`."""
    spans: list[Span] = []
    axes: list[int | None] = []
    shape: list[int] = []
    for item in resolved(key, x.shape):
        if item is not None:
            spans.append(item if item.length != 0 else Span(0, 1, 0))
            axes.append(None if item.is_index else len(shape))
        if item is None or not item.is_index:
            shape.append(1 if item is None else item.length)
    RANK.require(len(shape))
    return align(sliced(x, spans), axes, tuple(shape))
