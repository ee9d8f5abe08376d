"""The indices that an integer or a slice selects on one axis, by NumPy's rules."""

from typing import Any

from finchlite.algebra import ops
from finchlite.errors import BoundsError, DomainError, FinchError
from finchlite.logic.sizes import (
    Span,
    Symbolic,
    as_size,
    at_least_zero,
    expression_of,
    form_of,
    is_late,
    require,
    settled,
    surely,
    with_sizes,
)
from finchlite.notation.messages import OUTSIDE
from finchlite.notation.nodes import Conditional, Wrapped
from finchlite.symbolic.expressions import Expression, call
from finchlite.symbolic.linear import MAX_CONSTANT


def span(item: Any, axis: int, size: Any) -> range | Span:
    if isinstance(item, Span):
        return item if any(isinstance(x, Symbolic) for x in item) else with_sizes(item, int)
    try:
        if isinstance(item, slice):
            return _sliced([x if x is None else as_size(x) for x in _parts(item)], size)
        at = as_size(item)
    except FinchError:
        raise
    except (TypeError, ValueError) as error:
        raise BoundsError(f"cannot index with {item!r}: {error}") from None
    at = index_within(at, axis, size)
    return Span(at, 1, 1, is_index=True) if isinstance(at, Symbolic) else range(at, at + 1)


def _parts(item: slice) -> tuple[Any, Any, Any]:
    return item.start, item.stop, item.step


def index_within(at: Any, axis: int, size: Any) -> Any:
    """An index that is checked, and counted from the start."""
    if not is_late(at, size):
        if not (at < size if at >= 0 else -size <= at):
            raise BoundsError(f"index {at} is outside axis {axis}, of size {size}")
        return at if at >= 0 else at + size
    if not surely(0, at):
        if surely(at, -1) and surely(-size, at):
            return at + size
        return _named(Wrapped(expression_of(at), expression_of(size)), size - 1, at, size)
    if not surely(at + 1, size):
        require(
            call(ops.within, expression_of(at), expression_of(size)), BoundsError, OUTSIDE, at, size
        )
    return at


def _named(value: Expression, most: Any, *sizes: Any) -> Any:
    late = next(x for x in sizes if isinstance(x, Symbolic))
    return late.like(late.solver.named(value, form_of(most)))


def _sliced(parts: list[Any], size: Any) -> range | Span:
    if not any(isinstance(x, Symbolic) for x in (*parts, size)):
        found = range(size)[slice(*parts)]
        return found if len(found) > 1 else range(found.start, found.start + 1)[: len(found)]
    start, stop, step = (
        max(-MAX_CONSTANT, min(x, MAX_CONSTANT)) if type(x) is int else x for x in parts
    )
    step = 1 if step is None else step
    if not is_late(step) and step == 0:
        raise ValueError("slice step cannot be zero")
    is_backward = surely(step, -1)
    if not (is_backward or surely(1, step)):
        message = "under fl.jit, a slice whose step is computed must go forwards, not by {}"
        require(call(ops.greater, expression_of(step), 0), DomainError, message, step)
    stride = settled(-step if is_backward else step)
    # Backwards, an end lies between -1 and the last index. One more than that is not negative.
    shift = int(is_backward)
    first = size * shift if start is None else _clipped(start, size, shift)
    last = size * (1 - shift) if stop is None else _clipped(stop, size, shift)
    distance = at_least_zero(first - last if is_backward else last - first, size)
    length = (
        distance
        if stride == 1 or distance == 0
        else at_least_zero((distance - 1) // stride + 1, size)
    )
    if length == 0:
        return range(0)
    return Span(first - shift, 1 if length == 1 else -stride if is_backward else stride, length)


def _clipped(end: Any, size: Any, shift: int) -> Any:
    """The end of a slice, plus `shift`, between zero and the size."""
    if surely(0, end):
        if surely(end + shift, size) or surely(size, end + shift):
            return end + shift if surely(end + shift, size) else size
        value = call(ops.minimum, expression_of(end), expression_of(size - shift)) + shift
        return _named(value, size, end, size)
    if surely(end, -1):
        return at_least_zero(end + size + shift, size)
    own, length = expression_of(end), expression_of(size)
    backward, forward = (
        call(ops.maximum, own + length, -shift),
        call(ops.minimum, own, length - shift),
    )
    return _named(Conditional(call(ops.less, own, 0), backward, forward) + shift, size, end, size)
