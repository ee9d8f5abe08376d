"""Sorting, searching, sets and running totals. NumPy does them for dense arrays."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import BOOL, INT64, convert, element_type, number
from finchlite.arrays.array import computed, unwrapped
from finchlite.arrays.operations import apply, finished
from finchlite.errors import BoundsError, DomainError, DTypeError, ShapeError
from finchlite.logic import reductions, shapes
from finchlite.logic.terms import Term
from finchlite.routines.calls import routine, would_be_dense
from finchlite.routines.entries import Entries, differs
from finchlite.routines.indexing import nonzero_coords


class UniqueAll(NamedTuple):
    values: Any
    indices: Any
    inverse_indices: Any
    counts: Any


class UniqueCounts(NamedTuple):
    values: Any
    counts: Any


class UniqueInverse(NamedTuple):
    values: Any
    inverse_indices: Any


def sort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Any:
    """The elements in order along an axis. NaN counts as the greatest."""
    return apply(_sort_term, x, how=_sort, axis=axis, descending=descending, stable=stable)


def argsort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Any:
    """The indices that sort along an axis. If `stable`, equal elements keep their order."""
    return apply(_sort_term, x, how=_argsort, axis=axis, descending=descending, stable=stable)


def searchsorted(x1: Any, x2: Any, /, *, side: str = "left", sorter: Any = None) -> Any:
    """The index at which each element of `x2` would be inserted into the sorted vector `x1`.

    If `x1` is not sorted, `sorter` gives the indices that sort it.
    """
    return apply(_search_term, x1, x2, *[sorter] * (sorter is not None), side=side)


def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Any:
    """Whether each element of `x1` is in `x2`; `invert` negates that. Sparse stays sparse."""
    return apply(_isin_term, x1, x2, invert=bool(invert))


def cumulative_sum(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Any:
    """The running sums along an axis, in the type that `sum` gives."""
    return apply(
        _running_term, x, how=_cumulative_sum, axis=axis, dtype=dtype, initial=include_initial
    )


def cumulative_prod(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Any:
    """The running products along an axis, in the type that `prod` gives."""
    return apply(
        _running_term, x, how=_cumulative_prod, axis=axis, dtype=dtype, initial=include_initial
    )


def nonzero(x: Any, /) -> tuple[Any, ...]:
    """For each axis, the indices of the elements that are not zero, in row-major order."""
    if not len((value := computed(x)).shape):
        raise ShapeError("an array of rank 0 has no indices")
    return _finished(x, *nonzero_coords(value))


def unique_values(x: Any, /) -> Any:
    """The distinct elements, in order. Each NaN is distinct."""
    return distinct(x, equal_nan=False, counted=False)[0]


def unique_counts(x: Any, /) -> UniqueCounts:
    """The distinct elements, in order, and how often each occurs. Unstored elements count too."""
    return UniqueCounts(*distinct(x, equal_nan=False))


def unique_inverse(x: Any, /) -> UniqueInverse:
    """The distinct elements, in order, and the index among them of each element."""
    values, _, positions, _ = unique_all(x)
    return UniqueInverse(values, positions)


def unique_all(x: Any, /) -> UniqueAll:
    """The distinct elements, their first indices, the inverse indices, and their counts."""
    if not isinstance(value := computed(x), np.ndarray):
        raise would_be_dense("the inverse of unique", value)
    values, first, positions, counts = np.unique(_wide(value), True, True, True, equal_nan=False)
    return UniqueAll(
        *_finished(x, _like(values, value), first, positions.reshape(value.shape), counts)
    )


def distinct(x: Any, *, equal_nan: bool, counted: bool = True) -> tuple[Any, ...]:
    """The distinct elements and, if they are `counted`, their counts."""
    elements, gaps = (value := computed(x)), 0
    if not isinstance(value, np.ndarray):
        own = Entries.of(value)
        elements = own.values[differs(own.values, own.fill)]
        if gaps := math.prod(own.shape) - len(elements):
            if own.fill != own.fill and not equal_nan:
                raise would_be_dense("unique", value)
            elements = np.append(elements, own.fill)
    wide = _wide(elements)
    values, counts = np.unique(wide, return_counts=True, equal_nan=equal_nan)
    if gaps and counted:
        counts[~differs(values, wide[-1])] = convert(gaps, INT64.dtype)
    return _finished(x, _like(values, elements), counts)


def _finished(operand: Any, *results: np.ndarray) -> tuple[Any, ...]:
    return tuple(finished(result, unwrapped(operand)[1]) for result in results)


def _wide(x: Any) -> np.ndarray:
    """NumPy's sorts and sums of the narrow types mind neither NaN nor rounding."""
    return np.asarray(x, number(element_type(np.asarray(x).dtype)).widened.dtype)


def _like(values: np.ndarray, x: np.ndarray) -> np.ndarray:
    return values.astype(element_type(x.dtype), copy=False)


def _sort_term(x: Term, how: Any, axis: int, **options: Any) -> Term:
    ftype = x.type if how is _sort else INT64
    return routine(how, None, [x], x.shape, ftype, axis=shapes.axis_of(axis, x.ndim), **options)


def _sort(x: np.ndarray, axis: int, descending: bool, stable: bool) -> np.ndarray:
    # Only zeros can be equal and yet unlike, and NumPy's stable sort is many times slower.
    wide = _wide(x)
    stable = bool(stable) and wide.dtype.kind in "fc" and _has_negative_zero(wide)
    if descending:
        return _like(np.flip(np.sort(np.flip(wide, axis), axis, stable=stable), axis), x)
    return _like(np.sort(wide, axis, stable=stable), x)


def _has_negative_zero(x: np.ndarray) -> bool:
    return any(np.signbit(part[part == 0]).any() for part in (x.real, x.imag))


def _argsort(x: np.ndarray, axis: int, descending: bool, stable: bool) -> np.ndarray:
    if not descending:
        return np.argsort(_wide(x), axis, stable=bool(stable))
    return x.shape[axis] - 1 - np.flip(_argsort(np.flip(x, axis), axis, False, stable), axis)


def _search_term(x1: Term, x2: Term, *sorter: Term, side: str) -> Term:
    if side not in ("left", "right"):
        raise DomainError(f"side is 'left' or 'right', not {side!r}")
    if x1.ndim != 1 or any(x.shape != x1.shape for x in sorter):
        raise ShapeError(f"the array to search, and its sorter, must be vectors, not {x1.shape}")
    if any(x.type.kind not in "iu" for x in sorter):
        raise DTypeError(f"a sorter must hold integers, not {sorter[0].type}")
    return routine(_searchsorted, None, [x1, x2, *sorter], x2.shape, INT64, side=side)


def _searchsorted(x1: np.ndarray, x2: Any, *sorter: np.ndarray, side: Any) -> np.ndarray:
    for order in sorter:
        if ((order < 0) | (order >= len(x1))).any():
            raise BoundsError(f"the sorter has an index outside the range from 0 to {len(x1)}")
        x1 = x1[order]
    return np.asarray(np.searchsorted(_wide(x1), _wide(x2), side))


def _isin_term(x1: Term, x2: Term, invert: bool) -> Term:
    return routine(_isin, _sparse_isin, [x1, x2], x1.shape, BOOL, invert=invert)


def _isin(x1: Any, x2: Any, invert: bool) -> np.ndarray:
    return np.isin(_wide(x1), _wide(x2), invert=invert)


def _sparse_isin(x1: Any, x2: Any, invert: bool) -> Any:
    if hasattr(x2, "ftype"):
        own = Entries.of(x2)
        has_gaps = len(own.values) < math.prod(own.shape)
        x2 = np.append(own.values, own.fill) if has_gaps else own.values
    if not hasattr(x1, "ftype"):
        return _isin(x1, x2, invert)
    own = Entries.of(x1)
    found, fill = _isin(own.values, x2, invert), _isin(own.fill, x2, invert)[()]
    return replace(own, values=found, fill=fill)[found != fill].stored_like(x1)


def _running_term(x: Term, how: Any, axis: int | None, dtype: Any, initial: bool) -> Term:
    if axis is None and x.ndim > 1:
        raise ShapeError(f"an array of shape {x.shape} needs an axis to accumulate along")
    x = x if x.ndim else shapes.reshape(x, (1,))
    axis = shapes.axis_of(axis or 0, x.ndim)
    ftype = reductions.total(x, ops.add, axis, dtype).type
    shape = shapes.resized(x.shape, axis, x.shape[axis] + bool(initial))
    options = {"axis": axis, "dtype": ftype.dtype, "include_initial": bool(initial)}
    return routine(how, None, [x], shape, ftype, **options)


def _cumulative_sum(x: np.ndarray, dtype: np.dtype, **options: Any) -> np.ndarray:
    return convert(np.cumulative_sum(x := _summands(x, dtype), dtype=x.dtype, **options), dtype)


def _cumulative_prod(x: np.ndarray, dtype: np.dtype, **options: Any) -> np.ndarray:
    return convert(np.cumulative_prod(x := _summands(x, dtype), dtype=x.dtype, **options), dtype)


def _summands(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return _wide(x if x.dtype == dtype else convert(x, dtype))
