"""Write the stages of a product that is computed by blocks of rows, in loops over the blocks.

for b in range(batch):
    for first in range(0, rows, 96):
        start, stop = the columns that the mask shows to these rows, and one that it hides
        for attempt in range(2):
            scores = ...; maxima = ...; totals = ...
            if the hidden column adds nothing:
                out[b, first:][:96] = ...; break
            start, stop = 0, columns
"""

from collections.abc import Callable, Sequence
from typing import Any

from finchlite.algebra import ops
from finchlite.algebra.formats import Format
from finchlite.algebra.ftypes import WEAK_INT
from finchlite.logic.terms import Count, Term
from finchlite.notation.nests import loops_over, nested
from finchlite.notation.nodes import ZERO, Access, Conditional, Declare, Loop, Range, Update, assign
from finchlite.planning.fusion import Index, Stage
from finchlite.planning.rounding import stored_type
from finchlite.planning.row_blocks import RowBlocks
from finchlite.planning.writer import Writer, identity, loops_of
from finchlite.symbolic.expressions import (
    FALSE,
    TRUE,
    Body,
    Cast,
    Expression,
    If,
    Literal,
    Variable,
    call,
    chain,
)
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import splice

#: Whole register tiles, and enough of them to pay for packing the other operand again.
BLOCK_ROWS = 96

Subscripts = tuple[Expression, ...]
#: The first index that a loop visits, and how many.
Span = tuple[Expression, Expression]


class BlockWriter:
    """`size` spells a size, and `element` reads a term from memory. That includes the result."""

    def __init__(
        self,
        blocks: RowBlocks,
        names: Namespace,
        size: Callable[[Any], Expression],
        element: Callable[[Term, Subscripts], Any],
    ) -> None:
        self.blocks, self.names, self.size, self.outside = blocks, names, size, element
        self.batch = {x: names.variable("b") for x in blocks.batch}
        self.first, self.rows = names.variable("first"), names.variable("rows")
        self.all_columns: Span = ZERO, size(blocks.product.shape[blocks.column])
        self.temporaries: dict[Term, Variable] = {}

    def body(self) -> Body:
        blocks, shape = self.blocks, self.blocks.product.shape
        rows = self.size(shape[blocks.row])
        inside = self.skipping() if blocks.ends else self.stages(blocks.stages, self.all_columns)
        count = assign(self.rows, call(ops.minimum, rows - self.first, BLOCK_ROWS))
        loops = [
            (shape[x] * BLOCK_ROWS, Loop(index, Range(ZERO, self.size(shape[x])), ()))
            for x, index in self.batch.items()
        ]
        each_block = Loop(self.first, Range(ZERO, rows, BLOCK_ROWS), ())
        if blocks.sums_rows:
            indices = [self.names.variable("i") for _ in blocks.term.shape]
            clear = assign(self.outside(blocks.term, tuple(indices)), identity(blocks.term))
            start = loops_over(zip(indices, map(self.size, blocks.term.shape), strict=True), clear)
            outer = [
                loop.replace(grain=None if n else Literal(1)) for n, (_, loop) in enumerate(loops)
            ]
            return *start, *nested([*outer, each_block], (count, *inside))
        loops.append((shape[blocks.row], each_block))
        # Threads share the outermost loop, so that is the longest.
        loops.insert(0, loops.pop(max(range(len(loops)), key=lambda n: loops[n][0])))
        first, *others = (loop for _, loop in loops)
        return nested([first.replace(grain=Literal(1)), *others], (count, *inside))

    def skipping(self) -> Body:
        blocks, columns = self.blocks, self.all_columns[1]
        assert blocks.ends is not None
        hints = "low", "high", "start", "width", "attempt", "is_done", "i"
        low, high, start, width, attempt, is_done, i = map(self.names.variable, hints)
        at: dict[Any, Expression] = {**self.batch, blocks.row: self.first + i, None: ZERO}
        lowest, highest = (
            Cast(self.outside(x, tuple(map(at.__getitem__, blocks.ends[2]))), WEAK_INT)
            for x in blocks.ends[:2]
        )
        search = Update(low, ops.minimum, lowest), Update(high, ops.maximum, highest)

        # The last column of the range is hidden, or else the first, or else it has them all.
        has_last, hidden = call(ops.less, high + 1, columns), self.names.variable("hidden")
        choosing = (
            assign(start, _clipped(Conditional(has_last, low, low - 1), 0, columns - 1)),
            assign(width, _clipped(high + 2 - start, 1, columns - start)),
            assign(hidden, Conditional(has_last, width - 1, ZERO)),
        )
        tests, span = [x for x in blocks.stages if x.term in blocks.tests], (start, width)
        cut = blocks.stages.index(tests[-1]) if tests else 0
        before, after = (
            [x for x in part if x not in tests]
            for part in (blocks.stages[:cut], blocks.stages[cut:])
        )
        testing = *self.stages(before, span), *self.stages(tests, span, hidden)
        passed = chain(ops.bitwise_and, [self.temporaries[x] for x in blocks.tests] or [TRUE])
        trial = (
            *choosing,
            *testing,
            assign(is_done, call(ops.bitwise_or, passed, call(ops.equal, width, columns))),
            If(is_done, self.stages(after, span), (assign(low, ZERO), assign(high, columns))),
        )
        return (
            *(assign(low, columns), assign(high, Literal(-1)), assign(is_done, FALSE)),
            Loop(i, Range(ZERO, self.rows), search),
            Loop(attempt, Range(ZERO, Literal(2)), (If(call(ops.logical_not, is_done), trial),)),
        )

    def stages(self, stages: Sequence[Stage], columns: Span, only: Variable | None = None) -> Body:
        return splice(self.stage(x, columns, only) for x in stages)

    def stage(self, stage: Stage, columns: Span, only: Variable | None) -> Body:
        """With `only`, it takes that one of the columns."""
        blocks, term, nests = self.blocks, stage.term, list(stage.nest.everywhere())
        elements = [x for nest in nests for x in (*nest.elements, *nest.sums)]
        roles = {
            index: label
            for x, at in [(term, stage.indices), *elements]
            for index, label in zip(at, blocks.labels.get(x, ()), strict=False)
            if label is not None
        }
        spans = {blocks.row: (self.first, self.rows), blocks.column: columns}
        fixed = {**self.batch, **({blocks.column: only} if only else {})}
        loops = {
            nest: [x for x in own if roles.get(x) not in fixed]
            for nest, own in loops_of(stage, None).items()
        }
        writer = Writer(stage, loops, names=self.names)
        for index in writer.variables:
            span = spans.get(roles.get(index, -1))
            writer.extents[index] = span[1] if span else self.size(index.size)

        def subscript(index: Index | None, is_in_block: bool = False) -> Expression:
            if index is None:
                return ZERO
            own = fixed.get(role := roles.get(index, -1)) or writer.variables[index]
            return own if is_in_block or role not in spans else spans[role][0] + own

        def element(x: Term, at: Sequence[Index | None]) -> Any:
            if x not in self.temporaries:
                return self.outside(x, tuple(map(subscript, at)))
            own = (subscript(at[a], blocks.labels[x][a] is not None) for a in self.axes(x))
            indices = tuple(own)
            return (
                Access(self.temporaries[x], indices, is_in_range=True)
                if indices
                else self.temporaries[x]
            )

        for x, at in stage.reads:
            writer.read((x, at), element(x, at))
        for x, at in elements:
            if isinstance(x, Count):
                writer.read((x, at), Cast(subscript(at[0]), x.type))
        first = next((identity(x) for x, _ in stage.nest.sums), None)
        self.temporaries[term] = name = self.names.variable("block")
        target, own = element(term, stage.indices), [stage.indices[a] for a in self.axes(term)]
        if not own:
            return *([assign(name, first)] if first else []), *writer.nest(stage.nest, name)
        extents = {writer.variables[x]: writer.extents[x] for x in own if x}
        format = Format(*["dense"] * len(own))
        declare = Declare(name, first, tuple(extents.values()), stored_type(term), format)
        body = declare, *writer.nest(stage.nest, target)
        if term is not blocks.term:
            return body
        result = self.outside(term, tuple(map(subscript, stage.indices)))
        op = term.detail.op if blocks.sums_rows else ops.overwrite
        return *body, *loops_over(extents.items(), Update(result, op, target))

    def axes(self, term: Term) -> list[int]:
        """Those that its temporary has: the rows first, and the columns last."""
        labels, blocks = self.blocks.labels[term], self.blocks
        own = [a for a, size in enumerate(term.shape) if size != 1 and labels[a] not in self.batch]
        return sorted(own, key=lambda a: (labels[a] == blocks.column) - (labels[a] == blocks.row))


def _clipped(x: Expression, least: int, most: Expression) -> Expression:
    return call(ops.maximum, call(ops.minimum, x, most), least)
