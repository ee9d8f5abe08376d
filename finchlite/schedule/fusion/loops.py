"""Fuse adjacent loops that use the same elements, as the planner fuses array operations.

    for i, j in ...: T[i, j] = A[i, j] * 2        for i, j in ...:
    for i, j in ...: y[i] += T[i, j]                  T = A[i, j] * 2
                                                      y[i] += T

Nests fuse completely if each is pointwise or one sum. Otherwise only the loops over rows fuse, so
that a row is used again while it is in cache. A contraction takes the nest after it as an epilogue.
"""

from collections.abc import Callable, Sequence

from finchlite.algebra import ops
from finchlite.notation.dtypes import Typing
from finchlite.notation.nests import nested, perfect_nest
from finchlite.notation.nodes import (
    Access,
    Agree,
    Assert,
    Declare,
    Function,
    Invoke,
    Loop,
    Reset,
    Swap,
    Update,
)
from finchlite.notation.queries import assigned_scalars, bound_names, values_read, written_tensors
from finchlite.schedule.analysis.context import Context
from finchlite.schedule.analysis.dependence import reordered
from finchlite.schedule.analysis.fills import sparse_accesses
from finchlite.schedule.analysis.size_classes import SizeClass
from finchlite.schedule.analysis.strides import by_strides, crossed
from finchlite.schedule.contraction.recognize import Contraction, find_contraction
from finchlite.schedule.contraction.spelling import respelled
from finchlite.schedule.dense.tags import is_independent
from finchlite.schedule.fusion.temporaries import localized
from finchlite.symbolic.expressions import Body, Statement, substitute
from finchlite.symbolic.node import contains, find, names_in

#: Gives two loops as one, or None.
Rule = Callable[[Loop, Loop, Context], Loop | None]


def fuse_loops(function: Function, typing: Typing) -> Function:
    if sum(isinstance(x, Loop) for x in function.body) < 2 or sparse_accesses(function, typing):
        return function
    typing.typed()  # type errors are reported in the program as it was written
    body = _fused(function.body, Context.of(function, typing), _nests)
    return function if body == function.body else localized(function.replace(body=body), typing)


def fuse_epilogues(
    function: Function, typed: Callable[[Function], Typing], class_of: Callable[[Loop], SizeClass]
) -> Function:
    """This waits for the size class, since only a packed contraction gains by an epilogue."""
    if sum(isinstance(x, Loop) for x in function.body) < 2:
        return function
    typing = typed(function)

    def rule(first: Loop, second: Loop, context: Context) -> Loop | None:
        found, nest = _contraction(first, context), perfect_nest(first)
        if (
            not (found and class_of(first).takes_epilogue)
            or found.epilogue
            or found.update not in nest[-1].body
        ):
            return None
        others, target = perfect_nest(second), found.results[0]
        read = next((x for x in find(second, Access) if x.base == target.base), None)
        own, new = {x.index: x for x in nest}, {x.index: x for x in others}
        if not read or set(read.indices) != set(new) or _summed(others, context) != {frozenset()}:
            return None
        if not own.keys() >= set(target.indices) or len(read.indices) != len(new):
            return None
        kept = [own[x] for x in target.indices]  # type: ignore[index]
        summed = nested([x for x in nest if x not in kept], (found.update,))
        return _joined(kept, summed, [new[x] for x in read.indices], others[-1].body, context)  # type: ignore[index]

    body = _fused(function.body, Context.of(function, typing), rule)
    if body == function.body:
        return function
    fused = localized(function.replace(body=body), typing, with_results=True)
    before, after = (
        sum(
            isinstance(x, Loop) and bool(_contraction(x, here))
            for x, here in Context.of(f, typed(f)).along(f.body)
        )
        for f in (function, fused)
    )
    return fused if before == after else function


def _fused(body: Body, context: Context, rule: Rule) -> Body:
    done: list[Statement] = []
    last = None  # the number of a loop that nothing but declarations has followed
    for node, here in context.along(body):
        if last is not None and _can_precede(node, done[last]):
            done.insert(last, node)
            last += 1
        elif (
            not isinstance(node, Loop)
            or node.is_while
            or contains(node, Swap, Invoke, Assert)
            or sparse_accesses(node, here.typing)  # type: ignore[arg-type]
        ):
            done.append(node)
            last = None
        elif last is not None and (both := rule(done[last], node, here)):  # type: ignore[arg-type]
            done[last] = both
        else:
            done.append(node)
            last = len(done) - 1
    return body if len(done) == len(body) else tuple(done)


def _can_precede(node: Statement, loop: Statement) -> bool:
    is_new = not isinstance(node, Reset) or node.tensor.name not in loop.names
    return (
        isinstance(node, Declare | Reset | Agree)
        and is_new
        and not contains(node, Access)
        and node.names.isdisjoint(bound_names((loop,)))
    )


def _contraction(loop: Loop, context: Context) -> Contraction | None:
    return find_contraction(perfect_nest(respelled(loop, context)[1]), context, False)


def _nests(first: Loop, second: Loop, context: Context) -> Loop | None:
    typing = context.typing
    assert typing is not None
    tensors = [{x.base.name for x in find(loop, Access) if x.indices} for loop in (first, second)]
    if (
        tensors[0].isdisjoint(tensors[1])
        or _contraction(first, context)
        or _contraction(second, context)
    ):
        return None
    a, b = (
        reordered(x, by_strides(x, x[-1].body, typing), context)
        for x in map(perfect_nest, (first, second))
    )
    if len(a) == len(b) and (both := _joined(a, a[-1].body, b, b[-1].body, context)):
        sums = _summed(perfect_nest(both), context)
        if sums is not None and len(sums - {frozenset()}) <= 1:
            return both
    has_rows = all(
        contains(x[0].body, Loop) and not crossed(x, typing) and is_independent(x[0], context)
        for x in (a, b)
    )
    if has_rows and (both := _joined(a[:1], a[0].body, b[:1], b[0].body, context)):
        return both.replace(body=_fused(both.body, context.inside(both), _nests))
    return None


def _summed(nest: Sequence[Loop], context: Context) -> set[frozenset[str]] | None:
    """For each update, the indices that it sums over. None for a nest that has a recurrence."""
    body, indices = nest[-1].body, frozenset(x.index.name for x in nest)
    written, found = written_tensors(body), set()
    if contains(body, Loop, Declare, Reset):
        return None
    for update in find(body, Update):
        name = update.variable.name
        if name in written or name in context.defined:
            found.add(summed := indices - update.target.names)
            elements = {x for x in find(body, Access) if x.base.name == name}
            if len(elements) > 1 or (
                summed and (update.op is ops.overwrite or name in values_read(body))
            ):
                return None
    return found


def _joined(
    a: Sequence[Loop], first: Body, b: Sequence[Loop], second: Body, context: Context
) -> Loop | None:
    """The loops `a` around both bodies, if each iteration has its own part of what they share."""
    equal = context.facts.equal
    for x, y in ((x.extent, y.extent) for x, y in zip(a, b, strict=True)):
        assert x is not None and y is not None
        if not (context.is_stable(x) and context.is_stable(y) and x.step == y.step):
            return None
        if (
            not (equal(x.start, y.start) and equal(x.stop, y.stop))
            or not x.names <= context.defined
        ):
            return None
    own = {x.index.name for x in a}
    renamed = {x: context.names.variable(x) for x in own & bound_names(second)}
    if renamed.keys() - {x.index.name for x in find(second, Loop)}:
        return None
    context.typing.add_indices(*renamed.values())  # type: ignore[union-attr]
    second = substitute(
        second, renamed | {y.index.name: x.index for x, y in zip(a, b, strict=True)}
    )
    both = (*first, *second)
    changed = written_tensors(both) | (assigned_scalars(both).keys() & context.defined)
    for name in changed & names_in(first) & names_in(second):
        accesses = [x for x in find(both, Access) if x.base.name == name]
        axes = list(zip(*(x.indices for x in accesses), strict=True))
        if contains(both, Reset) or not all({loop.index} in map(set, axes) for loop in a):
            return None
    (loop,) = nested(a, both)
    return loop  # type: ignore[return-value]
