"""The loops and statements of a stage, once its loops are arranged and its reads have names."""

from collections import Counter
from collections.abc import Hashable
from itertools import chain, count
from typing import Any

import numpy as np

from finchlite.errors import InternalError
from finchlite.logic.graph import along
from finchlite.logic.terms import (
    POINTWISE,
    Align,
    Constant,
    Convert,
    Count,
    Map,
    Reduce,
    Term,
)
from finchlite.notation import nodes
from finchlite.notation.nodes import (
    ZERO,
    Access,
    Agree,
    Declare,
    Range,
    Size,
    Update,
    assign,
)
from finchlite.planning.fusion import Element, Index, Indices, Nest, Stage
from finchlite.planning.geometry import Loop
from finchlite.schedule.analysis.cost import is_costly
from finchlite.symbolic.expressions import (
    Body,
    Call,
    Cast,
    Expression,
    Literal,
    Statement,
    Variable,
)
from finchlite.symbolic.names import Namespace

#: The longest row of a costly term that is kept for a later pass over it, not computed again.
MAX_KEPT_ROW = 2**16
RESULT = Variable("out")


def identity(total: Term) -> Literal:
    return Literal(total.detail.op.identity(total.type.dtype))


class Writer:
    def __init__(
        self, stage: Stage, loops: dict[Nest, list[Loop]], *, spells_out: bool = False
    ) -> None:
        self.stage, self.loops, self.spells_out = stage, loops, spells_out
        self.name = "contraction" if stage.sides else "fused"
        self.names = Namespace([RESULT.name])
        every = [loop for own in loops.values() for loop in own]
        self.variables = {
            loop: self.names.variable(hint)
            for loop, hint in zip(every, chain("ijklmn", (f"i{n}" for n in count(6))), strict=False)
        }
        self.loop_of: dict[Index | None, Loop] = {
            index: loop for loop in every for index in loop.indices
        }
        if len(self.loop_of) < sum(len(loop.indices) for loop in every):
            raise InternalError("an index of a planned kernel is in two loops")
        self.extents: dict[Loop, Expression] = {
            loop: Literal(loop.size) for loop in every if loop.is_fixed
        }
        self.agreements: dict[Statement, None] = {}
        self.terms: dict[Variable, Term] = {}
        self._parameters: dict[Hashable, Variable] = {}
        #: The expression for each element that is in memory, or is a reduction's scalar.
        self.reads: dict[Element, Any] = {}
        self.rows: dict[Hashable, Variable] = {}

    def parameter(self, term: Term, view: Hashable = None) -> Variable:
        if (term, view) not in self._parameters:
            hints = "xyzuvw" if term.ndim else "abcdef"
            variable = self.names.variable(
                hints[
                    sum(bool(x.ndim) == bool(term.ndim) for x in self.terms.values()) % len(hints)
                ]
            )
            self._parameters[term, view], self.terms[variable] = variable, term
        return self._parameters[term, view]

    def access(self, tensor: Variable, loops: list[Any]) -> Access:
        for axis, loop in enumerate(loops):
            if (
                loop
                and (extent := self.extents.setdefault(loop, size := Size(tensor, axis))) != size
            ):
                self.agreements[Agree(extent, size)] = None
        return Access(tensor, tuple(self.variables[loop] if loop else ZERO for loop in loops))

    def rulers(self) -> dict[Variable, np.ndarray]:
        found = {}
        for loop, index in self.variables.items():
            if loop not in self.extents:
                ruler = self.names.variable(f"along_{index}")
                found[ruler], self.extents[loop] = np.broadcast_to(False, loop.size), Size(ruler, 0)
        return found

    def nest(self, nest: Nest, target: Access | None = None) -> Body:
        """A nest that updates `target`, or else scalars of its own."""
        before: list[Statement] = []
        for element in nest.sums if target is None else ():
            self.reads[element] = total = self.names.variable(
                element[0].detail.op.name.replace("add", "total")
            )
            before.append(assign(total, identity(element[0])))
        loops = self.loops[nest]
        blocks: list[list[Statement]] = [[] for _ in range(len(loops) + 1)]
        for inner in nest.inner:
            blocks[self.depth(inner)] += self.nest(inner)
        body = _Body(self, nest, before)
        updates = [
            Update(target or self.reads[x], x[0].detail.op, body.value(*operand))
            for x, operand in nest.sums.items()
        ]
        if target is not None and not updates:
            updates = [assign(target, body.value(*self.stage.value))]
        inside: Body = (*blocks.pop(), *body.statements, *updates)
        for loop in reversed(loops):
            inside = (
                *blocks.pop(),
                nodes.Loop(self.variables[loop], Range(ZERO, self.extents[loop]), inside),
            )
        return (*before, *inside)

    def depth(self, nest: Nest) -> int:
        """How many of its parent's loops are around a nest."""
        assert nest.parent is not None
        return sum(loop.indices[0] in nest.outer for loop in self.loops[nest.parent])

    def row(self, element: Element, loops: list[Loop], outer: frozenset[Index]) -> Hashable:
        """What identifies an element's values along the one loop given, from nest to nest."""
        term, indices = element
        if (
            len(loops) != 1
            or loops[0].size > MAX_KEPT_ROW
            or not set(loops[0].indices) <= set(indices)
        ):
            return None
        return (
            term,
            outer,
            tuple(loops[0].indices.index(x) if x in loops[0].indices else x for x in indices),
        )


class _Body:
    """The innermost statements of a nest."""

    def __init__(self, writer: Writer, nest: Nest, before: list[Statement]) -> None:
        self.writer, self.nest, self.before = writer, nest, before
        self.statements: list[Statement] = []
        self.values: dict[Element, Expression] = {}
        computed = [
            x for x in nest.elements if x not in writer.reads and isinstance(x[0], POINTWISE)
        ]
        self.uses = Counter(
            [*nest.sums.values(), *(operand for x in computed for operand in along(*x))]
        )
        self.spells_out = writer.spells_out or bool(writer.stage.sides and nest.sums)

    def value(self, term: Term, indices: Indices) -> Expression:
        element, writer = (term, indices), self.writer
        if element in writer.reads:
            return writer.reads[element]
        if element not in self.values:
            is_row = isinstance(term, Map) and is_costly(term.detail) and not self.spells_out
            value = (is_row and self.kept_row(element)) or self.computed(term, indices)
            if (
                isinstance(value, Call | Cast)
                and not self.spells_out
                and (is_row or self.uses[element] > 1)
            ):
                name = writer.names.variable("t")
                self.statements.append(assign(name, value))
                value = name
                if is_row:
                    self.keep_row(element, name)
            self.values[element] = value
        return self.values[element]

    def computed(self, term: Term, indices: Indices) -> Expression:
        assert not isinstance(term, Reduce)
        if isinstance(term, Constant):
            return term.detail
        if isinstance(term, Count):
            loop = self.writer.loop_of.get(indices[0])
            return Cast(self.writer.variables[loop] if loop else ZERO, term.type)
        operands = tuple(self.value(*operand) for operand in along(term, indices))
        if isinstance(term, Convert):
            return Cast(operands[0], term.type)
        return operands[0] if isinstance(term, Align) else Call(term.detail, operands)

    def kept_row(self, element: Element) -> Expression | None:
        writer, loops = self.writer, self.writer.loops[self.nest]
        scopes = [
            (loops, self.nest.outer),
            *((loops[writer.depth(x) :], x.outer) for x in self.nest.inner),
        ]
        for own, outer in scopes:
            if row := writer.rows.get(
                (self.nest.parent if own is loops else self.nest, writer.row(element, own, outer))
            ):
                return Access(row, (writer.variables[own[0]],))
        return None

    def keep_row(self, element: Element, value: Variable) -> None:
        writer, nest = self.writer, self.nest
        if nest.parent and (key := writer.row(element, loops := writer.loops[nest], nest.outer)):
            others = [x for x in (nest.parent, *nest.parent.inner) if x is not nest]
            if any(term is element[0] for other in others for term, _ in other.elements):
                writer.rows[nest.parent, key] = row = writer.names.variable(f"{value.name}_row")
                self.before.append(
                    Declare(row, None, (writer.extents[loops[0]],), element[0].type.strong)
                )
                self.statements.append(assign(Access(row, (writer.variables[loops[0]],)), value))
