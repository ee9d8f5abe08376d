"""A kernel's notation and assembly with a number on each statement, and where each came from.

The kernel is lowered once more, so that every statement of assembly inherits a number. The printers
then mark each line with the number of its statement.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from finchlite.assembly.nodes import Function as Assembly
from finchlite.assembly.passes import pipeline
from finchlite.driver.compiling import compiling
from finchlite.driver.program import Program
from finchlite.errors import Position
from finchlite.lowering.functions import lower
from finchlite.notation.nodes import Function
from finchlite.symbolic.expressions import Body, Statement
from finchlite.symbolic.printer import marked
from finchlite.symbolic.statements import map_blocks, statements


class Origin(NamedTuple):
    """The user's line, and the numbers of the statements of notation and of assembly, or 0."""

    position: Position | None = None
    notation: int = 0
    assembly: int = 0


class Line(NamedTuple):
    text: str
    origin: Origin = Origin()


class Numbered:
    """`position` is the line of a kernel that finchlite wrote. A user's kernel has its own."""

    def __init__(self, program: Program, position: Position | None) -> None:
        self.program, self.position = program, position
        #: By the line that each statement now has. Those are negative, unlike an operator's lines.
        self._origins: dict[int, Origin] = {}
        self.written: Function = self._numbered(
            program.request.written, lambda x, _: Origin(position or x.position)
        )
        self.notation: Function = self._numbered(
            program.stages.scheduled, lambda x, n: Origin(position or x.position, n)
        )
        self.typed = _renumbered(program.stages.typed, self.notation)
        with compiling():
            #: The assembly after lowering and after each pass, by name.
            self.steps = [("lowering", lower(self.typed).function)]
            for step in pipeline(program.target.vector_bytes):
                self.steps.append((getattr(step, "func", step).__name__, step(self.steps[-1][1])))
        self.is_edited = self.steps[-1][1] != program.stages.assembly
        self.assembly: Assembly = self._numbered(
            program.stages.assembly if self.is_edited else self.steps[-1][1],
            lambda x, n: (Origin() if self.is_edited else self.origin(x))._replace(assembly=n),
        )

    def _numbered(self, function: Any, origin: Callable[[Statement, int], Origin]) -> Any:
        def position(node: Statement) -> Position:
            line = -len(self._origins) - 1
            self._origins[line] = origin(node, line)
            return Position("", line, "")

        return function.replace(body=_positioned(function.body, position))

    def origin(self, node: Statement | None) -> Origin:
        return self._origins.get(node.position.line if node and node.position else 0, Origin())

    def printed(self, text: Callable[[], str]) -> list[Line]:
        return [Line(line, self._origins.get(number, Origin())) for line, number in marked(text)]


def _positioned(body: Body, position: Callable[[Statement], Position | None]) -> Body:
    """A new position for each statement, asked for in the order in which they are printed."""

    def each(node: Statement) -> Statement:
        own = position(node)
        return map_blocks(node, lambda inner: tuple(map(each, inner))).replace(position=own)

    return tuple(map(each, body))


def _renumbered(typed: Function, numbered: Function) -> Function:
    """The typed function has the same statements, after those that convert its parameters."""
    prologue = len(typed.body) - len(numbered.body)
    positions = (x.position for x in statements(numbered.body))
    rest = _positioned(typed.body[prologue:], lambda _: next(positions))
    return typed.replace(body=(*typed.body[:prologue], *rest))
