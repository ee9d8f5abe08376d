"""Sizes and indices that stand for any value, so that one trace serves all shapes.

An *early* one is known when a call begins, and a comparison of it becomes a guard. A *late* one
depends on a loop or on data, so what cannot be proved of it is checked when the program runs.
"""

import operator
from collections.abc import Callable, Mapping
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple, Protocol

from finchlite.algebra import ops
from finchlite.errors import FinchError, ShapeError
from finchlite.notation.nodes import Conditional
from finchlite.symbolic.expressions import Expression, Literal, Variable, call
from finchlite.symbolic.linear import Linear, linearize


class Solver(Protocol):
    def example(self, form: Linear) -> int:
        """Its value in the call that is traced, or a guess if it is late."""

    def is_early(self, form: Linear) -> bool: ...

    def proves(self, form: Linear) -> bool:
        """Whether it is surely not negative."""

    def is_zero(self, form: Linear) -> bool:
        """Whether it is surely zero."""

    def pinned(self, form: Linear) -> int:
        """Its value, which the trace then depends on. A late one is refused."""

    def named(self, value: Expression, most: Linear | None) -> Linear:
        """A variable for a late size, which lies between zero and `most`."""

    def require(
        self, condition: Expression, error: type[FinchError], message: str, *values: Expression
    ) -> None:
        """Check a condition when the program runs."""


def _arithmetic(function: Callable[[Any, Any], Any], is_reflected: bool = False) -> Any:
    def method(self: "Symbolic", other: Any) -> Any:
        if isinstance(other, float):
            return function(*(other, operator.index(self))[:: 1 if is_reflected else -1])
        if (own := as_size(other, or_else=None)) is None:
            return NotImplemented
        operands = (own, self) if is_reflected else (self, own)
        return self.like(linearize(function(*map(expression_of, operands))))

    return method


def _order(sign: int, gap: int) -> Any:
    def method(self: "Symbolic", other: Any) -> Any:
        if not isinstance(other, Symbolic | int):
            return NotImplemented
        form, solver = (self.form - form_of(other)) * sign - gap, self.solver
        return solver.proves(form) or not (solver.proves(form * -1 - 1) or solver.pinned(form) < 0)

    return method


class Symbolic:
    """It behaves like an integer. `==` holds only where it surely does, so `!=` proves nothing."""

    __slots__ = ("form", "solver")

    def __init__(self, form: Linear, solver: Solver) -> None:
        self.form, self.solver = form, solver

    def like(self, form: Linear) -> Any:
        return Symbolic(form, self.solver) if form.terms else form.constant

    __add__ = __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __floordiv__ = _arithmetic(lambda a, b: a if b == Literal(1) else a // b)
    __rfloordiv__ = _arithmetic(operator.floordiv, True)
    __ge__, __gt__, __le__, __lt__ = _order(1, 0), _order(1, 1), _order(-1, 0), _order(-1, 1)

    def __mod__(self, other: Any) -> Any:
        return operator.index(self) % other

    def __rmod__(self, other: Any) -> Any:
        return other % operator.index(self)

    def __neg__(self) -> Any:
        return self.like(self.form * -1)

    def __eq__(self, other: object) -> bool:
        if self is other or not isinstance(other, Symbolic | int):
            return self is other
        return self.solver.is_zero(self.form - form_of(other))

    def __hash__(self) -> int:
        return hash(estimate(self))

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        return self.solver.pinned(self.form)

    def __repr__(self) -> str:
        return "?" if is_late(self) else str(estimate(self))


class Span(NamedTuple):
    """In place of a `range` of indices with symbolic ends. They are known to be in range."""

    start: Any
    step: Any
    length: Any
    #: Whether it is one index, whose axis a subscript drops.
    is_index: bool = False


def length_of(indices: range | Span) -> Any:
    return len(indices) if isinstance(indices, range) else indices.length


def as_size(value: Any, or_else: Any = operator.index) -> Any:
    """An integer or a `Symbolic`, also from the stand-in for a number."""
    if type(value) in (int, Symbolic):
        return value
    if hasattr(type(value), "_as_size"):
        return value._as_size()
    return operator.index(value) if or_else or hasattr(value, "__index__") else None


def form_of(size: Any) -> Linear:
    return size.form if isinstance(size, Symbolic) else Linear({}, size)


def expression_of(size: Any) -> Expression:
    return form_of(size).expression(None)


def estimate(size: Any) -> int:
    return size.solver.example(size.form) if isinstance(size, Symbolic) else size


def is_late(*sizes: Any) -> bool:
    return any(isinstance(x, Symbolic) and not x.solver.is_early(x.form) for x in sizes)


def surely(low: Any, high: Any) -> bool:
    """Whether `low <= high` is known."""
    gap = high - low
    return gap.solver.proves(gap.form) if isinstance(gap, Symbolic) else gap >= 0


def settled(size: Any) -> Any:
    """An early size below 2 is a class of its own, and so an integer."""
    is_large = not isinstance(size, Symbolic) or is_late(size) or size > 1
    return size if is_large else operator.index(size)


def require(test: Expression, error: type[FinchError], message: str, *sizes: Any) -> None:
    """One of the sizes is symbolic. They fill each `{}` of the message."""
    solver = next(x.solver for x in sizes if isinstance(x, Symbolic))
    solver.require(test, error, message, *map(expression_of, sizes))


def _equal(a: Any, b: Any) -> Expression:
    return call(ops.equal, expression_of(a), expression_of(b))


def agree(a: Any, b: Any) -> bool:
    """Whether two sizes are equal, as they must be. Late ones are checked once they are known."""
    if a == b or not is_late(a, b):
        return bool(a == b)
    require(_equal(a, b), ShapeError, "sizes disagree: {} is not {}", a, b)
    return True


def not_negative(size: Any) -> bool:
    """The same for a size that must not be negative."""
    if not is_late(size):
        return bool(size >= 0)
    if not surely(0, size):
        test = call(ops.greater_equal, expression_of(size), 0)
        require(test, ShapeError, "an array cannot have the negative size {}", size)
    return True


def not_empty(size: Any, message: str) -> bool:
    if is_late(size) and not surely(1, size):
        require(call(ops.greater, expression_of(size), 0), ShapeError, message, size)
    return bool(size)


def broadcasts(size: Any, target: Any) -> bool:
    """The same for a size that must be 1 or the target."""
    if not is_late(size) or size == target:
        return bool(size == 1 or agree(size, target))
    test = call(ops.bitwise_or, _equal(size, target), _equal(size, 1))
    require(test, ShapeError, "the size {} does not broadcast to {}", size, target)
    return True


def common(a: Any, b: Any) -> Any:
    """The size that two broadcast to, or None."""
    if a == 1 or b == 1 or a == b:
        return b if a == 1 or (is_late(a) and b != 1) else a
    if not (is_late(a) and is_late(b)):
        fixed, other = (b, a) if is_late(a) else (a, b)
        return fixed if broadcasts(other, fixed) else None
    either = Conditional(_equal(a, 1), expression_of(b), expression_of(a))
    broadcasts(b, result := a.like(a.solver.named(either, None)))
    return result


def at_least_zero(size: Any, most: Any = None) -> Any:
    if surely(0, size) or surely(size, 0):
        return settled(size) if surely(0, size) else 0
    value = call(ops.maximum, expression_of(size), 0)
    return size.like(size.solver.named(value, None if most is None else form_of(most)))


def least(a: Any, b: Any) -> Any:
    """Of two sizes."""
    if not is_late(a, b) or surely(a, b) or surely(b, a):
        return a if surely(a, b) else b
    late, value = a if is_late(a) else b, call(ops.minimum, *map(expression_of, (a, b)))
    return late.like(late.solver.named(value, None))


def with_sizes(value: Any, convert: Callable[[Symbolic], Any]) -> Any:
    """A copy with each `Symbolic` converted, in nested tuples too."""
    if isinstance(value, Symbolic):
        return convert(value)
    if not isinstance(value, tuple):
        return value
    items = [with_sizes(x, convert) for x in value]
    if type(value) is Span and all(type(x) is int for x in items[:3]):
        start, step, length, _ = items
        return range(start, start + step * length, step) if length else range(0)
    return value if all(map(operator.is_, items, value)) else tuple.__new__(type(value), items)


@lru_cache(maxsize=4096)
def _compiled(expression: Expression) -> CodeType:
    return compile(str(expression), "<finchlite sizes>", "eval")


def value_of(form: Linear, values: Mapping[str, Any]) -> int:
    total = form.constant
    for atom, coefficient in form.terms.items():
        value = (
            values[atom.name] if isinstance(atom, Variable) else eval(_compiled(atom), {}, values)
        )
        total += int(value) * coefficient
    return total
