"""A reassociated product of floats is checked, since its steps may leave the range of the type.

With tiny `A` and huge `B` and `x`, `(A @ B) @ x` is finite, but `B @ x` is not. Likewise,
`A @ x - B @ x` may cancel where `(A - B) @ x` does not. If a check fails, the expression is
computed again as it was written.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from finchlite.logic.terms import Procedure, Routine, Term


class OutOfRange(Exception):
    """The result of a reassociated product cannot be trusted."""


def checked(result: Term, partial_products: Sequence[Term]) -> Term:
    check = Procedure("check_range", _check_range, _check_range, ())
    return Routine((result, *partial_products), check, result.shape, result.type)


def checked_sum(result: Term, parts: Sequence[Term]) -> Term:
    """The sum of a distributed product. `parts` are all its terms but one."""
    check = Procedure("check_cancellation", _check_cancellation, _check_cancellation, ())
    return Routine((result, *parts), check, result.shape, result.type)


def is_checked(term: Term) -> bool:
    return isinstance(term, Routine) and term.detail.dense in (_check_range, _check_cancellation)


def is_range_checked(term: Term) -> bool:
    return isinstance(term, Routine) and term.detail.dense is _check_range


def _check_range(result: Any, *partial_products: Any) -> Any:
    """An overflow reaches the result as infinity or NaN. An underflow shows only where it is."""
    if not np.isfinite(_values(result)).all() or any(map(_is_tiny, map(_values, partial_products))):
        raise OutOfRange
    return result


def _check_cancellation(result: Any, *parts: Any) -> Any:
    """The sum may lose at most a third of its digits."""
    size, eps = _magnitude(result), np.finfo(_values(result).dtype).eps
    if not (np.isfinite(size) and all(_magnitude(x) * np.cbrt(eps) <= size for x in parts)):
        raise OutOfRange
    return result


def _magnitude(tensor: Any) -> Any:
    values = _values(tensor)
    values = np.abs(values) if values.dtype.kind == "c" else values
    return np.maximum(values.max(initial=0), -values.min(initial=0))


def _values(tensor: Any) -> np.ndarray:
    return tensor.buffers[-1] if hasattr(tensor, "buffers") else np.asarray(tensor)


def _is_tiny(values: np.ndarray) -> bool:
    """Whether all are so small that underflow may have taken digits from them."""
    info = np.finfo(values.dtype)
    least = info.smallest_normal / info.eps
    return bool(values.size and abs(values.flat[0]) < least and np.abs(values).max() < least)
