"""Arrange the loops of a dense stage by the strides of its operands, and lay out its result.

Indices that every operand steps through evenly become one loop, so a kernel seldom depends on a
rank. A contraction gets one loop each for its batch, rows, columns and depth.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

from finchlite.logic.terms import Count
from finchlite.planning.estimates import memory_order
from finchlite.planning.fusion import Index, Nest, Stage
from finchlite.schedule.contraction.blocking import SizeClass
from finchlite.tensors.mapped import Axis

#: The strides of an operand, in elements, along the indices that move through it.
Strides = dict[Index, int]
#: In a stage of many steps, an inner loop this short is compiled for its length, and unrolled.
SHORT, MANY_STEPS = 8, 2**16
#: Rows or columns that run evenly for this long are packed as they lie, with loops around them,
#: unless each element is used so often that packing it through a table is next to free.
LONG_RUN, MANY_USES = 96, 1024
#: Parting an operand's neighbouring elements costs so many times more than parting its rows.
SCATTERED = 16
#: In a deeper nest, as in the transpose of a tensor of high rank, loops are joined by tables.
MAX_LOOPS = 6


@dataclass(eq=False)
class Loop:
    """Some indices, outermost first, that one loop runs through."""

    indices: list[Index]
    is_fixed: bool = False

    @property
    def size(self) -> int:
        return math.prod(index.size for index in self.indices)

    def axis(self, strides: Strides) -> Axis:
        return Axis(
            tuple((index.size, strides.get(index, 0)) for index in self.indices), self.is_fixed
        )


class Geometry:
    """`result` is None unless the result's strides are given. `tables` allows uneven loops."""

    def __init__(
        self, stage: Stage, operands: Sequence[Strides], result: Strides | None, tables: bool
    ) -> None:
        self.stage, self.tables, top = stage, tables, stage.nest
        self.operands = [*operands, result] if result else list(operands)
        self.counted = {
            indices[0]
            for nest in top.everywhere()
            for term, indices in nest.elements
            if isinstance(term, Count)
        }
        self.size_class = SizeClass(is_plain=True)
        self.loops: dict[Nest, list[Loop]] = {}
        groups = self.contraction_groups() if stage.sides and not self.counted else None
        order = [index for group in groups for index in group] if groups else self.order(top)
        #: The result's indices, from the outermost in memory.
        self.result_order = [index for index in order if index in stage.indices]
        if result is None:
            result = {
                index: math.prod(x.size for x in self.result_order[place + 1 :])
                for place, index in enumerate(self.result_order)
            }
        self.result = result
        self.operands = [*operands, self.result]
        if groups:
            self.arrange_contraction(groups)
        else:
            self.arrange(top, order, 1)
            if top.sums and self.result_order and order[0] not in self.result:
                columns = math.prod(index.size for index in self.result_order)
                self.size_class = SizeClass.of_sums(self.loops[top][0].size, columns)

    def order(self, nest: Nest) -> list[Index]:
        """In memory order, but for the indices that inner nests must have outside them."""
        order = memory_order(nest.own, self.operands)
        return sorted(order, key=lambda index: -sum(index in inner.outer for inner in nest.inner))

    def can_join(self, a: Index, b: Index, scopes: Collection[frozenset[Index]]) -> bool:
        return self.counted.isdisjoint((a, b)) and all((a in x) == (b in x) for x in scopes)

    def merged(
        self, order: Sequence[Index], scopes: Collection[frozenset[Index]] = ()
    ) -> list[Loop]:
        loops: list[Loop] = []
        for index in order:
            last = loops[-1].indices[-1] if loops else None
            if (
                last
                and self.can_join(last, index, scopes)
                and all(
                    x.get(last, 0) == x.get(index, 0) * index.size and (last in x) == (index in x)
                    for x in self.operands
                )
            ):
                loops[-1].indices.append(index)
            else:
                loops.append(Loop([index]))
        return loops

    def arrange(self, nest: Nest, order: Sequence[Index], runs: int) -> None:
        scopes = [inner.outer for inner in nest.inner]
        self.loops[nest] = loops = self.merged(order, scopes)
        while self.tables and len(loops) > MAX_LOOPS:
            pairs = [
                (a, b)
                for a, b in pairwise(loops)
                if self.can_join(a.indices[-1], b.indices[0], scopes)
            ]
            if not pairs:
                break
            first, second = min(pairs, key=lambda pair: pair[0].size * pair[1].size)
            first.indices += second.indices
            loops.remove(second)
        for loop in self.loops[nest]:
            loop.is_fixed = 1 < loop.size <= SHORT and runs * SHORT >= MANY_STEPS
            runs *= loop.size
        for inner in nest.inner:
            self.arrange(inner, self.order(inner), math.prod(index.size for index in inner.outer))

    def contraction_groups(self) -> list[list[Index]]:
        """The batch, the rows, the depth and the columns. The result's last axis is a column."""
        assert self.stage.sides is not None
        rows, columns = self.stage.sides
        kept = list(filter(None, self.stage.indices))
        last = next(
            x
            for x in reversed(
                memory_order(kept, [x for x in self.operands if x.keys() >= set(kept)])
            )
            if x in rows + columns
        )
        rows, columns = (columns, rows) if last in rows else (rows, columns)
        batch = [x for x in kept if x not in rows + columns]
        depth = [x for nest in self.stage.nest.everywhere() for x in nest.own if x not in kept]

        def ordered(group: list[Index]) -> list[Index]:
            """As the operand has it that another order would cost most."""

            def loss(strides: Strides) -> int:
                has_neighbours = min(strides, key=lambda index: abs(strides[index])) in group
                return math.prod(index.size for index in strides) * SCATTERED**has_neighbours

            spanning = [x for x in self.operands if x and x.keys() >= set(group)]
            return memory_order(group, sorted(spanning, key=loss)[-1:])

        return list(map(ordered, (batch, rows, depth, columns)))

    def arrange_contraction(self, groups: list[list[Index]]) -> None:
        batch, rows, depth, columns = (self.merged(group) for group in groups)
        if self.tables:
            sides = [Loop([index for loop in x for index in loop.indices]) for x in (rows, columns)]
            for side, whole, other in zip((rows, columns), sides, sides[::-1], strict=True):
                is_repaid = other.size >= MANY_USES and whole.axis(self.result).stride is not None
                if side[-1].size >= LONG_RUN and not is_repaid:
                    batch, side[:] = batch + side[:-1], side[-1:]
            batch, rows, depth, columns = (
                [Loop([index for loop in loops for index in loop.indices])] if loops else []
                for loops in (batch, rows, depth, columns)
            )
        top = self.stage.nest
        self.loops = (
            {top: batch + rows + columns, top.inner[0]: depth}
            if top.inner
            else {top: batch + rows + depth + columns}
        )
        right = max(
            (x for x in self.operands[:-1] if columns[-1].indices[-1] in x), key=len, default={}
        )
        runs_deep = bool(right) and min(right, key=lambda index: abs(right[index])) in groups[2]
        count, height, length, width = (
            math.prod(loop.size for loop in loops) for loops in (batch, rows, depth, columns)
        )
        dtypes = (term.type.dtype for term, _ in self.stage.reads)
        self.size_class = SizeClass.of(count, height, length, width, runs_deep, dtypes)
