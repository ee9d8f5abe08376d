"""The parameters, loops and statements of a stage's function."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from finchlite.algebra.ftypes import is_narrow_float
from finchlite.logic.elementwise import is_count
from finchlite.logic.graph import along
from finchlite.logic.terms import POINTWISE, Align, Constant, Convert, Count, Map, Reduce, Term
from finchlite.notation.nodes import (
    ZERO,
    Access,
    Agree,
    Declare,
    Function,
    Loop,
    Range,
    Size,
    Unrounded,
    Update,
    assign,
)
from finchlite.planning.estimates import Estimates
from finchlite.planning.fusion import Element, Index, Indices, Nest, Stage
from finchlite.planning.rounding import stored_type
from finchlite.schedule.analysis.cost import is_costly
from finchlite.schedule.analysis.strides import memory_order
from finchlite.schedule.regroup.rewrite import index_names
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
    return Literal(total.detail.op.identity(total.type.widened.dtype))


def _typed_as(term: Term, stored: Expression) -> Expression:
    """A term's value, from where it is held in a wider type."""
    return stored if stored_type(term) == term.type.strong else Unrounded(stored, term.type)


class Writer:
    """With `spells_out`, no value is given a name, so that each statement is one expression."""

    def __init__(
        self,
        stage: Stage,
        loops: dict[Nest, list[Index]],
        *,
        spells_out: bool = False,
        names: Namespace | None = None,
    ) -> None:
        self.stage, self.loops, self.spells_out = stage, loops, spells_out
        self.names = names or Namespace([RESULT.name])
        every = [index for own in loops.values() for index in own]
        self.variables = {x: self.names.variable(letter) for x, letter in stage.letters.items()}
        rest = [x for x in every if x not in self.variables]
        self.variables |= zip(rest, index_names(self.names), strict=False)
        self.parameters: list[Variable] = []
        self._counts: Counter[bool] = Counter()
        self.extents: dict[Index, Expression] = {}
        #: The extents that no tensor gives, which the function takes as scalars.
        self._scalars: dict[Variable, int] = {}
        self._agreements: dict[Statement, None] = {}
        #: The expression for each element that is in memory, or is a reduction's scalar.
        self.reads: dict[Element, Any] = {}
        self.rows: dict[Hashable, Variable] = {}

    def parameter(self, term: Term) -> Variable:
        hints, count = "xyzuvw" if term.ndim else "abcdef", self._counts[bool(term.ndim)]
        self._counts[bool(term.ndim)] += 1
        self.parameters.append(self.names.variable(hints[count % len(hints)]))
        return self.parameters[-1]

    def read(self, element: Element, value: Expression) -> None:
        self.reads[element] = _typed_as(element[0], value)

    def access(self, tensor: Variable, indices: Indices) -> Access:
        for axis, index in enumerate(indices):
            if (
                index
                and (known := self.extents.setdefault(index, size := Size(tensor, axis))) != size
            ):
                self._agreements[Agree(known, size)] = None
        return self.element(tensor, indices)

    def element(self, tensor: Variable, indices: Indices | None = None) -> Access:
        own = self.stage.indices if indices is None else indices
        return Access(tensor, tuple(self.variables[x] if x else ZERO for x in own))

    def extent(self, index: Index) -> Expression:
        if index not in self.extents:
            self.extents[index] = scalar = self.names.variable(f"{self.variables[index]}_extent")
            self._scalars[scalar] = index.size
        return self.extents[index]

    def shape(self) -> tuple[Expression, ...]:
        return tuple(self.extent(x) if x else Literal(1) for x in self.stage.indices)

    def function(
        self, start: Sequence[Statement], target: Access, *end: Statement
    ) -> tuple[Function, tuple[int, ...]]:
        """The function, and the extents that it takes."""
        body = (*self._agreements, *start, *self.nest(self.stage.nest, target), *end)
        term = self.stage.term
        is_partial_product = isinstance(term, Reduce) and not term.detail.search
        name = "contraction" if self.stage.is_contraction or is_partial_product else "fused"
        parameters = (*self.parameters, *self._scalars)
        function = Function(name, parameters, body, extent_count=len(self._scalars))
        return function, tuple(self._scalars.values())

    def nest(self, nest: Nest, target: Access | Variable | None = None) -> Body:
        """A nest that updates `target`, or else scalars of its own."""
        before: list[Statement] = []
        totals: dict[Element, Access | Variable] = {}
        for element in nest.sums:
            name = element[0].detail.op.name.replace("add", "total")
            totals[element] = total = target or self.names.variable(name)
            if target is None:
                self.read(element, total)
                before.append(assign(total, identity(element[0])))
        loops = self.loops[nest]
        blocks: list[list[Statement]] = [[] for _ in range(len(loops) + 1)]
        for inner in nest.inner:
            blocks[self.depth(inner)] += self.nest(inner)
        body = _Body(self, nest, before)
        updates = [Update(totals[x], x[0].detail.op, body.value(*y)) for x, y in nest.sums.items()]
        if target is not None and not updates:
            updates = [assign(target, body.value(*self.stage.value))]
        inside: Body = (*blocks.pop(), *body.statements, *updates)
        for index in reversed(loops):
            loop = Loop(self.variables[index], Range(ZERO, self.extent(index)), inside)
            inside = (*blocks.pop(), loop)
        return (*before, *inside)

    def depth(self, nest: Nest) -> int:
        """How many of its parent's loops are around a nest."""
        assert nest.parent is not None
        return sum(index in nest.outer for index in self.loops[nest.parent])

    def row(self, element: Element, loops: list[Index], outer: frozenset[Index]) -> Hashable:
        """What identifies an element's values along the one loop given, from nest to nest."""
        term, indices = element
        if len(loops) != 1 or loops[0] not in indices or loops[0].size > MAX_KEPT_ROW:
            return None
        return term, outer, tuple(... if x is loops[0] else x for x in indices)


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
        self.spells_out = writer.spells_out or bool(writer.stage.is_contraction and nest.sums)

    def value(self, term: Term, indices: Indices) -> Expression:
        element, writer = (term, indices), self.writer
        if element in writer.reads:
            return writer.reads[element]
        if element not in self.values:
            is_row = isinstance(term, Map) and is_costly(term.detail) and not self.spells_out
            value = (is_row and self.kept_row(element)) or self.computed(term, indices)
            is_new = isinstance(value, Call | Cast) and not isinstance(value, Unrounded)
            row = is_row and is_new and self.row_to_keep(element)
            if row or (is_new and not self.spells_out and self.uses[element] > 1):
                self.statements.append(assign(name := writer.names.variable("t"), value))
                value = name
                if row:
                    self.keep_row(row, term, name)
            self.values[element] = value
        return self.values[element]

    def computed(self, term: Term, indices: Indices) -> Expression:
        assert not isinstance(term, Reduce)
        if isinstance(term, Constant):
            return term.detail
        if isinstance(term, Count):
            return Cast(self.writer.variables[indices[0]] if indices[0] else ZERO, term.type)
        operands = tuple(
            Unrounded(self.value(x, at), term.type)
            if is_count(x) and is_narrow_float(term.type)
            else self.value(x, at)
            for x, at in along(term, indices)
        )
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
                return _typed_as(element[0], Access(row, (writer.variables[own[0]],)))
        return None

    def row_to_keep(self, element: Element) -> Hashable:
        """The key of its row, if another pass over that row needs the same values."""
        nest, parent = self.nest, self.nest.parent
        others = [x for x in (parent, *parent.inner) if x is not nest] if parent else []
        is_needed = any(term is element[0] for other in others for term, _ in other.elements)
        return is_needed and self.writer.row(element, self.writer.loops[nest], nest.outer)

    def keep_row(self, key: Hashable, term: Term, value: Variable) -> None:
        writer, (index,) = self.writer, self.writer.loops[self.nest]
        writer.rows[self.nest.parent, key] = row = writer.names.variable(f"{value.name}_row")
        self.before.append(Declare(row, None, (writer.extent(index),), stored_type(term)))
        self.statements.append(assign(Access(row, (writer.variables[index],)), value))


def loops_of(stage: Stage, estimates: Estimates | None) -> dict[Nest, list[Index]]:
    """Given estimates, the loops follow the first sparse operand."""
    if estimates is None:
        return {x: _outer_first(x, x.own) for x in stage.nest.everywhere()}
    strides = [
        {index: step for index, step in zip(at, estimates[x].strides, strict=True) if index}
        for x, at in stage.reads
        if estimates[x].is_sparse
    ]
    return {x: _outer_first(x, memory_order(x.own, strides[:1])) for x in stage.nest.everywhere()}


def _outer_first(nest: Nest, indices: list[Index]) -> list[Index]:
    """Those that inner nests must have around them come first."""
    return sorted(indices, key=lambda index: -sum(index in inner.outer for inner in nest.inner))
