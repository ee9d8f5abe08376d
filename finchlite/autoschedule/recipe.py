"""The packed, register-tiled schedule for a contraction, written in plain notation.

    for each block of columns, and each block of k:
        pack the right operands into panels of `columns` lanes       (threads share them; L3)
        for each block of rows, in parallel:
            pack the left operands into panels of `rows`             (L2)
            for each group of right panels (L2), each left panel (L1), each right panel:
                accumulate a tile of rows by columns in registers, and merge it into the result

Packing absorbs strides, transposes, conversions and any arithmetic on one side alone. A panel that
reaches past the edge repeats the last row or column, so no operator ever sees a made-up value.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from finchlite.algebra import ops
from finchlite.autoschedule.context import Context
from finchlite.autoschedule.contraction import Contraction
from finchlite.autoschedule.cost import THREAD_WORK, has_library_calls
from finchlite.autoschedule.initialization import Pending, covered_axis
from finchlite.autoschedule.reductions import identity
from finchlite.autoschedule.strides import is_consecutive, stride_cost
from finchlite.codegen.target import Target
from finchlite.notation.nodes import ZERO, Access, Declare, Loop, Range, Update, assign
from finchlite.notation.queries import nested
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
    substitute,
)
from finchlite.symbolic.linear import tidy
from finchlite.symbolic.node import find, rewrite, splice

#: Up to this many terms, plain loops finish before the panels would be packed.
SMALL = 512
#: A term in the register tile costs about this fraction of an update in memory.
TILE_SPEEDUP = 8


@dataclass(frozen=True)
class Blocking:
    """Sizes in elements. A tile of `rows` by `columns` fills the vector registers."""

    rows: int
    columns: int
    depth: int
    row_block: int
    column_group: int
    column_block: int


def blocking(contraction: Contraction, context: Context, target: Target) -> Blocking:
    assert context.typing is not None
    update = contraction.update
    types = [context.typing.type_of(x) for x in (update.target, *contraction.right)]
    size = max(ftype.dtype.itemsize for ftype in types)
    is_complex = types[0].kind == "c"
    fuses = (
        update.op is ops.add and isinstance(update.value, Call) and update.value.op is ops.multiply
    )
    # Beside the tile, registers hold a row of each right panel, a left value, and any temporaries.
    vectors = 2 if target.vector_registers == 16 or is_complex else 4
    spare = vectors * len(contraction.right) + (2 if fuses else 4)
    rows = max((target.vector_registers - spare) // vectors, 2)
    columns = vectors * target.vector_bytes // size
    E = lambda name, default: int(os.environ.get(name, default))
    depth = E("KC", 256)
    group = max(E("GB", 128) * 1024 // (depth * size * columns), 1) * columns
    return Blocking(rows, columns, depth, E("MB", 4) * rows, group, E("NB", 16) * group)


def packed(
    contraction: Contraction, waiting: Sequence[Pending], context: Context, target: Target
) -> tuple[Body, list[Pending]]:
    """The scheduled nest, and the tensor that it now initializes itself, if any."""
    c = contraction
    first = [x for x in waiting if x.tensor == c.update.variable]
    target_access = c.update.target
    assert isinstance(target_access, Access)
    loops = (*c.outer, c.m, c.n)
    if len(loops) != len(target_access.indices) or any(
        covered_axis(x, [target_access], context) is None for x in loops
    ):
        first = []
    recipe = _Recipe(c, blocking(c, context, target), first[0].value if first else None, context)
    body: Body = (
        If(Call(ops.less_equal, (recipe.terms, Literal(SMALL))), recipe.plain(), recipe.blocked()),
    )
    outer = sorted(c.outer, key=lambda loop: loop.index.name not in target_access.names)
    if outer and outer[0].index.name in target_access.names:
        work = recipe.terms
        for loop in outer[1:]:
            work = work * _length(loop)
        outer[0] = outer[0].replace(grain=Literal(THREAD_WORK) // work)
    position = c.update.position
    return rewrite(
        nested(outer, body),
        lambda x: (
            x.replace(position=position) if isinstance(x, Statement) and not x.position else None
        ),
    ), first


def _length(loop: Loop) -> Expression:
    assert loop.extent is not None
    return tidy(loop.extent.stop - loop.extent.start)


def _count(
    index: Variable, stop: Expression | int, *body: Statement | Body, **tags: object
) -> Loop:
    return Loop(
        index, Range(ZERO, Literal(stop) if isinstance(stop, int) else stop), splice(body), **tags
    )  # type: ignore[arg-type]


class _Axis:
    """One of the three blocked loops."""

    def __init__(self, loop: Loop, block: int, width: int, context: Context) -> None:
        assert loop.extent is not None and context.typing is not None
        self.index, self.start, self.stop, self.width = (
            loop.index,
            loop.extent.start,
            loop.extent.stop,
            width,
        )
        names = (
            context.names.variable(f"{loop.index.name}_{hint}")
            for hint in ("block", "panel", "lane")
        )
        self.block, self.panel, self.lane = names
        context.typing.add_indices(self.block, self.panel, self.lane)
        self.blocks = Range(self.start, self.stop, block)
        #: Of the present block.
        self.length = call(ops.minimum, self.stop - self.block, block)
        self.panels = (self.length + (width - 1)) // width
        #: Where the present panel starts, and the index of the present lane.
        self.corner = self.block + self.panel * width
        self.at = self.corner + self.lane
        self.is_full = Call(ops.less_equal, (self.corner + width, self.stop))
        self.filled = call(ops.minimum, self.stop - self.corner, width)


class _Recipe:
    def __init__(
        self, contraction: Contraction, sizes: Blocking, init: Expression | None, context: Context
    ) -> None:
        assert context.typing is not None
        self.c, self.sizes, self.init, self.context, self.typing = (
            contraction,
            sizes,
            init,
            context,
            context.typing,
        )
        self.m = _Axis(contraction.m, sizes.row_block, sizes.rows, context)
        self.n = _Axis(contraction.n, sizes.column_block, sizes.columns, context)
        self.k = _Axis(contraction.k, sizes.depth, 1, context)
        self.update = contraction.update
        self.type = self.typing.type_of(self.update.target)
        self.terms = _length(contraction.m) * _length(contraction.n) * _length(contraction.k)
        #: How the register tile reads each packed part.
        self.reads: dict[Expression, Expression] = {}

    def plain(self) -> Body:
        c = self.c
        start = () if self.init is None else (assign(self.update.target, self.init),)
        return nested([c.m, c.n], (*start, c.k.replace(body=(self.update,))))

    def blocked(self) -> Body:
        m, n, k, sizes = self.m, self.n, self.k, self.sizes
        right = splice(self.pack(part, n, shared=True) for part in self.c.right)
        left = splice(self.pack(part, m, shared=False) for part in self.c.left)
        group, per_group = (
            self.context.names.variable(f"{n.index.name}_group"),
            sizes.column_group // sizes.columns,
        )
        self.typing.add_indices(group)
        panels = Loop(
            n.panel, Range(group, call(ops.minimum, group + per_group, n.panels)), self.tile()
        )
        groups = Loop(group, Range(ZERO, n.panels, per_group), (_count(m.panel, m.panels, panels),))
        grain = Literal(THREAD_WORK * TILE_SPEEDUP // sizes.row_block) // (n.length * k.length)
        rows = Loop(m.block, m.blocks, (*left, groups), grain)
        return (Loop(n.block, n.blocks, (Loop(k.block, k.blocks, (*right, rows)),)),)

    def pack(self, part: Expression, axis: _Axis, *, shared: bool) -> Body:
        """Copy the values of one part over the present block into panels, reading in memory order."""
        k, ftype = self.k, self.typing.type_of(part)
        tensor = next((x.base.name for x in find(part, Access)), "term")
        panels = self.context.names.variable(f"{tensor}_panels")
        along_k = (
            stride_cost(k.index, part, self.typing) < stride_cost(axis.index, part, self.typing)
            or axis.index.name not in part.names
        )
        # The right panels are read as vectors. The left ones can keep the operand's own layout.
        shape, indices = (
            (axis.panels, k.length, Literal(axis.width)),
            (axis.panel, k.lane, axis.lane),
        )
        if along_k and not shared:
            shape, indices = (
                (
                    axis.panels,
                    Literal(axis.width),
                    Literal(self.sizes.depth + int(os.environ.get("PAD", 16))),
                ),
                (axis.panel, axis.lane, k.lane),
            )
        self.typing.add_tensor(panels, ftype, 3)
        cell = Access(panels, indices)
        self.reads[part] = Cast(cell, ftype) if ftype.weak else cell

        def copy(at: Expression) -> Statement:
            return assign(
                cell, substitute(part, {axis.index.name: at, k.index.name: k.block + k.lane})
            )

        def vectorized(loop: Loop) -> Loop:
            return loop.replace(
                vectorized=is_consecutive(loop, self.typing) and not has_library_calls(loop.body)
            )

        clamped = copy(call(ops.minimum, axis.at, axis.stop - 1))
        if along_k:
            inner = vectorized(_count(k.lane, k.length, clamped))
            loop, each = (
                _count(axis.panel, axis.panels, _count(axis.lane, axis.width, inner)),
                k.length * axis.width,
            )
        else:
            whole = vectorized(
                _count(axis.lane, axis.width, copy(axis.at), unroll=axis.width if not shared else 1)
            )
            choice = If(axis.is_full, (whole,), (_count(axis.lane, axis.width, clamped),))
            loop, each = (
                _count(k.lane, k.length, _count(axis.panel, axis.panels, choice)),
                axis.length,
            )
        grain = Literal(THREAD_WORK // int(os.environ.get("PG", 4))) // each if shared else None
        return Declare(panels, None, shape, ftype.strong), loop.replace(grain=grain)

    def tile(self) -> Body:
        m, n, k, update = self.m, self.n, self.k, self.update
        tile = self.context.names.variable(f"{update.variable.name}_tile")
        cell = Access(tile, (m.lane, n.lane))

        def over_tile(statement: Statement) -> Loop:
            return _count(
                m.lane, m.width, _count(n.lane, n.width, statement, vectorized=True), unroll=m.width
            )

        step = Update(cell, update.op, rewrite(update.value, before=self.reads.get))
        target = substitute(update.target, {m.index.name: m.at, n.index.name: n.at})
        merge = Update(target, update.op.merge, cell)

        def merges(statement: Statement) -> Statement:
            ragged = _count(
                m.lane,
                m.filled,
                _count(n.lane, n.filled, statement, vectorized=os.environ.get("EV", "1") == "1"),
            )
            if os.environ.get("FULL", "1") == "0":
                return ragged
            full = _count(
                m.lane,
                m.width,
                _count(n.lane, n.width, statement, vectorized=True),
                unroll=m.width if os.environ.get("FULL") == "2" else 1,
            )
            return If(
                Call(ops.equal, (m.filled * n.filled, Literal(m.width * n.width))),
                (full,),
                (ragged,),
            )

        finish = merges(merge)
        if self.init is not None:
            init = cast(self.init, self.type)
            value = cell if init == identity(update.op, self.type) else Call(merge.op, (init, cell))
            finish = If(
                Call(ops.equal, (k.block, k.start)), (merges(assign(target, value)),), (finish,)
            )
        return (
            Declare(tile, None, (Literal(m.width), Literal(n.width)), self.type),
            over_tile(assign(cell, identity(update.op, self.type))),
            _count(k.lane, k.length, over_tile(step), unroll=int(os.environ.get("KU", 1))),
            finish,
        )
