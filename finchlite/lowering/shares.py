"""Cut a parallel loop into shares that hold equally many stored entries.

    for i in parallel(range(n)):          for share in parallel(range(shares)):
        W = fl.declare(0, ...)                W = fl.declare(0, ...)
        ... A[i, j] ...                       for i in range(bounds[share], bounds[share + 1]):
                                                  W[...] = 0
                                                  ... A[i, j] ...

A workspace that is quick to reset is made once for each share.
"""

from collections.abc import Callable

from finchlite.algebra import ops
from finchlite.algebra.ftypes import INT64
from finchlite.assembly.balance import CUT
from finchlite.assembly.nodes import Balance, Load, ThreadCount
from finchlite.lowering.builder import Builder
from finchlite.lowering.fragments import inline
from finchlite.lowering.looplets import Fiber
from finchlite.lowering.places import Place
from finchlite.lowering.unfurl import is_arithmetic
from finchlite.notation.nodes import Declare, Loop, Range, Reset
from finchlite.notation.queries import bound_names
from finchlite.symbolic.expressions import (
    Body,
    Expression,
    Statement,
    Variable,
    call,
    cast,
    chain,
    constant,
    integer_value,
    substitute,
)
from finchlite.symbolic.node import find, walk

#: More shares balance the threads better, but each has to set up its workspaces.
SHARES_PER_THREAD, WITH_WORKSPACES = 16, 4


def lower_shares(
    code: Builder,
    loop: Loop,
    value: Callable[[Expression], Expression],
    block: Callable[[Body], None],
) -> bool:
    """Lower a loop in shares, if it gains by that. `value` and `block` lower what is inside."""
    extent = loop.extent
    assert extent is not None
    if (
        loop.grain is None
        or loop.vectorized
        or extent.step != 1
        or integer_value(extent.start) != 0
    ):
        return False
    setup, body = _workspaces(code, loop)
    rows = _rows(loop)
    if not (setup or rows) or not code.facts.is_small(extent.stop):
        return False
    stop = code.bind("rows", code.simplify(call(ops.maximum, extent.stop, 0)))
    most = ThreadCount() * (WITH_WORKSPACES if setup else SHARES_PER_THREAD)
    count = stop // call(ops.maximum, value(loop.grain), 1)
    shares = code.bind(
        "shares", code.simplify(call(ops.minimum, call(ops.maximum, count, 1), most))
    )

    def weight(at: Expression) -> Expression:
        terms = [at]
        for view, row in rows.items():
            size, inside = view.shape[view.order[0]], substitute(row, {loop.index.name: at})
            if row != loop.index or not code.facts.ordered(stop, size):
                inside = call(ops.minimum, call(ops.maximum, inside, 0), size)
            terms.append(view.stored_before(inside))
        return chain(ops.add, terms)

    bounds = inline(code, "bounds = allocate(int64, shares + 1)", shares=shares)["bounds"]
    pointers = find(weight(loop.index), Load)
    plain = (cast(Load(x.buffer, loop.index), INT64) for x in pointers)
    if weight(loop.index) == chain(ops.add, [loop.index, *plain]):
        code.emit(Balance(bounds, shares, stop, tuple(x.buffer for x in pointers)))
    else:
        inline(code, CUT, bounds=bounds, shares=shares, rows=stop, weight=weight)

    def each(share: Variable) -> None:
        first, last = (
            code.index(f"{loop.index.name}_{end}", Load(bounds, at))
            for end, at in (("first", share), ("last", share + 1))
        )
        code.facts = code.facts.with_order(constant(0), first).with_order(last, stop)
        block((*setup, loop.replace(extent=Range(first, last), body=body, grain=None)))

    code.loop("share", constant(0), shares, each, grain=constant(1))
    return True


def _workspaces(code: Builder, loop: Loop) -> tuple[Body, Body]:
    """The declarations that can go before the loop, and its body with resets in their place."""
    changing = bound_names((loop,)) | code.mutable
    setup: list[Statement] = []
    body = list(loop.body)
    for place, node in enumerate(body):
        if isinstance(node, Declare) and node.init and node.tensor.type.is_quick_to_reset:
            parts = list(walk(node.children[1:]))
            if all(is_arithmetic(part) and changing.isdisjoint(part.names) for part in parts):
                setup.append(node)
                body[place] = Reset(node.tensor, node.init, is_local=True, position=node.position)
    return tuple(setup), tuple(body)


def _rows(loop: Loop) -> dict:
    """For each view that can count its entries, the first row that an iteration reads."""
    starts: dict[Expression, Expression] = {loop.index: loop.index}
    inner_names = bound_names(loop.body)
    for inner in find(loop.body, Loop):
        assert inner.extent is not None
        start = inner.extent.start
        if (
            loop.index.name in start.names
            and inner_names.isdisjoint(start.names)
            and all(map(is_arithmetic, walk(start)))
        ):
            starts[inner.index] = start
    return {
        place.view: starts[place.indices[0]]
        for place in find(loop.body, Place)
        if isinstance(place.part, Fiber)
        and len(place.indices) == len(place.view.order)
        and place.indices[0] in starts
        and place.view.stored_before(constant(0)) is not None
    }
