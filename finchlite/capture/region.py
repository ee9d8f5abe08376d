"""The part of a trace that is compiled as one function: a loop or a branch, and all inside it.

Its statements are those of notation, and `Compute` for arrays. Every variable has its name on the
tape, so the replay passes in those that it has, and receives those that it still needs.
"""

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from finchlite.capture import scalars
from finchlite.capture.numbers import Number, computed, variable
from finchlite.capture.raising import is_inside_try
from finchlite.capture.tape import Tape, user_position
from finchlite.logic.positions import in_operand
from finchlite.logic.sizes import expression_of
from finchlite.logic.terms import Input, Term
from finchlite.notation.nodes import Access, Assert, Invoke, assign
from finchlite.symbolic.expressions import Expression, Statement, Variable


@dataclass(eq=False)
class Later:
    """Statements that are written once all the ways into a join are known."""

    statements: list[Statement] = field(default_factory=list)


class Hole(Statement):
    later: Later


class Region:
    def __init__(self, tape: Tape) -> None:
        self.tape, self.statements = tape, list[Statement]()
        #: Its own scalars and buffers, each with a number that tells their order.
        self.defined: dict[str, int] = {}
        #: The names that the user has given to some variables.
        self.labels: dict[str, str] = {}
        #: The header and the lines of each Python function that it calls.
        self.callbacks: list[tuple[str, list[str]]] = []
        #: By number, those of them that use only their operands.
        self.pure: dict[int, Any] = {}
        #: The variables of the replay that those assign.
        self.objects: list[str] = []
        #: For each outside array that is swapped: the scalar that tells which one it now is.
        self.swapped: dict[str, str] = {}
        #: The outside arrays that a join may swap.
        self.traded: set[str] = set()
        #: The arrays from before it that it updates.
        self.written: set[str] = set()
        #: The buffers that must not be updated, with the reason.
        self.frozen: dict[str, str] = {}
        #: The variables that carry values into joins, by what they are for.
        self.carriers: dict[Any, str] = {}

    def new(self, label: str | None = None) -> str:
        self.defined[name := self.tape.variable()] = len(self.defined)
        self.labels |= {name: label} if label else {}
        return name

    def emit(self, *statements: Statement) -> None:
        assert self.tape.scope.statements is not None
        if any(isinstance(x, Assert | Invoke) for x in statements) and is_inside_try():
            raise self.tape.refuse(
                "fl.jit cannot catch an error inside a compiled loop or branch; test for the "
                "cause with `if`, or catch the error outside the function"
            )
        position = user_position()
        self.tape.scope.statements += (
            x.replace(position=x.position or position) for x in statements
        )

    @contextmanager
    def writing(self, statements: list[Statement]) -> Iterator[None]:
        """A block. What is learnt inside is forgotten after it."""
        outer, self.tape.scope = self.tape.scope, self.tape.scope.inner(statements)
        try:
            yield
        finally:
            self.tape.scope = outer

    def scalar(self, value: Expression | None, example: Any, label: str | None = None) -> Number:
        """A new variable. Without a value, the caller sees to it that it gets one."""
        self.tape.values[name := self.new(label)] = example
        if value is not None:
            self.emit(assign(Variable(name), value))
        return variable(self.tape, name, is_late=True)

    def computed(self, function: Any, arguments: Sequence[Any]) -> Any:
        """A function of numbers, or None if it needs Python."""
        tape = self.tape
        if function is divmod:
            return tuple(computed(tape, x, *arguments) for x in (operator.floordiv, operator.mod))
        if (found := scalars.native(tape, function, arguments)) is None:
            return None
        return variable(tape, tape.bind(*found))

    def load(self, view: Term, indices: Sequence[Any], label: str | None = None) -> Number:
        return self.scalar(element(view, indices), view.type.dtype.type(1), label)


def element(view: Term, indices: Sequence[Any]) -> Access:
    """The element of a view of a buffer, at indices that are in range."""
    at = tuple(map(expression_of, indices))
    while not isinstance(view, Input):
        at, view = in_operand(view, at, expression_of), view.operands[0]
    return Access(Variable(str(view.token)), at, is_in_range=True)
