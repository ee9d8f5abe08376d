"""Scatter into a bytemap a sparse fiber that a loop would intersect with one fiber after another.

    for i, j, k in fl.loops():            for i in ...:
        s += A[i, j] * B[j, k] * M[i, k]      M_row = fl.declare(0, format="bytemap")
                                              for k in ...: M_row[k] = M[i, k]
                                              for j, k in ...: s += A[i, j] * B[j, k] * M_row[k]

Lowering then walks the other fibers and probes this one, instead of merging them. Several such
fibers of integers are multiplied as they are scattered, so that one probe serves for all.
"""

from collections.abc import Sequence
from typing import Any

from finchlite.algebra import ops
from finchlite.algebra.formats import Format
from finchlite.errors import Position
from finchlite.notation.dtypes import Typing
from finchlite.notation.nests import perfect_nest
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
from finchlite.notation.queries import written_tensors
from finchlite.schedule.analysis.context import Context, rewrite_loops
from finchlite.schedule.analysis.fills import format_of, sparse_accesses, without_entries
from finchlite.symbolic.expressions import (
    Body,
    Call,
    Expression,
    Literal,
    Statement,
    Variable,
    chain,
)
from finchlite.symbolic.node import find, rewrite

#: A sum of integers probes without a branch, so the loop's own steps are much of its time.
UNROLLED_PROBES = 4


def scatter_fibers(function: Function, typing: Typing) -> Function:
    def rule(loop: Loop, context: Context) -> Body | None:
        nest, rows = perfect_nest(loop), dict[Any, Variable]()
        inside, body = context.inside(*nest), nest[-1].body
        setups: list[list[Statement]] = [[] for _ in nest]
        for number in range(1, len(nest)):
            index = nest[number].index
            fibers = _fixed_fibers(nest, number, inside, typing)
            depths = {
                x: max(
                    (n for n, y in enumerate(nest[:number], 1) if y.index in x.indices), default=0
                )
                for x in fibers
            }
            before = None
            for fixed in sorted(fibers, key=depths.__getitem__):
                value: Expression = fixed
                if before and (rest := _without_factor(body, before, fixed, typing)):
                    value, body = fixed * before, rest
                key = (
                    fixed.base,
                    *(x for x in fixed.indices if x != index),
                    value is fixed or before,
                )
                if key not in rows:
                    rows[key] = context.names.variable(f"{fixed.base.name}_row")
                    typing.add_tensor(rows[key], typing.type_of(fixed), 1)
                    setups[depths[fixed]] += _scattered(
                        fixed, value, index, rows[key], typing, loop.position
                    )
                before = Access(rows[key], (index,))
                body = rewrite(body, before={fixed: before}.get)
        if len(nest) > 1 and fibers and _sums_integers(body, typing):
            nest[-1] = nest[-1].replace(unroll=UNROLLED_PROBES)
        for own, setup in zip(nest[::-1], setups[::-1], strict=True):
            body = (*setup, own.replace(body=body))
        return body if rows else None

    return function.replace(body=rewrite_loops(function.body, Context.of(function, typing), rule))


def _without_factor(body: Body, factor: Access, other: Access, typing: Typing) -> Body | None:
    """If it sums a product of integers that has both, the first can be scattered with the other."""

    def factors(x: Expression) -> list[Expression]:
        is_product = isinstance(x, Call) and x.op is ops.multiply
        return [z for y in x.children for z in factors(y)] if is_product else [x]

    if not _sums_integers(body, typing) or typing.variable(other.base).type.fill_value != 0:
        return None
    (update,) = find(body, Update)
    own, reads = factors(update.value), find(update.value, Access)
    is_plain = all(own.count(x) == reads.count(x) == 1 for x in (factor, other))
    if not is_plain or len({*map(typing.type_of, own)}) > 1:
        return None
    return (update.replace(value=chain(ops.multiply, [x for x in own if x != factor])),)


def _sums_integers(body: Body, typing: Typing) -> bool:
    match body:
        case (Update(target, ops.add, value),):
            return typing.type_of(value).kind in "biu" and not sparse_accesses(target, typing)
    return False


def _scattered(
    fiber: Access,
    value: Expression,
    index: Variable,
    row: Variable,
    typing: Typing,
    at: Position | None,
) -> Body:
    ftype, format = typing.variable(fiber.base).type, Format("bytemap")
    size, element = Size(fiber.base, ftype.axes[-1]), typing.types[fiber.base.name]
    copy = assign(Access(row, (index,)), value, position=at)
    return (
        Declare(row, Literal(ftype.fill_value), (size,), element, format, position=at),
        Loop(index, Range(ZERO, size), (copy,), position=at),
    )


def _fixed_fibers(
    nest: Sequence[Loop], number: int, inside: Context, typing: Typing
) -> list[Access]:
    """Those along one loop of a nest that stay the same while the loop around it moves on."""
    outer, inner, body = nest[number - 1], nest[number], nest[-1].body
    written, later = written_tensors(nest[0].body), {x.index.name for x in nest[number + 1 :]}
    lists = [
        access
        for access in dict.fromkeys(sparse_accesses(body, typing))
        if access.base.name not in written
        and access.tensor is access.base
        and later.isdisjoint(access.names)
        and (format := format_of(access, typing)).levels[-1] == "list"
        and access.indices[format.order[-1]] == inner.index
        and access.indices.count(inner.index) == 1
    ]
    if any(x.gallop for x in lists) or not any(format_of(x, typing).has_dense_level for x in lists):
        return []
    indices = {loop.index for loop in nest}
    fixed = [
        access
        for access in lists
        if outer.index.name not in access.names
        and access.base.name in typing.given
        and indices.issuperset(access.indices)
        and all(inside.facts.within(x, Size(access.base, a)) for a, x in enumerate(access.indices))
    ]
    moving = (x for x in lists if outer.index.name in x.names)
    return fixed if fixed and any(_is_required(x, body, typing) for x in moving) else []


def _is_required(access: Access, body: Body, typing: Typing) -> bool:
    return not without_entries(body, [access], typing)
