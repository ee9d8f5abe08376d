"""Bring a notation function to the form that is differentiated. Its meaning does not change."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from finchlite.algebra import ops
from finchlite.algebra.ftypes import INT64, FType
from finchlite.algebra.operator import Operator, common
from finchlite.gradients.formulas import is_inexact
from finchlite.gradients.loops.liveness import Names, changed, live_before, reads
from finchlite.notation.calls import inlined
from finchlite.notation.dtypes import Typing
from finchlite.notation.elaborate import elaborate
from finchlite.notation.nests import length_of, loops_over, nested, perfect_nest
from finchlite.notation.nodes import (
    ZERO,
    Access,
    Assert,
    CastLike,
    Conditional,
    Declare,
    Function,
    Invoke,
    Loop,
    Reset,
    Size,
    Swap,
    Update,
    assign,
)
from finchlite.notation.queries import assigned_scalars, bound_names
from finchlite.notation.user_operator import UserOperator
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
    substitute,
)
from finchlite.symbolic.linear import tidy
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import Node, contains, find, names_in, rewrite, splice, walk
from finchlite.symbolic.statements import map_blocks

#: It has the value of its first operand, and the derivative of its second.
WITH_DERIVATIVE = Operator("with_derivative", lambda a, b: a, 2, common, derivative="0, g")
#: The forward pass has made every check. These are repeated, since subscripts rely on them.
_KEPT_CHECKS = "ShapeError", "BoundsError", "SizeError"


def prepared(function: Function, ftypes: Sequence[FType], sparse: Collection[str]) -> Function:
    names = Namespace(function.names)
    function = elaborate(rewrite(function, _without_tags), ftypes)
    function = elaborate(function.replace(body=_without_operators(function.body, names)), ftypes)
    typing, names = Typing(function, ftypes), Namespace(function.names)
    swapped = names_in(find(function, Swap))

    def explicit(node: Node) -> Node | Body | None:
        match node:
            case Access() if isinstance(node.tensor, Variable):
                return node.replace(indices=node.from_start())
            case CastLike(value):
                return Cast(value, typing.type_of(node))
            case Assert(_, error) if error not in _KEPT_CHECKS:
                return ()
            case Invoke(_, number, _, writes):  # the odd numbers are for the backward passes
                return node.replace(number=2 * number) if writes else ()
            case Declare(tensor, init):
                node = node.replace(dtype=typing.types[tensor.name].strong)
                node = node.replace(format="dense") if tensor.name in swapped else node
                if init is None or isinstance(init, Literal):
                    return node
                return node.replace(init=None), *filled(tensor, init)
            case Reset(tensor, value) if not isinstance(value, Literal):
                return filled(tensor, value)
        return None

    def filled(tensor: Variable, value: Expression) -> Body:
        own = names.variable("value")
        indices, loops = every_element(tensor, typing.ranks[tensor.name], names)
        return assign(own, value), *loops_over(loops, assign(Access(tensor, indices), own))

    function = _with_fixed_shapes(rewrite(function, explicit))
    for rule in (_with_sums_apart, _with_even_ties):
        own = partial(rule, typing=Typing(function, ftypes), names=names, sparse=sparse)
        function = rewrite_nests(function, own)
    return with_own_names(function)


def fixed_shapes(function: Function) -> dict[str, tuple[Expression, ...]]:
    """For each declared tensor whose shape follows from the arguments, whatever it is swapped with.

    An empty one that only waits for a swap counts as having the shape of the others.
    """
    varying = bound_names(function.body) | names_in(find(function, Swap))
    groups: dict[str, set[Any]] = {x.tensor.name: {x.shape} for x in find(function, Declare)}
    for swap in find(function, Swap) * len(find(function, Swap)):
        both = set[Any]().union(*(groups.get(x, {None}) for x in swap.names))
        groups |= dict.fromkeys(swap.names, both)
    found = {
        x: [y for y in own if len(own) == 1 or not y or {*y} != {ZERO}] for x, own in groups.items()
    }
    return {
        name: shape
        for name, (shape, *others) in found.items()
        if isinstance(shape, tuple)
        and not others
        and varying.isdisjoint(names_in(shape))
        and not contains(shape, Access)
    }


def _with_fixed_shapes(function: Function) -> Function:
    shapes = fixed_shapes(function)

    def rule(node: Node) -> Node | None:
        match node:
            case Size(Variable(name), axis) if name in shapes:
                return shapes[name][axis]
            case Declare(Variable(name)) if name in shapes:
                return node.replace(shape=shapes[name])
        return None

    return rewrite(function, rule)


def every_element(
    tensor: Variable, rank: int, names: Namespace
) -> tuple[tuple[Variable, ...], list[tuple[Variable, Expression]]]:
    """New indices for a tensor, and each with its size."""
    indices = tuple(names.variable("i") for _ in range(rank))
    return indices, [(x, Size(tensor, axis)) for axis, x in enumerate(indices)]


def rewrite_nests(function: Function, rule: Callable[[list[Loop]], Body | None]) -> Function:
    """From the outermost loops inwards. What the rule gives is searched again."""

    def block(body: Body) -> Body:
        return splice(map(statement, body))

    def statement(node: Statement) -> Statement | Body:
        is_nest = isinstance(node, Loop) and not node.is_while
        found = rule(perfect_nest(node)) if is_nest else None  # type: ignore[arg-type]
        return map_blocks(node, block) if found is None else block(found)

    return function.replace(body=block(function.body))


def _without_tags(node: Node) -> Node | None:
    return node.replace(grain=None, vectorized=False, unroll=1) if isinstance(node, Loop) else None


def _has_operator(tree: Node) -> bool:
    return any(isinstance(getattr(x, "op", None), UserOperator) for x in walk(tree))


def _without_operators(body: Body, names: Namespace) -> Body:
    """With the statements of each `fl.operator` in place of its call."""
    done: list[Statement] = []

    def branch(node: Node) -> Node | None:
        """Only the chosen side of a conditional expression may be evaluated."""
        if not isinstance(node, Conditional) or not _has_operator(node):
            return None
        result = names.variable("choice")
        sides = ((assign(result, x),) for x in (node.then, node.otherwise))
        done.extend(_without_operators((If(node.condition, *sides),), names))
        return result

    def opened(node: Node) -> Node | None:
        if not isinstance(node, Call) or not isinstance(node.op, UserOperator):
            return None
        inside, result = inlined(node.op.definition, node.operands, names)
        done.extend(_without_operators(inside, names))
        return result  # type: ignore[return-value]

    for node in body:
        if isinstance(node, Update) and isinstance(node.op, UserOperator):
            node = node.replace(op=ops.overwrite, value=Call(node.op, (node.target, node.value)))
        node = map_blocks(node, lambda inner: _without_operators(inner, names))
        # Another statement in a `while` loop would hide its test.
        if not (isinstance(node, If) and len(body) == 1 and not node.otherwise):
            own = (
                x if isinstance(x, Statement) else rewrite(x, opened, before=branch)
                for x in node.children
            )
            node = node.with_children(list(own))
        done.append(node)
    return tuple(done)


def _is_rectangular(nest: list[Loop], loops: Sequence[Loop]) -> bool:
    varying = changed((nest[0],)) | names_in(x.index for x in loops)
    extents = [x.extent for x in loops if x.extent and x.extent.step == 1 and not x.is_while]
    return len(extents) == len(loops) and varying.isdisjoint(reads(extents))


def _with_sums_apart(
    nest: list[Loop], typing: Typing, names: Namespace, sparse: Collection[str]
) -> Body | None:
    """Take a product out of the nest that has its epilogue, so that its gradients are products too.

    for i, j in ...:                      for i, j, k in ...:
        s = 0                                 sums[i, j] += A[i, k] * B[k, j]
        for k in ...:                     for i, j in ...:
            s += A[i, k] * B[k, j]            s = sums[i, j]
        C[i, j] = tanh(s)                     C[i, j] = tanh(s)
    """
    body, indices = nest[-1].body, names_in(x.index for x in nest)
    masks = (x for x in find(body, Access) if x.base.name in sparse)
    if any(names_in(x.indices) <= indices for x in masks):
        return None
    for at, (start, loop) in enumerate(pairwise(body)):
        inner = perfect_nest(loop) if isinstance(loop, Loop) else []
        match start, inner and inner[-1].body:
            case Update(Variable() as total, ops.overwrite, first), (
                Update(target, op, value),
            ) if (
                target == total
                and op in (ops.add, ops.minimum, ops.maximum)
                and not first.names
                and indices <= value.names
                and len({*find(value, Access)}) > 1
                and changed((nest[0],)).isdisjoint(reads([value]))
                and _is_rectangular(nest, nest + inner)
            ):
                sums, ftype = names.variable(f"{total}_all"), typing.types[total.name].strong
                typing.add_tensor(sums, ftype, len(nest))
                shape = tuple(call(ops.maximum, length_of(x), 0) for x in nest)
                where = tuple(tidy(x.index - x.extent.start) for x in nest if x.extent)
                cell, position = Access(sums, where, is_in_range=True), loop.position
                rest = *body[:at], assign(total, cell, position=position), *body[at + 2 :]
                init = first.value if isinstance(first, Cast) else first
                if isinstance(init, Literal):
                    return (
                        Declare(sums, init, shape, ftype, "dense", position=position),
                        *nested(nest + inner, (Update(cell, op, value, position=position),)),
                        *nested(nest, rest),
                    )
    return None


def _with_even_ties(
    nest: list[Loop], typing: Typing, names: Namespace, sparse: Collection[str]
) -> Body | None:
    """A maximum or a minimum has the derivative of the mean of the terms that reach it.

    for k in ...:                         best = m; for k in ...: best = max(best, x[k])
        m = max(m, x[k])                  for k in ...: total += where(x[k] == best, x[k], 0)
                                          m = with_derivative(best, total / count)
    """
    match nest[-1].body:
        case (Update(target, ops.minimum | ops.maximum as op, value) as update,) if (
            is_inexact(ftype := typing.type_of(target).strong)
            and update.variable.name not in value.names
            and not update.variable.name.endswith(_BEST)
            and typing.type_of(value).strong == ftype
        ):
            indices = names_in(x.index for x in nest)
        case _:
            return None
    subscripts = getattr(target, "indices", ())
    if (is_whole := bool(target.names & indices)) and not all(
        x.names & indices for x in subscripts
    ):
        return None
    tensor, rank = update.variable, len(subscripts) * is_whole
    own, loops = every_element(tensor, rank, names)
    old, start = Access(tensor, own) if is_whole else target, list[Statement]()
    cells = []
    for hint, dtype in ((_BEST, ftype), ("_total", ftype), ("_count", INT64)):
        name = names.variable(names.fresh(tensor.name) + hint)
        typing.types[name.name] = dtype
        if is_whole:
            typing.add_tensor(name, dtype, rank)
            start.append(Declare(name, None, tuple(size for _, size in loops), dtype, "dense"))
        cells.append([Access(name, at) if is_whole else name for at in (own, subscripts)])
    (best, total, count), (best_at, total_at, count_at) = zip(*cells, strict=True)
    was_best, is_best = call(ops.equal, old, best), call(ops.equal, value, best_at)
    if value.names & {*sparse}:  # so that only the stored entries are visited
        unstored = Literal(op.identity(ftype.widened.dtype))
        is_best = call(ops.bitwise_and, call(ops.not_equal, value, unstored), is_best)
    mean = call(ops.divide, total, Cast(count, ftype))
    result = (
        *start,
        *loops_over(loops, assign(best, Cast(old, ftype))),
        *nested(nest, (Update(best_at, op, value),)),
        *loops_over(loops, assign(count, Cast(was_best, INT64))),
        *nested(nest, (Update(count_at, ops.add, Cast(is_best, INT64)),)),
        *loops_over(loops, assign(total, Cast(call(ops.where, was_best, old, ZERO), ftype))),
        *nested(nest, (Update(total_at, ops.add, call(ops.where, is_best, value, ZERO)),)),
        *loops_over(loops, assign(old, Call(WITH_DERIVATIVE, (best, mean)))),
    )
    return positioned(result, update)


#: The name of such a maximum ends in this, so that it is not rewritten in turn.
_BEST = "_best"


def positioned(body: Body, source: Node) -> Body:
    """With the line of a statement on those that have none."""
    return rewrite(
        body,
        lambda x: (
            x.replace(position=source.position)
            if isinstance(x, Statement) and not x.position
            else None
        ),
    )


def own_scalars(loop: Loop, later: Names) -> set[str]:
    """Those that each iteration sets before it reads them, and that nothing reads afterwards."""
    return assigned_scalars(loop.body).keys() - live_before(loop.body) - later


def with_own_names(function: Function) -> Function:
    """No two loops share an index or a scalar of their own, and no two declarations a name."""
    names, seen = Namespace(function.names), {*names_in(function.parameters)}
    counts = assigned_scalars(function.body)

    def renamed(own: Collection[str]) -> dict[str, Expression]:
        new = {
            x: names.variable(x.rstrip("0123456789").rstrip("_") or x)
            for x in sorted(seen & {*own})
        }
        seen.update(own)
        return {**new}

    def block(body: Body, later: Names) -> Body:
        done, rest = list[Statement](), list(body)
        while rest:
            if isinstance(rest[0], Declare):
                rest = list(substitute(tuple(rest), renamed([rest[0].tensor.name])))
            node = rest.pop(0)
            if contains(node, Loop, Declare):
                after = live_before(tuple(rest), later)
                if isinstance(node, Loop):
                    own = own_scalars(node, after) | (
                        node.index.names if not node.is_while else set()
                    )
                    seen.update(x for x, n in assigned_scalars((node,)).items() if n < counts[x])
                    node = substitute(node, renamed(own))
                    after |= live_before((node,))
                node = map_blocks(node, lambda inner, after=after: block(inner, after))  # type: ignore[misc]
            done.append(node)
        return tuple(done)

    return function.replace(body=block(function.body, Names()))
