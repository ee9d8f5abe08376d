"""The packed, register-tiled schedule for a contraction, written in plain notation.

    for each block of columns, and each block of k:
        pack the right operands into panels of `columns` lanes       (threads share them; L3)
        for each block of rows, in parallel:
            pack the left operands into panels of `rows`             (L2)
            for each group of right panels (L2), each left panel (L1), each right panel:
                accumulate a tile of rows by columns in registers, and merge it into the result

Packing absorbs strides, transposes, conversions and any arithmetic on one side alone. A panel that
reaches past the edge repeats the last row or column, so no operator ever sees a made-up value.

With an epilogue, the right panels hold the whole depth. Each block of rows then finishes its sums
in a workspace, and the epilogue reads them there.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from finchlite.algebra import ops
from finchlite.autoschedule.blocking import DEPTH, DEPTH_CHUNK, TASK_ROWS, SizeClass, blocking
from finchlite.autoschedule.chunks import in_chunks
from finchlite.autoschedule.context import Context
from finchlite.autoschedule.contraction import Contraction
from finchlite.autoschedule.cost import THREAD_WORK, has_library_calls
from finchlite.autoschedule.initialization import Pending, covered_axis
from finchlite.autoschedule.jam import jammed
from finchlite.autoschedule.reductions import identity
from finchlite.autoschedule.strides import storage_of, stride_cost, why_not_consecutive
from finchlite.codegen.target import Target
from finchlite.notation.nodes import ZERO, Access, Declare, Loop, Range, Update, assign
from finchlite.notation.queries import assigned_scalars, length_of, nested
from finchlite.symbolic.expressions import (
    Body,
    Call,
    Cast,
    Expression,
    If,
    Literal,
    Statement,
    Variable,
    call,
    cast,
    chain,
    integer_value,
    substitute,
)
from finchlite.symbolic.linear import tidy
from finchlite.symbolic.node import Node, find, rewrite, splice

#: Up to this many terms, plain loops finish before the panels would be packed.
SMALL = 512
#: A term in the register tile costs about this fraction of an update in memory.
TILE_SPEEDUP = 8


def packed(
    contraction: Contraction,
    waiting: Sequence[Pending],
    context: Context,
    target: Target,
    size_class: SizeClass,
) -> tuple[Body, list[Pending]]:
    """The scheduled nest, and the tensor that it now initializes itself, if any."""
    result = contraction.results[0]
    if size_class.shared == "depth" and not (contraction.epilogue or contraction.outer):

        def task(update: Update, k: Loop, inside: Context) -> Body:
            assert inside.typing is not None
            first = identity(update.op, inside.typing.type_of(update.target))
            own = replace(contraction, update=update, k=k)
            return _Recipe(own, first, inside, target, size_class).blocked()

        kept = contraction.m, contraction.n
        return in_chunks(contraction.update, contraction.k, kept, DEPTH_CHUNK, context, task), []
    loops = (*contraction.outer, contraction.m, contraction.n)
    covers = len(loops) == len(result.indices) and all(
        covered_axis(loop, [result], context) is not None for loop in loops
    )
    first = [x for x in waiting if covers and x.tensor == result.base]
    init = contraction.init or (first[0].value if first else None)
    recipe = _Recipe(contraction, init, context, target, size_class)
    terms = chain(
        ops.multiply, [length_of(x) for x in (contraction.m, contraction.n, contraction.k)]
    )
    choice = If(call(ops.less_equal, terms, SMALL), recipe.plain(), recipe.blocked())
    outer = sorted(contraction.outer, key=lambda loop: loop.index.name not in result.names)
    if outer and outer[0].index.name in result.names:
        work = chain(ops.multiply, [terms, *map(length_of, outer[1:])])
        outer[0] = outer[0].replace(grain=Literal(THREAD_WORK) // work)

    def located(node: Node) -> Node | None:
        is_new = isinstance(node, Statement) and not node.position
        return node.replace(position=contraction.update.position) if is_new else None

    return rewrite(nested(outer, (choice,)), located), first


def _count(index: Variable, stop: Expression | int, *body: Statement, **tags: Any) -> Loop:
    return Loop(index, Range(ZERO, Literal(stop) if isinstance(stop, int) else stop), body, **tags)


class _Axis:
    """One of the three blocked loops: blocks of panels, of `width` lanes each."""

    def __init__(self, loop: Loop, panels: int, width: int, context: Context) -> None:
        assert loop.extent is not None and context.typing is not None
        self.index, self.start, self.stop = loop.index, loop.extent.start, loop.extent.stop
        self.width, self.span = width, panels * width
        hints = ("block", "count", "panels", "panel", "lane", "group")
        made = [context.names.variable(f"{loop.index.name}_{hint}") for hint in hints]
        self.block, self.count, self.panels, self.panel, self.lane, self.group = made
        self.names = context.names
        #: Where the present panel starts. `each_panel` gives it a real name.
        self.corner = Variable(f"{loop.index.name}_corner'")
        context.typing.add_indices(*made, self.corner)
        self.at = self.corner + self.lane
        self.filled = call(ops.minimum, self.stop - self.corner, width)

    def each_block(self, *body: Statement, grain: Expression | None = None) -> Loop:
        sizes = [assign(self.count, call(ops.minimum, self.stop - self.block, self.span))]
        if self.width > 1:
            sizes.append(assign(self.panels, (self.count + (self.width - 1)) // self.width))
        return Loop(self.block, Range(self.start, self.stop, self.span), (*sizes, *body), grain)

    def each_panel(self, *body: Statement, among: Range | None = None) -> Loop:
        # A scalar that is assigned in one place only is one that the prover can see through.
        corner = self.names.variable(self.corner.name.rstrip("'"))
        body = (
            assign(corner, self.block + self.panel * self.width),
            *substitute(body, {self.corner.name: corner}),
        )
        return Loop(self.panel, among or Range(ZERO, self.panels), body)


class _Recipe:
    def __init__(
        self,
        contraction: Contraction,
        init: Expression | None,
        context: Context,
        target: Target,
        size_class: SizeClass,
    ) -> None:
        assert context.typing is not None
        self.contraction, self.update, self.init = contraction, contraction.update, init
        self.names, self.typing = context.names, context.typing
        self.sizes = sizes = blocking(contraction, self.typing, target, size_class)
        self.size_class, self.type = size_class, self.typing.type_of(self.update.target)
        self.m = _Axis(contraction.m, -(-TASK_ROWS // sizes.rows), sizes.rows, context)
        self.n = _Axis(contraction.n, sizes.block, sizes.columns, context)
        self.k = _Axis(contraction.k, DEPTH, 1, context)
        #: The depth as the right panels are packed, and where sums wait for an epilogue.
        self.right_k, self.sums = self.k, None
        if contraction.epilogue:
            self.right_k = _Axis(contraction.k, DEPTH, 1, context)
            self.sums = self.names.variable(f"{self.update.variable.name}_block")
            self.typing.add_tensor(self.sums, self.type, 2)
        #: How the register tile reads each packed part.
        self.reads: dict[Node, Expression] = {}

    def plain(self) -> Body:
        start = () if self.init is None else (assign(self.update.target, self.init),)
        terms = self.contraction.k.replace(body=(self.update,))
        return nested(
            [self.contraction.m, self.contraction.n], (*start, terms, *self.contraction.epilogue)
        )

    def blocked(self) -> Body:
        m, n, k, size = self.m, self.n, self.k, self.sizes.group
        right = [self.pack(part, n) for part in self.contraction.right]
        left = splice(self.pack(part, m) for part in self.contraction.left)
        group = Range(n.group, call(ops.minimum, n.group + size, n.panels))
        tiles = m.each_panel(n.each_panel(*self.tile(), among=group))
        groups = Loop(n.group, Range(ZERO, n.panels, size), (tiles,))
        depth = k.count if self.sums is None else length_of(self.contraction.k)
        grain = (
            None
            if self.size_class.shared != "rows"
            else Literal(THREAD_WORK * TILE_SPEEDUP // m.span) // (n.count * depth)
        )
        if self.sums is None:
            body: Body = (k.each_block(*splice(right), m.each_block(*left, groups, grain=grain)),)
        else:
            declarations, packing = zip(*right, strict=True)
            sums = Declare(self.sums, None, (Literal(m.span), Literal(n.span)), self.type)
            rows = m.each_block(sums, k.each_block(*left, groups), self.epilogue(), grain=grain)
            body = (*declarations, self.right_k.each_block(*packing), rows)
        return (
            n.each_block(*body, grain=Literal(1) if self.size_class.shared == "columns" else None),
        )

    def epilogue(self) -> Loop:
        assert self.sums is not None
        m, n, total = self.m, self.n, self.update.variable
        values: dict[str, Expression] = {x.index.name: x.block + x.lane for x in (m, n)}
        for name in assigned_scalars(self.contraction.epilogue):
            values[name] = own = self.names.variable(name)
            self.typing.types[own.name] = self.typing.types[name]
        values[total.name] = Access(self.sums, (m.lane, n.lane))
        row = _count(n.lane, n.count, *substitute(self.contraction.epilogue, values))
        return _count(m.lane, m.count, self.in_lanes(row))

    def in_lanes(self, loop: Loop) -> Loop:
        return loop.replace(
            vectorized=not why_not_consecutive(loop, self.typing)
            and not has_library_calls(loop.body, self.typing)
        )

    def pack(self, part: Expression, axis: _Axis) -> Body:
        """Copy one part's values over the present block into panels, reading in memory order."""
        ftype, is_right = self.typing.type_of(part), axis is self.n
        k = self.right_k if is_right else self.k
        panels = self.names.variable(
            next((x.base.name for x in find(part, Access)), "term") + "_panels"
        )
        self.typing.add_tensor(panels, ftype, 3)
        clamped = call(ops.minimum, axis.at, axis.stop - 1)
        in_place = substitute(part, {axis.index.name: clamped, k.index.name: k.block + k.lane})
        if (
            self.size_class.columns
            and not is_right
            and isinstance(part, Access)
            and part.indices[-1] == k.index
            and storage_of(part, self.typing).unit_axis is not None
        ):
            self.reads[part] = in_place  # so few tiles read it that a copy would not pay
            return ()
        across = stride_cost(axis.index, part, self.typing)
        along_k = not across or 0 < stride_cost(k.index, part, self.typing) < across
        shape: tuple[Expression, Expression]
        # Right panels are read as vectors. Left ones can keep the operand's own layout.
        # Copied across, they are padded to whole vectors.
        width = 1 << (axis.width - 1).bit_length() if not is_right else axis.width
        shape = (k.count, Literal(width))
        cell = Access(panels, (axis.panel, k.lane, axis.lane))
        if along_k and not is_right:
            shape = (Literal(axis.width), Literal(DEPTH))
            cell = Access(panels, (axis.panel, axis.lane, k.lane))
        read = cell
        if k is not self.k:
            shape = length_of(self.contraction.k), Literal(axis.width)
            cell, read = (
                Access(panels, (axis.panel, tidy(x.block - x.start + x.lane), axis.lane))
                for x in (k, self.k)
            )
        self.reads[part] = Cast(read, ftype) if ftype.weak else read

        def copies(index: Variable, count: Expression | int, at: Expression, **tags: Any) -> Loop:
            value = substitute(part, {axis.index.name: at, k.index.name: k.block + k.lane})
            return self.in_lanes(_count(index, count, assign(cell, value), **tags))

        if along_k:
            rows = copies(k.lane, k.count, clamped)
            if rows.vectorized:
                loop = axis.each_panel(_count(axis.lane, axis.width, rows))
            else:
                loop = axis.each_panel(self.transposing(copies(axis.lane, axis.width, clamped), k))
            each = k.count * axis.width
        else:
            whole = copies(axis.lane, width, axis.at)
            if not whole.vectorized:
                whole, width = (
                    copies(axis.lane, axis.width, axis.at, unroll=min(axis.width, 8)),
                    axis.width,
                )
            ragged: Body = (copies(axis.lane, axis.width, clamped),)
            if whole.vectorized and is_right:
                last = copies(axis.lane, width, axis.stop - 1)
                ragged = last, copies(axis.lane, axis.filled, axis.at)
            choice = If(call(ops.less_equal, axis.corner + width, axis.stop), (whole,), ragged)
            loop, each = _count(k.lane, k.count, axis.each_panel(choice)), axis.count
        grain = (
            Literal(THREAD_WORK // 4) // each
            if is_right and self.size_class.shared == "rows"
            else None
        )
        return Declare(panels, None, (axis.panels, *shape), ftype.strong), loop.replace(grain=grain)

    def transposing(self, lanes: Loop, k: _Axis) -> Loop:
        """Copy across the lanes at each depth. It writes in order, and reads a few streams."""
        width = integer_value(length_of(lanes)) or 1
        step = next(n for n in (8, 6, 4, 3, 2, 1) if width % n == 0)
        some = self.names.variable(f"{lanes.index.name}s")
        self.typing.add_indices(some)
        lanes = lanes.replace(extent=Range(some, some + step), unroll=step)
        body: Body = (_count(k.lane, k.count, lanes),)
        blocks, rest = jammed(_count(k.lane, k.count), lanes)
        if (across := self.in_lanes(blocks.body[0])).vectorized:  # type: ignore[arg-type]
            body = (
                blocks.replace(body=(across.replace(unroll=1),)),
                rest.replace(body=(lanes.replace(unroll=1),)),
            )
        return Loop(some, Range(ZERO, Literal(width), step), body)

    def tile(self) -> Body:
        """Sum one tile in registers, and merge it. One at an edge goes by way of memory."""
        m, n = self.m, self.n
        whole, tile = self.workspace("tile")
        sums = self.summing(tile, Range(ZERO, Literal(n.width)))
        target = substitute(self.update.target, {m.index.name: m.at, n.index.name: n.at})
        if self.sums is not None:
            target = Access(self.sums, tuple(x.panel * x.width + x.lane for x in (m, n)))
            return whole, *sums, self.merging(target, tile, self.in_registers)

        def row(statement: Statement) -> Loop:
            return self.in_lanes(_count(n.lane, n.filled, statement))

        def ragged(statement: Statement) -> Loop:
            return _count(m.lane, m.filled, row(statement))

        if not row(assign(target, tile)).vectorized:
            return whole, *sums, self.merging(target, tile, ragged)
        spare, edge = self.workspace("edge")
        fits = call(
            ops.lazy_and, *(call(ops.less_equal, x.corner + x.width, x.stop) for x in (m, n))
        )
        merge = self.merging(target, tile, self.in_registers)
        body: Body = (whole, *sums, If(fits, (merge,), (self.in_registers(assign(edge, tile)),)))
        if n.width >= 4 * (lanes := self.sizes.lanes):
            # Where half of a wide tile lies past the edge, its vectors are taken one at a time.
            part = self.names.variable(f"{n.index.name}_part")
            self.typing.add_indices(part)
            parts = Loop(
                part,
                Range(ZERO, Literal(n.width // 2), lanes),
                (
                    If(
                        call(ops.less, part, n.filled),
                        self.summing(edge, Range(part, part + lanes)),
                    ),
                ),
            )
            body = (If(call(ops.less_equal, n.filled, n.width // 2), (parts,), body),)
        return spare, *body, If(call(ops.logical_not, fits), (self.merging(target, edge, ragged),))

    def workspace(self, hint: str) -> tuple[Declare, Access]:
        """A tensor of the tile's shape, and its present element."""
        name = self.names.variable(f"{self.update.variable.name}_{hint}")
        self.typing.add_tensor(name, self.type, 2)
        shape = Literal(self.m.width), Literal(self.n.width)
        return Declare(name, None, shape, self.type), Access(name, (self.m.lane, self.n.lane))

    def in_registers(self, statement: Statement, columns: Range | None = None) -> Loop:
        row = _count(self.n.lane, self.n.width, statement, vectorized=True)
        row = row.replace(extent=columns or row.extent)
        return _count(self.m.lane, self.m.width, row, unroll=self.m.width)

    def summing(self, cell: Access, columns: Range) -> Body:
        op, term = self.update.op, rewrite(self.update.value, before=self.reads.get)
        return (
            self.in_registers(assign(cell, identity(op, self.type)), columns),
            _count(self.k.lane, self.k.count, self.in_registers(Update(cell, op, term), columns)),
        )

    def merging(
        self, target: Access | Variable, cell: Access, loops: Callable[[Statement], Loop]
    ) -> Statement:
        """The first block of the depth sets the result, if the recipe is to initialize it."""
        op = self.update.op
        merge = loops(Update(target, op.merge, cell))
        if self.init is None:
            return merge
        init = cast(self.init, self.type)
        first = cell if init == identity(op, self.type) else Call(op.merge, (init, cell))
        return If(
            call(ops.equal, self.k.block, self.k.start), (loops(assign(target, first)),), (merge,)
        )
