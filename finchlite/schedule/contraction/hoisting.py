"""Take a product out of a loop that computes it a row at a time, among other work or in a triangle.

    for i in range(n):                    for i_rows in range(0, n, 120):
        ...                                   C_product = A[i_rows:][:120] @ A[:i_rows + 120].T
        for j in range(i + 1):                for i in range(i_rows, min(i_rows + 120, n)):
            for k in range(m):                    ...
                C[i, j] += A[i, k] * A[j, k]      for j in range(i + 1):
                                                      C[i, j] += C_product[i - i_rows, j]

The loop must not write the factors. Everything else that it does keeps its order.
"""

from collections.abc import Iterator
from typing import NamedTuple

from finchlite.algebra import ops
from finchlite.notation.dtypes import Typing
from finchlite.notation.nests import length_of, nest_of, perfect_nest
from finchlite.notation.nodes import Access, Declare, Function, Loop, Range, Update, assign
from finchlite.notation.queries import bound_names, written_tensors
from finchlite.schedule.analysis.bounds import in_bounds
from finchlite.schedule.analysis.context import Context, rewrite_loops
from finchlite.schedule.analysis.dependence import Dependences
from finchlite.schedule.analysis.fills import sparse_accesses
from finchlite.schedule.contraction.recognize import find_contraction
from finchlite.schedule.contraction.spelling import inlined, respelled
from finchlite.schedule.dense.reductions import identity
from finchlite.schedule.dense.tags import short_count
from finchlite.symbolic.expressions import Body, Expression, call, substitute
from finchlite.symbolic.linear import affine_in, linearize, tidy
from finchlite.symbolic.node import Node, find, rewrite

#: The rows of a block. More would pack the other factor less often, and overshoot a triangle more.
ROWS = 120


class _Sum(NamedTuple):
    #: The statement that computes it, and in that the loops over the columns and the depth.
    whole: Loop
    j: Loop
    k: Loop
    update: Update


def hoist_products(function: Function, typing: Typing) -> Function:
    def rule(loop: Loop, context: Context) -> Body | None:
        if loop.is_while or len(find(loop, Loop)) < 3 or sparse_accesses(loop, typing):
            return None
        _, rest = respelled(loop, context)
        if find_contraction(perfect_nest(rest), in_bounds(rest, context)[1], False):
            return (loop,)
        loop = loop.replace(body=inlined(loop.body, _changed(loop), context))
        return next(filter(None, (_hoisted(loop, x, context) for x in _sums(loop.body))), None)

    return function.replace(body=rewrite_loops(function.body, Context.of(function, typing), rule))


def _changed(loop: Loop) -> set[str]:
    indices = {x.index.name for x in find(loop, Loop)}
    return (written_tensors(loop.body) | bound_names(loop.body)) - indices


def _sums(body: Body) -> Iterator[_Sum]:
    for outer in (x for x in body if isinstance(x, Loop)):
        for inner in outer.body:
            match inner:
                case Loop(body=(Update(target) as update,)) if inner.index.name not in target.names:
                    if len(outer.body) > 1 or outer.index.name in target.names:
                        yield _Sum(inner, outer, inner, update)
                case Loop(body=(Update(target) as update,)) if len(outer.body) == 1:
                    if outer.index.name not in target.names:
                        yield _Sum(outer, inner, outer, update)


def _hoisted(i: Loop, found: _Sum, context: Context) -> Body | None:
    (whole, j, k, update), typing, at = found, context.typing, found.update.position
    assert typing is not None and i.extent and j.extent and k.extent
    parts = update.value, i.extent, j.extent, k.extent
    if (
        short_count(k)
        or short_count(j)
        or short_count(i)
        or i.extent.step != 1
        or any(x.names & _changed(i) for x in parts)
        or {i.index.name, j.index.name} & k.extent.names
        or k.index.name in j.extent.names
        or not Dependences(
            [k.replace(body=(update,))],
            context.inside(i, j).after(assign(update.variable, update.value)),
            exact=True,
        ).is_one_reduction
    ):
        return None
    # A column may be counted from the diagonal. The product needs its index in the other factor.
    forms = (linearize(x).terms for y in find(update.value, Access) for x in y.indices)
    shift = i.index * next((x.get(i.index, 0) for x in forms if x.get(j.index) == 1), 0)
    start, stop = (tidy(x + shift) for x in j.extent.children)
    value = rewrite(substitute(update.value, {j.index.name: j.index - shift}), _with_tidy_indices)
    slopes = [(affine_in(x, i.index) or (2,))[0] for x in (start, stop)]
    if sum(map(abs, slopes)) > 1:
        return None

    hints = "rows", "first", "last", "low", "high"
    block, first, last, low, high = (context.names.variable(f"{i.index.name}_{x}") for x in hints)
    product = context.names.variable(f"{update.variable.name}_product")
    typing.add_indices(block, first, last, low, high)
    typing.add_tensor(product, ftype := typing.type_of(update.target).strong, 2)

    def at_row(bound: Expression, row: Expression) -> Expression:
        return tidy(substitute(bound, {i.index.name: row}))

    # A row without columns reads nothing, and so its subscripts may be out of range.
    end, growth = call(ops.minimum, block + ROWS, i.extent.stop), slopes[1] - slopes[0]
    width = at_row(stop - start, tidy(i.index * 0))
    widest = last - 1 if growth > 0 else first
    setup: Body = (
        assign(first, call(ops.maximum, block, tidy(width * -1 + 1)) if growth > 0 else block),
        assign(last, call(ops.minimum, end, width) if growth < 0 else end),
        assign(low, at_row(start, widest)),
        assign(high, at_row(stop, widest)),
    )
    setup = tuple(x.replace(position=at) for x in setup)
    rows, columns = (
        i.replace(extent=Range(first, last)),
        j.replace(extent=Range(low, high, j.extent.step)),
    )
    shape = tuple(call(ops.maximum, length_of(x), 0) for x in (rows, columns))
    declare = Declare(product, identity(update.op, ftype), shape, ftype, position=at)
    cell = Access(product, (i.index - first, j.index - low), is_in_range=True)
    nest = nest_of([rows, columns, k], (update.replace(target=cell, value=value),))
    blocks = Loop(block, i.extent.replace(step=ROWS), (), position=i.position)
    inside = context.inside(blocks)
    for node in (*setup, declare):
        inside = inside.after(node)
    if ftype.is_narrow or not find_contraction(nest, in_bounds(nest[0], inside)[1], False):
        return None

    total = cell.replace(indices=(i.index - first, tidy(j.index + shift - low)))
    merge = update.replace(op=update.op.merge, value=total)
    taken = merge if whole is k and found.j.body != (update,) else j.replace(body=(merge,))
    body = rewrite(i.body, before=lambda x: taken if x is whole else None)
    rest = i.replace(extent=Range(block, end), body=body)
    return (blocks.replace(body=(*setup, declare, nest[0], rest)),)


def _with_tidy_indices(node: Node) -> Node | None:
    return (
        node.replace(indices=tuple(map(tidy, node.indices))) if isinstance(node, Access) else None
    )
