"""Give the lanes and threads of a tagged loop accumulators of their own.

    for i in fl.parallel(range(n)):       s_parts = fl.declare(None, shape=(chunks,), ...)
        s += x[i]                         for i_chunk in fl.parallel(range(chunks)):
                                              s_part = 0.0
                                              for i in range(...):
                                                  s_part += x[i]
                                              s_parts[i_chunk] = s_part
                                          for i_chunk in range(chunks):
                                              s += s_parts[i_chunk]

The chunks do not depend on the number of threads, so neither does the rounding.
"""

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import FLOAT32, WEAK_INT, NumberFType
from finchlite.algebra.operator import Operator
from finchlite.notation.dtypes import Typing
from finchlite.notation.nodes import (
    ZERO,
    Access,
    Declare,
    Function,
    Loop,
    Range,
    Size,
    Update,
    assign,
)
from finchlite.schedule.analysis.context import Context, rewrite_loops
from finchlite.schedule.analysis.dependence import Dependences
from finchlite.schedule.analysis.fills import sparse_accesses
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
)
from finchlite.symbolic.linear import MAX_COEFFICIENT, tidy
from finchlite.symbolic.node import Node, contains, rewrite

#: Iterations per partial result, in an innermost loop and in a loop around others.
INNER_CHUNK, OUTER_CHUNK = 2048, 16
#: A loop whose length no array bounds keeps so many partial results at a time.
MAX_CHUNKS = 2**16


def split_reductions(function: Function, typing: Typing) -> Function:
    def rule(loop: Loop, context: Context) -> Body | None:
        if loop.grain is None and not loop.vectorized:
            return None
        updates = Dependences([loop], context).reductions(f"schedule {loop.index}")
        # The vectorizer takes care of scalars itself.
        targets = {
            u.target: u for u in updates if loop.grain is not None or isinstance(u.target, Access)
        }
        if not targets:
            return None
        partials = [_Partial(update, context) for update in targets.values()]
        body = rewrite_loops(loop.body, context.inside(loop), rule)
        loop = loop.replace(body=_retargeted(body, partials))
        if loop.grain is not None:
            return _in_chunks(loop, partials, context)
        return (*(p.start() for p in partials), loop, *(p.merged(p.variable) for p in partials))

    return function.replace(body=rewrite_loops(function.body, Context.of(function, typing), rule))


def with_partials(loop: Loop, context: Context) -> Body | None:
    """For a loop that sums into one element of a tensor, and scatters into others of it.

    The element is summed apart, in a register, since a scattered update might otherwise reach it.
    """
    dependences = Dependences([loop], context, exact=True)
    own = [x for x in dependences.effects if isinstance(x.target, Access)]
    held = {
        x.target: _Partial(x.statement, context)
        for x in own
        if isinstance(x.statement, Update)
        and dependences.is_fixed(x)
        and all(dependences.commute(x, y) for y in own if y.name == x.name)
        and not all(dependences.is_fixed(y) for y in own if y.name == x.name)
        and dependences.has_identity(x, x.statement.op.merge)
        and not sparse_accesses(x.target, context.typing)  # type: ignore[arg-type]
    }
    if not held:
        return None
    partials = list(held.values())
    body = _retargeted(loop.body, partials)
    return (
        *(p.start() for p in partials),
        loop.replace(body=body),
        *(p.merged(p.variable) for p in partials),
    )


def _retargeted(body: Body, partials: list["_Partial"]) -> Body:
    renamed = {partial.target: partial.variable for partial in partials}

    def rule(node: Node) -> Node | None:
        is_held = isinstance(node, Update) and node.target in renamed
        return node.replace(target=renamed[node.target]) if is_held else None  # type: ignore[attr-defined]

    return rewrite(body, rule)


def identity(op: Operator, ftype: NumberFType) -> Literal:
    value = op.merge.identity(ftype.dtype)
    return Literal(value.item() if ftype.weak else value)


class _Partial:
    def __init__(self, update: Update, context: Context) -> None:
        assert context.typing is not None
        self.update, self.target, self.context = update, update.target, context
        self.type = context.typing.types[update.variable.name]
        self.variable = context.names.variable(f"{update.variable.name}_part")
        context.typing.types[self.variable.name] = self.type

    def start(self) -> Statement:
        return assign(
            self.variable, identity(self.update.op, self.type), position=self.update.position
        )

    def merged(self, value: Expression) -> Statement:
        merge = self.update.replace(op=self.update.op.merge, value=value)
        if isinstance(self.target, Variable) or self.target.is_in_range:
            return merge
        sizes = (Size(self.target.base, axis) for axis in range(len(self.target.indices)))
        if all(map(self.context.facts.within, self.target.from_start(), sizes)):
            return merge
        # An index that is out of range is an error only if the program updated it.
        return If(
            Call(ops.not_equal, (value, identity(merge.op, self.type))),
            (merge,),
            position=merge.position,
        )


def _in_chunks(loop: Loop, partials: list[_Partial], context: Context) -> Body:
    assert loop.extent is not None and loop.grain is not None
    names, at, step = context.names, loop.position, loop.extent.step
    before: list[Statement] = []
    bounds = []
    for hint, bound in (("start", loop.extent.start), ("stop", loop.extent.stop)):
        if not context.facts.is_small(bound):
            before.append(
                assign(
                    held := names.variable(f"{loop.index.name}_{hint}"),
                    Cast(bound, WEAK_INT),
                    position=at,
                )
            )
            bound = held
        bounds.append(bound)
    start, stop = bounds
    size = min(
        OUTER_CHUNK if contains(loop.body, Loop) else INNER_CHUNK, MAX_COEFFICIENT // abs(step)
    )
    span, chunk = size * step, names.variable(f"{loop.index.name}_chunk")
    low, high = (start, stop) if step > 0 else (stop, start)
    high = high if context.facts.ordered(low, high) else call(ops.maximum, high, low)
    count = tidy(high - low + (abs(span) - 1)) // abs(span)
    first = tidy(start + chunk * span)
    last = call(ops.minimum if step > 0 else ops.maximum, tidy(first + span), stop)
    number: Expression = chunk
    chunks, room, group = Range(ZERO, count), count, None
    if not contains(count, Size) and not context.facts.ordered(count, Literal(MAX_CHUNKS)):
        group, room = (
            names.variable(f"{loop.index.name}_group"),
            call(ops.minimum, count, MAX_CHUNKS),
        )
        chunks, number = Range(group, call(ops.minimum, group + MAX_CHUNKS, count)), chunk - group
    stores, after = [], []
    merges: list[Statement] = []
    for partial in partials:
        parts = names.variable(f"{partial.variable.name}s")
        before.append(Declare(parts, None, (room,), partial.type.strong, position=at))
        stores.append(assign(cell := Access(parts, (number,)), partial.variable, position=at))
        if partial.update.op.merge is ops.add and partial.type == FLOAT32:
            # In float32 the error would grow with the number of chunks.
            total = names.variable(f"{partial.update.variable.name}_total")
            before.append(assign(total, Literal(np.float64(0)), position=at))
            merges.append(Update(total, ops.add, cell, position=at))
            after.append(partial.merged(Cast(total, FLOAT32)))
        else:
            merges.append(partial.merged(Cast(cell, partial.type) if partial.type.weak else cell))
    inner = loop.replace(extent=Range(first, last, step), grain=None)
    grain = (
        Literal(max(loop.grain.value // size, 1))
        if isinstance(loop.grain, Literal)
        else loop.grain // size
    )
    body = (*(p.start() for p in partials), inner, *stores)
    loops: Body = (
        Loop(chunk, chunks, body, grain, position=at),
        Loop(chunk, chunks, tuple(merges), position=at),
    )
    if group:
        loops = (Loop(group, Range(ZERO, count, MAX_CHUNKS), loops, position=at),)
    return *before, *loops, *after
