"""The packed, register-tiled schedule for a contraction, written in ordinary notation.

    for each block of columns, and each block of k:
        pack the right operands into panels of `columns` lanes       (threads share them; L3)
        for each block of rows, in parallel:
            pack the left operands into panels of `rows`             (L2)
            for each group of right panels (L2), each left panel (L1), each right panel:
                accumulate a tile of rows by columns in registers, and merge it into the result

With an epilogue, the right panels hold the whole depth. Each block of rows then finishes its sums
in a workspace, and the epilogue reads them there.
"""

from collections.abc import Sequence
from dataclasses import replace

from finchlite.algebra import ops
from finchlite.codegen.target import Target
from finchlite.notation.nests import length_of, nested
from finchlite.notation.nodes import ZERO, Access, Declare, Loop, Range, Update, assign
from finchlite.notation.queries import assigned_scalars
from finchlite.schedule.analysis.bounds import covered_axis
from finchlite.schedule.analysis.context import Context
from finchlite.schedule.analysis.cost import THREAD_WORK
from finchlite.schedule.analysis.size_classes import (
    DEPTH,
    DEPTH_CHUNK,
    MAX_THIN_TERMS,
    MAX_TINY_TERMS,
    SizeClass,
)
from finchlite.schedule.contraction.axes import Axis, counting, in_lanes
from finchlite.schedule.contraction.blocking import blocking
from finchlite.schedule.contraction.packing import left_panels, right_panels
from finchlite.schedule.contraction.recognize import Contraction
from finchlite.schedule.contraction.tile import Tile
from finchlite.schedule.dense.chunks import in_chunks
from finchlite.schedule.dense.initialization import Pending
from finchlite.schedule.dense.quotients import without_division
from finchlite.schedule.dense.reductions import identity
from finchlite.symbolic.expressions import (
    Body,
    Expression,
    If,
    Literal,
    Statement,
    call,
    chain,
    substitute,
)
from finchlite.symbolic.node import Node, rewrite, splice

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
    body = recipe.scalar_loops()
    if not size_class.is_tiny:
        is_tiny = call(ops.less_equal, terms, MAX_TINY_TERMS)
        if context.depth:  # no size class has been chosen for it
            m, n, k = map(length_of, (contraction.m, contraction.n, contraction.k))
            is_thin = call(ops.less_equal, k * call(ops.minimum, m, n), MAX_THIN_TERMS)
            is_tiny = call(ops.bitwise_or, is_tiny, is_thin)
        body = (If(is_tiny, body, recipe.blocked()),)
    indices = {x.index.name for x in loops}
    own = [x.names & indices for x in result.indices]
    outer = sorted(contraction.outer, key=lambda loop: {loop.index.name} not in own)
    if outer and {outer[0].index.name} in own:
        work = chain(ops.multiply, [terms, *map(length_of, outer[1:])])
        outer[0] = outer[0].replace(grain=Literal(THREAD_WORK) // work)

    def located(node: Node) -> Node | None:
        is_new = isinstance(node, Statement) and not node.position
        return node.replace(position=contraction.update.position) if is_new else None

    return rewrite(nested(outer, body), located), first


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
        self.context, self.names, self.typing = context, context.names, context.typing
        self.sizes = sizes = blocking(contraction, self.typing, target, size_class)
        self.size_class, self.type = size_class, self.typing.type_of(self.update.target)
        self.m = Axis(contraction.m, sizes.task, sizes.rows, context)
        self.n = Axis(contraction.n, sizes.block, sizes.columns, context)
        self.k = Axis(contraction.k, DEPTH, 1, context)
        #: The depth as the right panels are packed, and where sums wait for an epilogue.
        self.right_k, self.sums = self.k, None
        if contraction.epilogue:
            self.right_k = Axis(contraction.k, DEPTH, 1, context)
            self.sums = self.names.variable(f"{self.update.variable.name}_block")
            self.typing.add_tensor(self.sums, self.type, 2)

    def scalar_loops(self) -> Body:
        start = () if self.init is None else (assign(self.update.target, self.init),)
        terms = self.contraction.k.replace(body=(self.update,))
        row = self.contraction.n.replace(body=(*start, terms, *self.contraction.epilogue))
        return nested([self.contraction.m], (without_division(row, self.context) or row,))

    def blocked(self) -> Body:
        m, n, k, contraction = self.m, self.n, self.k, self.contraction
        shares_rows = self.size_class.shared == "rows"
        is_thin = bool(self.size_class.columns) or self.size_class.has_direct_left
        right = [
            right_panels(x, n, self.right_k, k, self.context, shares_rows)
            for x in contraction.right
        ]
        left = [
            left_panels(x, m, k, self.context, is_thin, self.sizes.is_block)
            for x in contraction.left
        ]
        parts = zip(contraction.right + contraction.left, right + left, strict=True)
        reads: dict[Node, Expression] = {part: packed.read for part, packed in parts}
        update = self.update.replace(value=rewrite(self.update.value, before=reads.get))
        tile = Tile(update, self.init, m, n, k, self.sizes, self.names, self.typing)
        task = (*splice(x.code for x in left), self.each_tile(tile))

        depth = k.count if self.sums is None else length_of(contraction.k)
        work = Literal(THREAD_WORK * TILE_SPEEDUP // m.span)
        grain = work // (n.count * depth) if shares_rows else None
        if self.sums is None:
            body: Body = (
                k.each_block(*splice(x.code for x in right), m.each_block(*task, grain=grain)),
            )
        else:
            declarations, packing = zip(*(x.code for x in right), strict=True)
            sums = Declare(self.sums, None, (Literal(m.span), Literal(n.span)), self.type)
            rows = m.each_block(sums, k.each_block(*task), self.epilogue(), grain=grain)
            body = (*declarations, self.right_k.each_block(*packing), rows)
        return (
            n.each_block(*body, grain=Literal(1) if self.size_class.shared == "columns" else None),
        )

    def each_tile(self, tile: Tile) -> Loop:
        m, n, size = self.m, self.n, self.sizes.group
        body = tile.into_result() if self.sums is None else tile.into_sums(self.sums)
        group = Range(n.group, call(ops.minimum, n.group + size, n.panels))
        return Loop(
            n.group, Range(ZERO, n.panels, size), (m.each_panel(n.each_panel(*body, among=group)),)
        )

    def epilogue(self) -> Loop:
        assert self.sums is not None
        m, n, total = self.m, self.n, self.update.variable
        values: dict[str, Expression] = {x.index.name: x.block + x.lane for x in (m, n)}
        for name in assigned_scalars(self.contraction.epilogue):
            values[name] = own = self.names.variable(name)
            self.typing.types[own.name] = self.typing.types[name]
        values[total.name] = Access(self.sums, (m.lane, n.lane))
        row = counting(n.lane, n.count, *substitute(self.contraction.epilogue, values))
        return counting(m.lane, m.count, in_lanes(row, self.typing))
