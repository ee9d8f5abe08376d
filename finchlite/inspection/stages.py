"""The stages of one kernel as lines of text, each with where it came from.

The kernel is lowered once more, with a number on each statement. The printers then mark each line
with the number that its statement has inherited.
"""

import difflib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from finchlite.assembly.passes import pipeline
from finchlite.codegen.target import host
from finchlite.errors import Position
from finchlite.inspection.fibers import looplet_trees
from finchlite.inspection.remarks import remarks
from finchlite.lowering.functions import lower
from finchlite.runtime.program import Program, compiling
from finchlite.symbolic.expressions import Body, Statement
from finchlite.symbolic.printer import marked
from finchlite.symbolic.statements import map_blocks, statements

NAMES = ("plan", "notation", "looplets", "assembly", "source", "llvm", "machine_code")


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
        self.name, self.doc = program.notation.name, program.notation.doc or ""
        self.signature = f"{self.name}({', '.join(map(repr, program.ftypes))})"
        #: Of each numbered statement. The numbers are negative, unlike the lines of user operators.
        self._origins: dict[int, tuple[int, ...]] = {}
        prologue = len(program.typed.body) - len(program.notation.body)
        scheduled = program.notation.replace(
            body=self._numbered(program.notation.body, _users_line)
        )
        typed = _renumbered(program.typed, prologue, scheduled)
        with compiling():
            steps = [("lowering", lower(typed).function)]
            for step in pipeline(host().vector_bytes):
                steps.append((getattr(step, "func", step).__name__, step(steps[-1][1])))
            is_edited = steps[-1][1] != program.assembly
            final = program.assembly if is_edited else steps[-1][1]
            final = final.replace(
                body=self._numbered(
                    final.body,
                    (lambda _: (0, 0)) if is_edited else self._inherited,
                )
            )
            executable, generate = program.executable, getattr(program.backend, "source_of", None)
            source = self._printed(lambda: generate(final)) if generate else []
            native = {name: getattr(executable, name, None) for name in NAMES[-2:]}
        if "\n".join(line.text for line in source) != executable.source:
            source = Stage.of(executable.source).lines
        written = program.written or program.notation
        self.stages = {
            "plan": Stage.of("\n\n".join(plans))
            if plans
            else Stage([Line(text, (n,) if n else ()) for text, n in marked(lambda: str(written))]),
            "notation": Stage(self._printed(lambda: str(scheduled))),
            "looplets": Stage(
                [
                    Line(text, self._inherited(node) if text else ())
                    for text, node in looplet_trees(typed)
                ][:-1]
            ),
            "assembly": Stage(self._printed(lambda: str(final))),
            "source": Stage(source, getattr(program.backend, "language", "python")),
            **{
                name: Stage.of(
                    text or f"# This backend makes no {name}.", language if text else "python"
                )
                for (name, text), language in zip(native.items(), ("llvm", "gas"), strict=True)
            },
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

    def _numbered(self, body: Body, origin: Callable[[Statement], tuple[int, ...]]) -> Body:
        def each(node: Statement) -> Statement:
            number = len(self._origins) + 1
            self._origins[-number] = (*origin(node), number)
            return map_blocks(node, lambda inner: tuple(map(each, inner))).replace(
                position=Position("", -number, "")
            )

        return tuple(map(each, body))

    def _inherited(self, node: Statement) -> tuple[int, ...]:
        return self._origins.get(node.position.line if node.position else 0, (0, 0))

    def _printed(self, text: Callable[[], str]) -> list[Line]:
        return [Line(line, self._origins.get(number, ())) for line, number in marked(text)]


def _users_line(node: Statement) -> tuple[int, ...]:
    return (node.position.line if node.position else 0,)


def _renumbered(typed: Any, prologue: int, numbered: Any) -> Any:
    """The typed function has the same statements, after those that convert its parameters."""
    positions: Iterator[Position | None] = (x.position for x in statements(numbered.body))

    def each(node: Statement) -> Statement:
        position = next(positions)
        return map_blocks(node, lambda inner: tuple(map(each, inner))).replace(position=position)

    return typed.replace(body=(*typed.body[:prologue], *map(each, typed.body[prologue:])))


def _changes(before: str, after: str) -> Stage:
    lines = list(difflib.unified_diff(before.splitlines(), after.splitlines(), lineterm=""))[2:]
    return (
        Stage.of("\n".join(lines), "diff")
        if lines
        else Stage.of("# This pass changes nothing here.")
    )
