"""Fuse nearby loops that use the same elements, as the planner fuses array operations.

    for i, j in ...: T[i, j] = A[i, j] * 2        for i, j in ...:
    for i, j in ...: y[i] += T[i, j]                  T = A[i, j] * 2
                                                      y[i] += T

Nests fuse completely if each is pointwise or one sum. Otherwise only the loops over rows fuse, so
that a row is used again while it is in cache. A contraction takes the nest after it as an epilogue.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

from finchlite.algebra import ops
from finchlite.errors import ScheduleError
from finchlite.notation.dtypes import Typing
from finchlite.notation.nests import nest_of, nested, perfect_nest
from finchlite.notation.nodes import (
    Access,
    Agree,
    Assert,
    Declare,
    Function,
    Invoke,
    Loop,
    Reset,
    Return,
    Swap,
    Update,
    Wrapped,
)
from finchlite.notation.queries import (
    assigned_scalars,
    bound_names,
    used_whole,
    values_read,
    written_tensors,
)
from finchlite.schedule.analysis.context import Context, rewrite_blocks
from finchlite.schedule.analysis.dependence import Dependences, reordered
from finchlite.schedule.analysis.fills import sparse_accesses
from finchlite.schedule.analysis.size_classes import SizeClass
from finchlite.schedule.analysis.strides import by_strides, crossed
from finchlite.schedule.contraction.recognize import Contraction, find_contraction
from finchlite.schedule.contraction.spelling import respelled
from finchlite.schedule.dense.chunks import summed_tensors
from finchlite.schedule.dense.tags import is_independent, why_scalar
from finchlite.schedule.fusion.temporaries import localized
from finchlite.symbolic.expressions import Body, If, Statement, substitute
from finchlite.symbolic.node import contains, find, walk
from finchlite.symbolic.statements import blocks, statements

#: Gives two loops as one, or None.
Rule = Callable[[Loop, Loop, Context], Loop | None]


#: A loop is fused with one of so many statements before it, while the two have so few nodes.
WINDOW, MAX_NODES = 12, 1500


def fuse_loops(function: Function, typed: Callable[[Function], Typing]) -> Function:
    """Inner blocks go first, since they may then be perfect nests, which fuse in turn."""
    bodies = (function.body, *(x for node in statements(function.body) for x in blocks(node)))
    if all(sum(isinstance(x, Loop) for x in body) < 2 for body in bodies):
        return function
    typed(function).typed()  # type errors are reported in the program as it was written
    while True:
        typing = typed(function)
        body = rewrite_blocks(function.body, Context.of(function, typing), _fused_nests)
        if body == function.body:
            return function
        function = localized(function.replace(body=body), typing)


def _fused_nests(body: Body, context: Context) -> Body:
    return _fused(body, context, _nests)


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
    for node, here in context.along(body):
        done = (_may_fuse(node, here) and _taken_in(done, node, here, rule)) or [*done, node]  # type: ignore[arg-type]
    return body if len(done) == len(body) else tuple(done)


def _may_fuse(node: Statement, context: Context) -> bool:
    assert context.typing is not None
    return (
        isinstance(node, Loop)
        and not (node.is_while or contains(node, Swap, Invoke, Assert))
        and not sparse_accesses(node, context.typing)
    )


def _taken_in(
    done: list[Statement], loop: Loop, context: Context, rule: Rule
) -> list[Statement] | None:
    """The statements, with a loop joined to one of them. Those in between move out of the way."""
    for number in reversed(range(max(len(done) - WINDOW, 0), len(done))):
        if not _may_fuse(first := done[number], context):
            continue
        before, after = list[Statement](), list[Statement]()
        for node in done[number + 1 :]:
            (before if all(_commute(x, node) for x in (first, *after)) else after).append(node)
        # A check may be what keeps the loop's subscripts in range.
        can_pass = all(_commute(x, loop) for x in after) and not contains(
            after, Assert, Agree, Wrapped
        )
        is_small = sum(1 for _ in walk((first, loop))) <= MAX_NODES
        if can_pass and is_small and (both := rule(first, loop, context)):  # type: ignore[arg-type]
            return [*done[:number], *before, both, *after]
    return None


def _commute(a: Statement, b: Statement) -> bool:
    def disturbs(x: Statement, y: Statement) -> bool:
        declared = {z.tensor.name for z in find(x, Declare)} | used_whole((x,))
        return not (
            declared.isdisjoint(y.names) and _changed(x).isdisjoint(_changed(y) | values_read((y,)))
        )

    return not (contains((a, b), Invoke, Return) or disturbs(a, b) or disturbs(b, a))


def _changed(node: Statement) -> set[str]:
    return written_tensors((node,)) | assigned_scalars((node,)).keys()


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
        match (nest := perfect_nest(both))[-1].body:
            case If(test, then, ()) as branch, If(other, more, ()) if (
                test == other and test.names.isdisjoint(_changed(branch))
            ):  # as where several arrays are selected by one mask
                return nest_of(nest, (branch.replace(then=then + more),))[0]
        if (sums := _summed(nest, context)) is None:
            is_regular = not contains(nest[-1].body, Loop) and _is_pointwise(nest, context)
        else:
            is_regular = len(sums - {frozenset()}) <= 1
        # One that is kept from vectors would take them from the other.
        is_alike = bool(why_scalar(a[-1], typing)) == bool(why_scalar(b[-1], typing))
        if is_regular and (is_alike or not written_tensors(first.body).isdisjoint(second.names)):
            return both
    has_rows = all(
        contains(x[0].body, Loop)
        and not crossed(x, typing)
        and (is_independent(x[0], context) or summed_tensors(x[0], context))
        for x in (a, b)
    )
    if has_rows and (both := _joined(a[:1], a[0].body, b[:1], b[0].body, context)):
        return both.replace(body=_fused(both.body, context.inside(both), _nests))
    return None


def _is_pointwise(nest: Sequence[Loop], context: Context) -> bool:
    with suppress(ScheduleError):
        loops = (Dependences([x], context.inside(*nest[:n])) for n, x in enumerate(nest))
        return not any(x.reductions("fuse") for x in loops)
    return False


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
    nest = nest_of(a, (*first, *second))
    return nest[0] if Dependences(nest, context).are_local(first, second) else None
