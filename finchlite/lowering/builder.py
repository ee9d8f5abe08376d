"""The assembly under construction, with what is known at its end."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import INT64, BufferFType
from finchlite.assembly.nodes import Assign, Check, TaggedFor
from finchlite.assembly.queries import reads_memory
from finchlite.errors import FinchError, Position
from finchlite.symbolic.expressions import (
    TRUE,
    Body,
    Expression,
    If,
    Literal,
    Statement,
    Variable,
    cast,
)
from finchlite.symbolic.facts import Facts
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.simplify import simplify


class Builder:
    """Collects the assembly that is being generated. A format's methods receive one as `code`.

    It makes fresh variables, emits statements, and tracks the facts that are known about them.
    """

    def __init__(self, names: Namespace, mutable: set[str]) -> None:
        self.names = names
        #: The scalars that are assigned more than once, about which no fact lasts.
        self.mutable = mutable
        self.facts = Facts()
        self.position: Position | None = None
        self.body: list[Statement] = []

    def emit(self, *statements: Statement) -> None:
        self.body += (s if s.position else s.replace(position=self.position) for s in statements)

    def simplify(self, expression: Expression) -> Expression:
        return simplify(expression, self.facts)

    def is_stable(self, expression: Expression) -> bool:
        return expression.names.isdisjoint(self.mutable) and not reads_memory(expression)

    def buffer(self, name: str, dtype: np.dtype, *, writable: bool = False) -> Variable:
        """A new variable for a buffer, such as a field of a view."""
        return self.names.variable(f"{name}_data", BufferFType(dtype, writable))

    def scalar(self, name: str) -> Variable:
        """A new variable for an int64, such as a size."""
        return self.names.variable(name, INT64)

    def bind(self, hint: str, value: Expression) -> Expression:
        """An expression that keeps the value which `value` has now."""
        if isinstance(value, Literal | Variable) and self.is_stable(value):
            return value
        self.assign(variable := self.names.variable(hint, value.type), value)
        return variable

    def assign(self, variable: Variable, value: Expression) -> None:
        self.emit(Assign(variable, value))
        if value.type == INT64 and self.is_stable(variable) and self.is_stable(value):
            self.facts = self.facts.with_equal(variable, value)

    def index(self, hint: str, value: Expression) -> Expression:
        """Bind an index or a position from storage, which was validated, so it is small."""
        value = self.bind(hint, cast(value, INT64))
        self.facts = self.facts.with_small(value) if isinstance(value, Variable) else self.facts
        return value

    def variable(self, hint: str, value: Expression) -> Variable:
        """A new variable that may be assigned again."""
        variable = self.names.variable(hint, value.type)
        self.mutable.add(variable.name)
        self.emit(Assign(variable, value))
        return variable

    def check(
        self, condition: Expression, error: type[FinchError], message: str, *values: Expression
    ) -> None:
        """Raise `error` at run time unless the condition holds. A proved one costs nothing."""
        if self.simplify(condition) != TRUE:
            self.emit(Check(condition, error.__name__, message, values))
            if self.is_stable(condition):
                self.facts = self.facts.with_condition(condition)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Forget afterwards what is learnt inside."""
        facts, position = self.facts, self.position
        yield
        self.facts, self.position = facts, position

    def block(self, build: Callable[[], Any], facts: Facts | None = None) -> Body:
        """The statements that `build` emits, set aside."""
        outer, self.body = self.body, []
        with self.scope():
            self.facts = facts or self.facts
            build()
        inner, self.body = self.body, outer
        return tuple(inner)

    def branch(
        self,
        condition: Expression,
        then: Callable[[], Any],
        otherwise: Callable[[], Any] | None = None,
        changing: set[str] | None = None,
    ) -> None:
        """An `if`. `changing` holds the scalars that its sides may assign."""
        condition = self.simplify(condition)
        sides = {True: then, False: otherwise or (lambda: None)}
        if isinstance(condition, Literal):
            self.emit(*self.block(sides[bool(condition.value)]))
            return
        lasts = condition.names.isdisjoint(self.mutable if changing is None else changing)
        known = lasts and not reads_memory(condition)
        bodies = [
            self.block(build, self.facts.with_condition(condition, holds) if known else None)
            for holds, build in sides.items()
        ]
        if any(bodies):
            self.emit(If(condition, *bodies))

    def loop(
        self,
        hint: str,
        start: Expression,
        stop: Expression,
        body: Callable[[Variable], Any],
        **tags: Any,
    ) -> None:
        """A loop of a format's own. The bounds must not change inside it."""
        index = self.names.variable(hint, INT64)
        self.emit(TaggedFor(index, start, stop, self.block(lambda: body(index)), **tags))
