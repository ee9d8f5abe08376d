"""Reading and assigning the elements that a key selects, by NumPy's rules.

A key is brought to one form: a range on each axis, an order of the axes, and integer arrays on some
neighbouring ones. A mask stands for the indices at which it is true.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import INT64, convert, same_value
from finchlite.driver.reference import dense
from finchlite.errors import BoundsError, DomainError, DTypeError, ShapeError
from finchlite.logic import shapes
from finchlite.logic.elementwise import broadcast_shape, elementwise, stored
from finchlite.logic.elementwise import convert as converted
from finchlite.logic.graph import ordered
from finchlite.logic.pushing import Marks, pushed
from finchlite.logic.sizes import Span, agree, estimate, length_of
from finchlite.logic.spans import index_within, span
from finchlite.logic.terms import Reduce, Shape, Term
from finchlite.routines import picking
from finchlite.routines.calls import routine, would_be_dense
from finchlite.routines.entries import Entries, positions_in, raveled, unraveled
from finchlite.tensors.sparse import SparseTensor

#: A sparse value with another fill can be assigned to this many elements, or to a fiber's worth.
MAX_FILLED = 2**16
#: A gather of one row in so many goes into a product, if that has at most so many terms.
FEW, MAX_PUSHED = 4, 64


class Slot(NamedTuple):
    """In a key, it stands for the next array of integers, or for an axis of a mask."""

    #: The size of that axis. A mask of rank 0 has None for it, and makes a new axis.
    size: int | None = -1


def nonzero_coords(value: Any) -> Sequence[np.ndarray]:
    """In row-major order."""
    if isinstance(value, np.ndarray):
        return np.nonzero(value)
    own = Entries.of(value)
    if own.fill != 0 and len(own.values) < math.prod(own.shape):
        raise would_be_dense("nonzero, or use as a mask,", value)
    own = own[own.values != 0]
    return own[np.argsort(raveled(own.coords, own.shape), kind="stable")].coords


class Selection:
    def __init__(self, x: Term, indices: Sequence[Term], key: list[Any]) -> None:
        items = shapes.spelled_out([None if _is_new(item) else item for item in key], x.shape)
        kinds = iter(item for item in key if item is None or _is_new(item))
        #: With the new axes.
        self.source = shapes.expand_dims(x, [a for a, item in enumerate(items) if item is None])
        items = [(next(kinds) or slice(None)) if item is None else item for item in items]
        self.ranges = tuple(
            _whole(item, axis, size) if isinstance(item, Slot) else span(item, axis, size)
            for axis, (item, size) in enumerate(zip(items, self.source.shape, strict=True))
        )
        indexed = [a for a, item in enumerate(items) if isinstance(item, Slot)]
        #: The axis and its size, for each array of indices.
        self.bounds = [(a, self.source.shape[a]) for a in indexed]
        others = [a for a in range(len(items)) if a not in indexed]
        # The arrays' axes stay where they are only if nothing but integers stands between them.
        positions = [p for p, item in enumerate(key) if not shapes.is_slicing(item)]
        self.first = indexed[0] if indexed and positions[-1] - positions[0] < len(positions) else 0
        self.order = (*others[: self.first], *indexed, *others[self.first :])
        indices, common = _checked_types(indices)
        self.indices = [shapes.broadcast_to(x, common or (1,)) for x in indices]
        #: With the common rank, but not broadcast.
        self.open_indices = [shapes.expand_dims(x, range(len(common) - x.ndim)) for x in indices]
        #: Whether each array has an axis of its own, as those of `np.ix_` do.
        self.is_outer = x.has_sparse and _is_outer([x.shape for x in self.open_indices])
        before, after = others[: self.first], others[self.first :]

        def shape(middle: Shape, keeps: Any) -> Shape:
            sides = (
                [length_of(self.ranges[a]) for a in side if keeps(a)] for side in (before, after)
            )
            return (*next(sides), *middle, *next(sides))

        #: As users see it, and with an axis of size 1 for each integer.
        self.shape = shape(common, lambda a: shapes.is_slicing(items[a]))
        self.full_shape = shape(self.indices[0].shape if indices else (), lambda a: True)


def _is_new(item: Any) -> bool:
    return isinstance(item, Slot) and item.size is None


def _whole(slot: Slot, axis: int, size: int) -> range | Span:
    if slot.size not in (-1, None) and not agree(slot.size, size):
        raise BoundsError(f"a mask of size {slot.size} does not match axis {axis}, of size {size}")
    return span(slice(None), axis, size)


def _is_outer(given: Sequence[Shape]) -> bool:
    return len(given) > 1 and all(
        len(shape) == len(given) and all(a == own or size == 1 for a, size in enumerate(shape))
        for own, shape in enumerate(given)
    )


def _checked_types(indices: Sequence[Term]) -> tuple[list[Term], Shape]:
    """The arrays, dense, and their common shape."""
    for x in indices:
        if x.type.kind not in "iu" and x.size:
            raise BoundsError(
                f"an array of {x.type} cannot be used as indices, which must be integers"
            )
    try:
        shape = broadcast_shape([x.shape for x in indices])
    except ShapeError as error:
        raise BoundsError(f"as indices, {error.message}") from None
    return [stored(x, "dense") if x.has_sparse else x for x in indices], shape


def selected(x: Term, *indices: Term, key: list[Any]) -> Term:
    """`x[key]`, where each `Slot` in the key stands for one of the `indices`."""
    if not indices:
        return shapes.subscript(x, key)
    at = Selection(x, indices, key)
    x = shapes.permute_dims(shapes.sliced(at.source, at.ranges), at.order)
    axes = at.order[at.first : at.first + len(indices)]
    if x.has_sparse and at.is_outer:
        for number, (own, axis) in enumerate(zip(at.open_indices, axes, strict=True)):
            x = _gathered(x, [shapes.reshaped(own, (own.size,))], at.first + number, (axis,))
    else:
        x = _gathered(x, at.indices, at.first, axes)
    return shapes.reshaped(x, at.shape)


def _gathered(x: Term, indices: Sequence[Term], first: int, axes: tuple[int, ...]) -> Term:
    """The indices have one shape. A few rows of a sparse product are computed on their own."""

    def gather(x: Term, indices: Sequence[Term], first: int, axes: tuple[int, ...]) -> Term:
        shape = (*x.shape[:first], *indices[0].shape, *x.shape[first + len(indices) :])
        return routine(
            _gather, _sparse_gather, [x, *indices], shape, x.type, first=first, axes=axes
        )

    def leaf(term: Term, marks: Marks) -> tuple[Term, Marks]:
        taken = [a for a, mark in enumerate(marks) if isinstance(mark, tuple)]
        rest = [a for a in range(term.ndim) if a not in taken]
        own, named = zip(*(marks[a] for a in taken), strict=True)
        term = gather(shapes.permute_dims(term, taken + rest), own, 0, named)
        return term, (first, *(marks[a] for a in rest))

    whole, stop = gather(x, indices, first, axes), first + len(indices)
    if not (x.has_sparse and x.ndim > 1 and whole.ndim == x.ndim - len(indices) + 1):
        return whole
    terms, chosen = ordered([x]), estimate(indices[0].size)
    is_few = 1 < chosen <= math.prod(map(estimate, x.shape[first:stop])) // FEW
    if not (is_few and len(terms) <= MAX_PUSHED and any(isinstance(y, Reduce) for y in terms)):
        return whole
    marks = (*range(first), *zip(indices, axes, strict=True), *range(first + 1, whole.ndim))
    return pushed(
        x, marks, whole.shape, lambda _: True, leaf, lambda a: a if isinstance(a, int) else first
    )


def assignment(x: Term, value: Term, *indices: Term, key: list[Any]) -> Term:
    """A copy of `x` after `x[key] = value`, but with any new axes of the key."""
    at = Selection(x, indices, key)
    require_storable(value, x)
    value = without_extra_axes(value, len(at.shape))
    shapes.broadcast_to(value, at.shape)  # it raises if they do not fit
    sizes = (1,) * (len(at.shape) - value.ndim) + value.shape
    moving = (own for own, size in zip(sizes, at.shape, strict=True) if size != 1)
    if value.ndim:
        value = shapes.reshape(value, [1 if size == 1 else next(moving) for size in at.full_shape])
    options = {"ranges": at.ranges, "order": at.order, "first": at.first}
    operands = [source := at.source, value, *(at.open_indices if at.is_outer else at.indices)]
    return routine(_scatter, _sparse_scatter, operands, source.shape, x.type, **options)


def without_extra_axes(value: Term, rank: int) -> Term:
    """A value that is assigned may have more axes than its target, if they are of size 1."""
    extra = max(value.ndim - rank, 0)
    return (
        shapes.squeeze(value, tuple(range(extra)))
        if extra and all(size == 1 for size in value.shape[:extra])
        else value
    )


def assigned(x: Term, *operands: Term, key: list[Any]) -> Term:
    """A copy of `x` after `x[key] = value`."""
    result = assignment(x, *operands, key=key)
    return result if result.shape == x.shape else stored(shapes.reshape(result, x.shape))


def masked(x: Term, value: Term, mask: Term) -> Term:
    """A copy of `x` after `x[mask] = value` for one value, which takes no count of the mask."""
    require_storable(value, x)
    if mask.ndim > x.ndim or not all(map(agree, mask.shape, x.shape)):
        raise BoundsError(f"a mask of shape {mask.shape} does not match the shape {x.shape}")
    mask = shapes.align(
        mask, range(mask.ndim), (*x.shape[: mask.ndim], *[1] * (x.ndim - mask.ndim))
    )
    return elementwise(ops.where, mask, converted(shapes.reshape(value, ()), x.type), x)


def require_storable(value: Term, x: Term) -> None:
    if value.type.kind == "c" and x.type.kind not in "bc":
        raise DTypeError(f"cannot assign complex numbers to an array of {x.type}")


def checked_indices(indices: np.ndarray, axis: int, size: int) -> np.ndarray:
    """Counted from the start."""
    ends = (int(indices.min()), int(indices.max())) if indices.size else (0,)
    for end in ends if indices.size else ():
        index_within(end, axis, size)
    indices = indices.astype(INT64.dtype, copy=False)
    return np.where(indices < 0, indices + size, indices) if ends[0] < 0 else indices


def _all_checked(
    indices: Sequence[np.ndarray], axes: Sequence[int], sizes: Sequence[int]
) -> list[np.ndarray]:
    return [checked_indices(*each) for each in zip(indices, axes, sizes, strict=False)]


def _gather(x: np.ndarray, *indices: np.ndarray, first: int, axes: Sequence[int]) -> np.ndarray:
    key: Any = (*[slice(None)] * first, *_all_checked(indices, axes, x.shape[first:]))
    return x[key]


def _sparse_gather(x: Any, *indices: np.ndarray, first: int, axes: Sequence[int]) -> Any:
    is_vector = len(indices) == indices[0].ndim == 1
    if is_vector and type(x) is SparseTensor and first == x.ftype.axes[0] and len(x.shape) > 1:
        return picking.fibers(x, checked_indices(indices[0], axes[0], x.shape[first]))
    own, block = Entries.of(x), slice(first, first + len(indices))
    rows = [row.ravel() for row in _all_checked(indices, axes, own.shape[block])]
    wanted, present = (raveled(coords, own.shape[block]) for coords in (rows, own.coords[block]))
    order = np.argsort(wanted, kind="stable")
    low, high = (np.searchsorted(wanted[order], present, side) for side in ("left", "right"))
    result, copy = own.repeated(high - low)
    coords = unraveled(order[np.repeat(low, high - low) + copy], shape := indices[0].shape)
    return result.spliced(block, coords, shape).stored_like(x)


def element(value: Any, dtype: np.dtype) -> Any:
    """A value as assignment converts it. A Python number has to fit."""
    if isinstance(value, float) and dtype.kind in "iu":
        if not math.isfinite(value):
            raise DomainError(f"{dtype} cannot hold {value}")
        value = int(value)
    return value if getattr(value, "dtype", None) == dtype else convert(value, dtype)


def scatter_into(
    x: np.ndarray, value: Any, *indices: np.ndarray, ranges: Any, order: Any, first: int
) -> np.ndarray:
    """Nothing is written unless all of it can be."""
    key: Any = (*map(shapes.as_slice, ranges), ...)
    part: Any = x[key].transpose(order)
    checked = _all_checked(indices, order[first:], part.shape[first:])
    value = dense(value) if hasattr(value, "ftype") else value
    part[*[slice(None)] * first, *checked, ...] = element(value, x.dtype)
    return x


def _scatter(x: np.ndarray, *operands: Any, **options: Any) -> np.ndarray:
    return scatter_into(np.array(x), *operands, **options)


def _sparse_scatter(x: Any, value: Any, *indices: np.ndarray, **options: Any) -> Any:
    if isinstance(x, np.ndarray):
        return _scatter(x, value, *indices, **options)
    ranges, order, first = options["ranges"], options["order"], options["first"]
    old, axes = Entries.of(x), order[first : first + len(indices)]
    is_hit = np.logical_and.reduce(
        [positions_in(r, row)[1] for r, row in zip(ranges, old.coords, strict=True)]
    )
    shape = [len(ranges[a]) for a in order]
    shape[first : first + len(axes)] = np.broadcast_shapes(*(x.shape for x in indices))
    dtype = old.values.dtype
    is_few = bool(indices) or math.prod(shape) <= max(*old.shape, len(old.values), MAX_FILLED)
    if hasattr(value, "ftype") and is_few and not same_value(value.ftype.fill_value, old.fill):
        value = dense(value)
    if not hasattr(value, "ftype"):
        value = np.array(element(value, dtype), copy=None, ndmin=len(shape))
    new = Entries.beside(value, old.fill, dtype)
    new = new.tiled([size if own == 1 else 1 for own, size in zip(new.shape, shape, strict=True)])
    groups = [(first, axes, indices)] if indices else []
    if _is_outer([x.shape for x in indices]):
        groups = [(first + n, axes[n : n + 1], (x.ravel(),)) for n, x in enumerate(indices)]
    for start, axes, indices in groups:
        sizes, block = [old.shape[a] for a in axes], slice(start, start + indices[0].ndim)
        rows = [row.ravel() for row in _all_checked(indices, axes, sizes)]
        positions = raveled(rows, sizes)
        is_hit &= np.isin(raveled([old.coords[a] for a in axes], sizes), positions)
        # Of several values for one element, the last counts.
        is_last = np.zeros(len(positions), bool)
        is_last[::-1][np.unique(positions[::-1], return_index=True)[1]] = True
        new = new[is_last[raveled(new.coords[block], shape[block])]]
        at = raveled(new.coords[block], shape[block])
        new = new.spliced(block, [row[at] for row in rows], sizes)
    coords = [r.start + r.step * new.coords[order.index(a)] for a, r in enumerate(ranges)]
    return Entries.joined([old[~is_hit], replace(new, coords=coords)], old.shape).stored_like(x)
