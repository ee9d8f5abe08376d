"""Terms that move elements without changing them: transposes, broadcasts, reshapes and slices."""

import math
from collections.abc import Iterable, Sequence
from operator import index
from typing import Any

from finchlite.errors import (
    AxisError,
    BoundsError,
    DTypeError,
    FinchError,
    ShapeError,
    UnsupportedError,
)
from finchlite.logic.terms import Align, Reshape, Shape, Slice, Term
from finchlite.symbolic.limits import RANK


def integers(values: Any, what: str) -> tuple[int, ...]:
    """A tuple of integers, from a sequence of them or a single one."""
    is_several = isinstance(values, Sequence) or bool(getattr(values, "shape", None))
    try:
        return tuple(map(index, values if is_several else (values,)))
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
    if min(shape := integers(sizes, "a shape"), default=0) < 0:
        raise ShapeError(f"no array has the shape {shape}")
    RANK.require(len(shape))
    if max(shape, default=0) >= 2**63:
        raise UnsupportedError(f"int64 cannot index an axis of the shape {shape}")
    return shape


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def align(x: Term, axes: Iterable[int | None], shape: Shape) -> Term:
    """`x` with each axis along the given one of a result of this shape."""
    axes = tuple(
        a if a is not None and size == shape[a] else None
        for a, size in zip(axes, x.shape, strict=True)
    )
    if shape == x.shape and all(
        a == own or size == 1 for own, (a, size) in enumerate(zip(axes, shape, strict=True))
    ):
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
        raise ShapeError(f"an array of shape {x.shape} holds no matrices to transpose")
    return moveaxis(x, -1, -2)


def diagonal(x: Term, offset: int, axes: Any) -> Term:
    """The diagonal of two axes, as the last axis."""
    x = moveaxis(x, axes, (-2, -1))
    starts = max(-offset, 0), max(offset, 0)
    length = max(min(size - start for size, start in zip(x.shape[-2:], starts, strict=True)), 0)
    square = subscript(x, [..., *(slice(start, start + length) for start in starts)])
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
    if extra < 0 or any(size not in (1, shape[extra + a]) for a, size in enumerate(x.shape)):
        raise ShapeError(f"cannot broadcast the shape {x.shape} to {shape}")
    return align(x, range(extra, len(shape)), shape)


def reshape(x: Term, shape: Any) -> Term:
    given = shape = integers(shape, "a shape")
    if shape.count(-1) == 1 and (rest := -math.prod(shape)) > 0:
        shape = tuple(x.size // rest if size == -1 else size for size in shape)
    if min(shape, default=0) < 0 or math.prod(shape) != x.size:
        raise ShapeError(f"cannot reshape an array of shape {x.shape} to {given}")
    return reshaped(x, shape_of(shape))


def reshaped(x: Term, shape: Shape) -> Term:
    """For a shape that is known to fit."""
    moving = [a for a, size in enumerate(shape) if size != 1]
    if [shape[a] for a in moving] == [size for size in x.shape if size != 1]:
        return align(x, [None if size == 1 else moving.pop(0) for size in x.shape], shape)
    if isinstance(x, Reshape):
        return reshaped(x.operands[0], shape)
    return Reshape((x,), None, shape, x.type)


def sliced(x: Term, ranges: Iterable[range]) -> Term:
    ranges = tuple(r if len(r) > 1 else range(r[0], r[0] + 1) if r else range(0) for r in ranges)
    return window(x, tuple((r.start, r.step) for r in ranges), tuple(map(len, ranges)))


def window(x: Term, steps: tuple[tuple[int, int], ...], shape: Shape) -> Term:
    """The slice of this shape, with the first index and the step on each axis."""
    if shape == x.shape and all(pair == (0, 1) for pair in steps):
        return x
    if not isinstance(x, Slice):
        return Slice((x,), steps, shape, x.type)
    composed = tuple(
        (first + start * stride if size != 0 else 0, 1 if size in (0, 1) else stride * step)
        for (first, stride), (start, step), size in zip(x.detail, steps, shape, strict=True)
    )
    return window(x.operands[0], composed, shape)


def as_slice(indices: range) -> slice:
    return slice(indices.start, None if indices.stop < 0 else indices.stop, indices.step)


def flip(x: Term, axis: Any = None) -> Term:
    axes = axes_of(axis, x.ndim)
    return sliced(x, (range(size)[:: -1 if a in axes else 1] for a, size in enumerate(x.shape)))


def is_slicing(item: Any) -> bool:
    return item is None or item is Ellipsis or isinstance(item, slice)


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


def subscript(x: Term, key: list[Any]) -> Term:
    """Basic indexing: integers, slices, None and an ellipsis, as the items of `key`."""
    ranges: list[range] = []
    axes: list[int | None] = []
    shape: list[int] = []
    for item in spelled_out(key, x.shape):
        if item is not None:
            ranges.append(span(item, len(ranges), x.shape[len(ranges)]))
            axes.append(len(shape) if isinstance(item, slice) else None)
        if item is None or isinstance(item, slice):
            shape.append(1 if item is None else len(ranges[-1]))
    return align(sliced(x, ranges), axes, shape_of(shape))


def span(item: Any, axis: int, size: int) -> range:
    """The indices that an integer or a slice selects."""
    try:
        if isinstance(item, slice):
            found = range(size)[item]
            return found if len(found) > 1 else range(found.start, found.start + 1)[: len(found)]
        at = index(item)
    except FinchError:
        raise
    except (TypeError, ValueError) as error:
        raise BoundsError(f"cannot index with {item!r}: {error}") from None
    if not -size <= at < size:
        raise BoundsError(f"index {at} is outside axis {axis}, of size {size}")
    return range(at % size, at % size + 1)
