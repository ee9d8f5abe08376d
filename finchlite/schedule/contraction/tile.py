"""Sum one tile of a contraction in vector registers, and merge it into the result."""

from collections.abc import Callable
from dataclasses import dataclass

from finchlite.algebra import ops
from finchlite.algebra.ftypes import NumberFType
from finchlite.notation.dtypes import Typing
from finchlite.notation.nodes import ZERO, Access, Declare, Loop, Range, Update, assign
from finchlite.schedule.contraction.axes import Axis, counting, in_lanes
from finchlite.schedule.contraction.blocking import Blocking
from finchlite.schedule.dense.reductions import identity
from finchlite.symbolic.expressions import (
    Body,
    Call,
    Expression,
    If,
    Literal,
    Statement,
    Variable,
    call,
    cast,
    substitute,
)
from finchlite.symbolic.names import Namespace


@dataclass(frozen=True)
class Tile:
    #: The contraction's update, rewritten to read the panels.
    update: Update
    #: The result's first value, if the first block of the depth is to set it.
    init: Expression | None
    m: Axis
    n: Axis
    k: Axis
    sizes: Blocking
    names: Namespace
    typing: Typing

    def into_sums(self, sums: Variable) -> Body:
        """Sum a tile, and merge it into a workspace that is padded to whole tiles."""
        target = Access(sums, tuple(x.panel * x.width + x.lane for x in (self.m, self.n)))
        declare, tile = self.workspace()
        return declare, *self.summing(tile), self.merging(target, tile, self.in_registers)

    def into_result(self) -> Body:
        m, n = self.m, self.n
        target = substitute(self.update.target, {m.index.name: m.at, n.index.name: n.at})
        declare, tile = self.workspace()
        sums, ragged = self.summing(tile), self.merging(target, tile, self.ragged)
        if not self.ragged_row(assign(target, tile)).vectorized:
            return declare, *sums, ragged
        if n.width >= 4 * self.sizes.lanes:
            sums = (If(call(ops.less_equal, n.filled, n.width // 2), (self.half(tile),), sums),)
        fits = call(ops.lazy_and, m.holds(m.width), n.holds(n.width))
        return declare, *sums, If(fits, (self.merging(target, tile, self.in_registers),), (ragged,))

    def half(self, cell: Access) -> Loop:
        """Where half of a wide tile lies past the edge, its vectors are summed one at a time."""
        part = self.names.variable(f"{self.n.index.name}_part")
        self.typing.add_indices(part)
        sums = self.summing(cell, Range(part, part + self.sizes.lanes))
        parts = Range(ZERO, Literal(self.n.width // 2), self.sizes.lanes)
        return Loop(part, parts, (If(call(ops.less, part, self.n.filled), sums),))

    @property
    def type(self) -> NumberFType:
        return self.typing.type_of(self.update.target)

    def workspace(self) -> tuple[Declare, Access]:
        """A tensor of the tile's shape, and its current element."""
        name = self.names.variable(f"{self.update.variable.name}_tile")
        self.typing.add_tensor(name, self.type, 2)
        shape = Literal(self.m.width), Literal(self.n.width)
        return Declare(name, None, shape, self.type), Access(name, (self.m.lane, self.n.lane))

    def in_registers(self, statement: Statement, columns: Range | None = None) -> Loop:
        row = counting(self.n.lane, self.n.width, statement, vectorized=True)
        row = row.replace(extent=columns or row.extent)
        return counting(
            self.m.lane, self.m.width, row, unroll=1 if self.sizes.is_block else self.m.width
        )

    def ragged_row(self, statement: Statement) -> Loop:
        return in_lanes(counting(self.n.lane, self.n.filled, statement), self.typing)

    def ragged(self, statement: Statement) -> Loop:
        return counting(self.m.lane, self.m.filled, self.ragged_row(statement))

    def summing(self, cell: Access, columns: Range | None = None) -> Body:
        op, term = self.update.op, self.update.value
        return (
            self.in_registers(assign(cell, identity(op, self.type)), columns),
            counting(self.k.lane, self.k.count, self.in_registers(Update(cell, op, term), columns)),
        )

    def merging(
        self, target: Access | Variable, cell: Access, loops: Callable[[Statement], Loop]
    ) -> Statement:
        op = self.update.op
        merge = loops(Update(target, op.merge, cell))
        if self.init is None:
            return merge
        init = cast(self.init, self.type)
        first = cell if init == identity(op, self.type) else Call(op.merge, (init, cell))
        is_first = call(ops.equal, self.k.block, self.k.start)
        return If(is_first, (loops(assign(target, first)),), (merge,))
