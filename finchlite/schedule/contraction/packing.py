"""Copy the values of one part of a contraction into panels, reading in memory order.

Packing absorbs strides, transposes, conversions and any arithmetic on one side alone. A panel that
reaches past the edge repeats the last row or column, so no operator ever sees a made-up value.
"""

from typing import NamedTuple

from finchlite.notation.nests import perfect_nest
from finchlite.notation.nodes import ZERO, Access, Declare, Loop, Range, Update, assign
from finchlite.schedule.analysis.context import Context
from finchlite.schedule.analysis.cost import THREAD_WORK
from finchlite.schedule.analysis.strides import is_contiguous_in, stride_cost
from finchlite.schedule.contraction.axes import Axis, counting, in_lanes
from finchlite.schedule.dense.jam import jammed
from finchlite.symbolic.expressions import Body, Cast, Expression, If, Literal, substitute
from finchlite.symbolic.linear import tidy
from finchlite.symbolic.node import find

#: The most strided lanes that are copied at once. Each is a separate memory stream.
MAX_STREAMS = 8


class Packed(NamedTuple):
    #: The declaration of the panels, and the loop that fills them.
    code: Body
    #: How a tile reads the part, in its current panel, lane and depth.
    read: Expression


def left_panels(
    part: Expression, m: Axis, k: Axis, context: Context, is_thin: bool, by_rows: bool
) -> Packed:
    """Pack the left operand in its own layout, or in row-major order if `by_rows` is set."""
    packer = _Packer(part, m, k, context)
    if is_thin and not by_rows and is_contiguous_in(part, k.index, packer.typing):
        return Packed((), packer.value(m.clamped))  # too few tiles read it for a copy to pay
    if packer.runs_deep or by_rows:
        cell = packer.cell(m.lane, k.lane)
        return packer.packed((Literal(m.width), Literal(k.span)), packer.along(cell), cell)
    cell, padded = packer.cell(k.lane, m.lane), 1 << (m.width - 1).bit_length()
    return packer.packed((k.count, Literal(padded)), packer.across(cell, padded), cell)


def right_panels(
    part: Expression, n: Axis, k: Axis, tile_k: Axis, context: Context, is_shared: bool
) -> Packed:
    """Pack the right operand for vector loads. Under an epilogue, panels hold the whole depth."""
    packer = _Packer(part, n, k, context)
    depth: Expression
    if k is tile_k:
        depth, cell = k.count, packer.cell(k.lane, n.lane)
        read = cell
    else:
        depth = tidy(k.stop - k.start)
        cell, read = (packer.cell(tidy(x.block - x.start + x.lane), n.lane) for x in (k, tile_k))
    loop = packer.along(cell) if packer.runs_deep else packer.across(cell, n.width)
    each = k.count * n.width if loop.index == n.panel else n.count
    loop = loop.replace(grain=Literal(THREAD_WORK // 4) // each if is_shared else None)
    return packer.packed((depth, Literal(n.width)), loop, read)


class _Packer:
    def __init__(self, part: Expression, axis: Axis, k: Axis, context: Context) -> None:
        assert context.typing is not None
        self.part, self.axis, self.k = part, axis, k
        self.names, self.typing = context.names, context.typing
        self.type = self.typing.type_of(part)
        source = next((x.base.name for x in find(part, Access)), "term")
        self.panels = self.names.variable(f"{source}_panels")
        self.typing.add_tensor(self.panels, self.type, 3)
        across, along = (stride_cost(x.index, part, self.typing) for x in (axis, k))
        #: Whether the operand's innermost axis in memory is the depth.
        self.runs_deep = not across or 0 < along < across

    def cell(self, *indices: Expression) -> Access:
        return Access(self.panels, (self.axis.panel, *indices))

    def value(self, at: Expression) -> Expression:
        axis, k = self.axis, self.k
        return substitute(self.part, {axis.index.name: at, k.index.name: k.block + k.lane})

    def packed(self, shape: tuple[Expression, Expression], loop: Loop, read: Access) -> Packed:
        declare = Declare(self.panels, None, (self.axis.panels, *shape), self.type.strong)
        return Packed((declare, loop), Cast(read, self.type) if self.type.weak else read)

    def along(self, cell: Access) -> Loop:
        """Copy along the depth: a lane at a time, or a few at once if that transposes them."""
        axis, k, copy = self.axis, self.k, assign(cell, self.value(self.axis.clamped))
        if (row := in_lanes(counting(k.lane, k.count, copy), self.typing)).vectorized:
            return axis.each_panel(counting(axis.lane, axis.width, row))
        return self.by_lanes(copy)

    def by_lanes(self, copy: Update) -> Loop:
        """A few lanes at a time, through the whole depth. Their addresses stay in registers."""
        axis, k = self.axis, self.k
        step = next(n for n in range(MAX_STREAMS, 0, -1) if axis.width % n == 0)
        some = self.names.variable(f"{axis.lane.name}s")
        self.typing.add_indices(some)
        depth, lanes = counting(k.lane, k.count), Loop(axis.lane, Range(some, some + step), (copy,))
        blocks, rest = jammed(depth, lanes)
        body: Body = (depth.replace(body=(lanes.replace(unroll=step),)),)
        if (block := in_lanes(perfect_nest(blocks)[-1], self.typing)).vectorized:
            body = blocks.replace(body=(block,)), rest
        return axis.each_panel(Loop(some, Range(ZERO, Literal(axis.width), step), body))

    def across(self, cell: Access, room: int) -> Loop:
        """Copy across the lanes, at each depth. A panel is padded to `room` lanes."""
        axis = self.axis

        def copies(count: Expression | int, at: Expression) -> Loop:
            return in_lanes(counting(axis.lane, count, assign(cell, self.value(at))), self.typing)

        whole, ragged = copies(room, axis.at), [copies(axis.width, axis.clamped)]
        if not whole.vectorized:
            return self.by_lanes(assign(cell, self.value(axis.clamped)))
        if room > MAX_STREAMS:
            ragged = [copies(room, axis.stop - 1), copies(axis.filled, axis.at)]
        choice = If(axis.holds(room), (whole,), tuple(ragged))
        return counting(self.k.lane, self.k.count, axis.each_panel(choice))
