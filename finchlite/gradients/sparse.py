"""Gradients on the stored entries of sparse arrays."""

from dataclasses import replace
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import INT64, NumberFType
from finchlite.gradients.moving import with_positions
from finchlite.gradients.terms import spread
from finchlite.logic.elementwise import elementwise
from finchlite.logic.terms import Term
from finchlite.routines.calls import routine
from finchlite.routines.entries import Entries, raveled
from finchlite.tensors.sparse import fill_literal


def pattern(x: Term, value: int, ftype: NumberFType) -> Term:
    """This value wherever `x` has an entry, and zero elsewhere."""
    return _routine(_pattern, [x], ftype, value=value, dtype=ftype.dtype)


def masked(gradient: Term, x: Term) -> Term:
    """Only at the entries of `x`, so that no more of it is computed."""
    return elementwise(ops.multiply, pattern(x, 1, gradient.type), gradient)


def stored_like(gradient: Term, x: Term) -> Term:
    """With exactly the entries of `x`, in its format and order. It has no others."""
    return _routine(_stored_like, [gradient, x], gradient.type)


def moved_back(term: Term, nth: int, gradient: Term, operands: list[Term]) -> Term:
    """For an operand of a term that moves entries. Each gets a number, which moves in its place."""
    x = operands[nth]
    numbers = _routine(numbered, [x], INT64)
    own = [
        numbers if n == nth else pattern(y, 0, INT64) if y.type.kind in "fc" else y
        for n, y in enumerate(operands)
    ]
    moved = with_positions(term, own)
    given = [masked(spread(gradient, term.shape), moved), moved, x]
    return _routine(_moved_back, given, gradient.type)


def _routine(function: Any, operands: list[Term], ftype: NumberFType, **options: Any) -> Term:
    """Its result has the entries of its last operand, which may turn out to be dense."""
    return routine(function, function, operands, operands[-1].shape, ftype, fill=0, **options)


def _is_listed(x: Any) -> bool:
    """Whether its last buffer has one value for each entry, and no others."""
    format = x.ftype.format
    return {*format.levels} <= {"dense", "list", "coo"} and not format.pattern


def _entries(x: Any) -> Entries:
    if hasattr(x, "ftype") and _is_listed(x):  # with those whose values happen to be the fill
        ones = np.ones(len(x.buffers[-1]), np.int8)
        return replace(Entries.of(with_values(x, ones)), values=x.buffers[-1])
    if hasattr(x, "ftype"):
        return Entries.of(x)
    return Entries([*np.indices(np.shape(x)).reshape(np.ndim(x), -1)], np.ravel(x), np.shape(x), 0)


def with_values(x: Any, values: np.ndarray) -> Any:
    """They are in the order of its entries."""
    if not hasattr(x, "ftype"):
        return values.reshape(np.shape(x))
    if not _is_listed(x):
        return replace(Entries.of(x), values=values, fill=values.dtype.type(0)).stored_like(x)
    ftype = replace(x.ftype, element_type=values.dtype, fill=fill_literal(0, values.dtype))
    return replace(x, ftype=ftype, buffers=(*x.buffers[:-1], values))


def _values_at(x: Any, where: Entries) -> np.ndarray:
    """Zero where it has no entry."""
    if not hasattr(x, "ftype"):
        return x[*where.coords]
    own = Entries.of(x)
    present, wanted = (raveled(y.coords, x.shape) for y in (own, where))
    order, values = np.argsort(present), np.zeros(len(wanted), own.values.dtype)
    if len(present):
        at = order[np.searchsorted(present, wanted, sorter=order).clip(max=len(present) - 1)]
        np.copyto(values, own.values[at], where=present[at] == wanted)
    return values


def _pattern(x: Any, value: int, dtype: np.dtype, fill: int) -> Any:
    return with_values(x, np.full(count_of(x), value, dtype))


def count_of(x: Any) -> int:
    if not hasattr(x, "ftype"):
        return np.size(x)
    return len(x.buffers[-1] if _is_listed(x) else Entries.of(x).values)


def numbered(x: Any, fill: int = 0) -> Any:
    return with_values(x, np.arange(1, count_of(x) + 1))


def _stored_like(gradient: Any, x: Any, fill: int) -> Any:
    is_alike = all(hasattr(y, "ftype") for y in (gradient, x)) and _is_listed(x)
    if is_alike and gradient.ftype.format == x.ftype.format:
        pairs = zip(gradient.buffers[:-1], x.buffers[:-1], strict=True)
        if all(np.array_equal(*pair) for pair in pairs):
            return with_values(gradient, gradient.buffers[-1])
    return with_values(x, _values_at(gradient, _entries(x)))


def _moved_back(gradient: Any, moved: Any, x: Any, fill: int) -> Any:
    numbers = _entries(moved)
    values = _values_at(gradient, numbers)
    total = np.zeros(count_of(x) + 1, values.dtype)
    np.add.at(total, numbers.values, values)
    return with_values(x, total[1:])
