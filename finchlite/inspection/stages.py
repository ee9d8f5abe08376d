"""The stages of one kernel as lines of text, each with where it came from.

The kernel is lowered once more, with a number on each statement. The printers then mark each line
with the number that its statement has inherited.
"""

import difflib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from finchlite.assembly.nodes import Function as AssemblyFunction
from finchlite.assembly.passes import pipeline
from finchlite.codegen.target import host
from finchlite.driver.compiling import compiling
from finchlite.driver.program import Program
from finchlite.errors import Position
from finchlite.inspection.fibers import looplet_trees
from finchlite.inspection.remarks import remarks
from finchlite.lowering.functions import lower
from finchlite.notation.nodes import Function
from finchlite.symbolic.expressions import Body, Statement
from finchlite.symbolic.printer import marked
from finchlite.symbolic.statements import map_blocks, statements

NAMES = ("plan", "notation", "looplets", "assembly", "source", "llvm", "machine_code")
#: The origin of assembly that comes from no line of the user's, and no statement of notation.
_NOWHERE = (0, 0)


class Line(NamedTuple):
    text: str
    #: The user's line, the statement of notation and that of assembly, as far as it has them.
    origin: tuple[int, ...] = ()


@dataclass(frozen=True)
class Stage:
    lines: list[Line]
    language: str = "python"

    @classmethod
    def of(cls, text: str, language: str = "python") -> "Stage":
        return cls(list(map(Line, text.split("\n"))), language)

    def __str__(self) -> str:
        return "\n".join(line.text for line in self.lines)


class KernelStages:
    def __init__(self, program: Program, plans: list[str]) -> None:
        #: The plans that run this kernel. A kernel that the user wrote has none.
        self.plans = plans
        self.name, self.doc = program.stages.scheduled.name, program.stages.scheduled.doc or ""
        self.signature = f"{self.name}({', '.join(map(repr, program.ftypes))})"
        #: Of each numbered statement. The numbers are negative, unlike the lines of user operators.
        self._origins: dict[int, tuple[int, ...]] = {}
        scheduled = self._numbered(program.stages.scheduled, _users_line)
        typed = _renumbered(program.stages.typed, scheduled)
        with compiling():
            steps = _steps(typed)
            if is_edited := steps[-1][1] != program.stages.assembly:
                final = self._numbered(program.stages.assembly, lambda _: _NOWHERE)
            else:
                final = self._numbered(steps[-1][1], self._inherited)
            source = self._source(program, final)
            llvm = _native(program, "llvm", "llvm")
            machine_code = _native(program, "machine_code", "gas")
        self.stages = {
            "plan": Stage.of("\n\n".join(plans)) if plans else _as_written(program),
            "notation": Stage(self._printed(lambda: str(scheduled))),
            "looplets": self._looplets(typed),
            "assembly": Stage(self._printed(lambda: str(final))),
            "source": source,
            "llvm": llvm,
            "machine_code": machine_code,
        }
        #: For each pass, its name and what it changed. The first is all of lowering's output.
        self.passes = [
            ("lowering", Stage.of(str(steps[0][1]))),
            *((name, _changes(str(a), str(b))) for (_, a), (name, b) in pairwise(steps)),
        ]
        self.remarks = [
            Line(text, self._inherited(node) if node else ())
            for text, node in remarks(program, scheduled, bool(plans))
        ]
        if is_edited:
            text = "Assembly: it was edited. The remarks and passes are those from before the edit."
            self.remarks.insert(0, Line(text))

    def _numbered(self, function: Any, origin: Callable[[Statement], tuple[int, ...]]) -> Any:
        def position(node: Statement) -> Position:
            number = len(self._origins) + 1
            self._origins[-number] = (*origin(node), number)
            return Position("", -number, "")

        return function.replace(body=_positioned(function.body, position))

    def _inherited(self, node: Statement) -> tuple[int, ...]:
        return self._origins.get(node.position.line if node.position else 0, _NOWHERE)

    def _printed(self, text: Callable[[], str]) -> list[Line]:
        return [Line(line, self._origins.get(number, ())) for line, number in marked(text)]

    def _looplets(self, typed: Function) -> Stage:
        trees = looplet_trees(typed)
        lines = [Line(text, self._inherited(node) if text else ()) for text, node in trees]
        return Stage(lines[:-1])  # without the blank line after the last tree

    def _source(self, program: Program, numbered: AssemblyFunction) -> Stage:
        """With origins only if the backend can write again the very source that it compiled."""
        generate = getattr(program.backend, "source_of", None)
        language = getattr(program.backend, "language", "python")
        stage = Stage(self._printed(lambda: generate(numbered)) if generate else [], language)
        compiled = program.executable.source
        return stage if str(stage) == compiled else Stage.of(compiled, language)


def _users_line(node: Statement) -> tuple[int, ...]:
    return (node.position.line if node.position else 0,)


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


def _steps(typed: Function) -> list[tuple[str, AssemblyFunction]]:
    """The assembly after lowering and after each pass, by name."""
    steps = [("lowering", lower(typed).function)]
    for step in pipeline(host().vector_bytes):
        steps.append((getattr(step, "func", step).__name__, step(steps[-1][1])))
    return steps


def _as_written(program: Program) -> Stage:
    lines = marked(lambda: str(program.request.written))
    return Stage([Line(text, (number,) if number else ()) for text, number in lines])


def _native(program: Program, name: str, language: str) -> Stage:
    if text := getattr(program.executable, name, None):
        return Stage.of(text, language)
    return Stage.of(f"# This backend makes no {name}.")


def _changes(before: str, after: str) -> Stage:
    lines = list(difflib.unified_diff(before.splitlines(), after.splitlines(), lineterm=""))[2:]
    if not lines:
        return Stage.of("# This pass changes nothing here.")
    return Stage.of("\n".join(lines), "diff")
