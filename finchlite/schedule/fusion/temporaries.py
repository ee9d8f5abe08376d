"""Shrink a tensor that only one loop uses, a part in each iteration, to that part.

    T = fl.declare(0, shape=(m, n))               for i in range(m):
    for i in range(m):                                T = fl.declare(0, shape=(n,))
        for j in range(n): T[i, j] = ...              for j in range(n): T[j] = ...
        for j in range(n): ... T[i, j] ...            for j in range(n): ... T[j] ...

One that shrinks to a single element becomes a scalar.
"""

from finchlite.algebra import ops
from finchlite.algebra.formats import Format
from finchlite.notation.dtypes import Typing
from finchlite.notation.nodes import (
    ZERO,
    Access,
    Agree,
    Declare,
    Function,
    Loop,
    Return,
    Size,
    Update,
    assign,
)
from finchlite.schedule.analysis.bounds import covered_axis
from finchlite.schedule.analysis.context import Context, rewrite_blocks
from finchlite.schedule.dense.initialization import overwrites
from finchlite.symbolic.expressions import (
    Body,
    Call,
    Cast,
    Expression,
    Literal,
    Variable,
    call,
    cast,
)
from finchlite.symbolic.facts import Facts
from finchlite.symbolic.node import Node, find, rewrite, splice


def localized(function: Function, typing: Typing, *, with_results: bool = False) -> Function:
    """`with_results` also holds each element of a returned tensor in a scalar until the end."""

    def rule(body: Body, context: Context) -> Body:
        for node, here in context.along(body):
            if isinstance(node, Declare) and typing.variable(node.tensor).type.format.is_dense:
                is_result = node.tensor.name in typing.returned
                if with_results or not is_result:
                    body = _localized(body, node.tensor, is_result, here.after(node)) or body
        return body

    return function.replace(body=rewrite_blocks(function.body, Context.of(function, typing), rule))


def _localized(block: Body, tensor: Variable, is_result: bool, context: Context) -> Body | None:
    typing = context.typing
    assert typing is not None
    ftype, result = typing.types[tensor.name].strong, block[-1:] * isinstance(block[-1], Return)
    (declare,) = (x for x in block if isinstance(x, Declare) and x.tensor == tensor)
    shape = declare.shape
    assert isinstance(shape, tuple)
    if not (isinstance(declare.init, Literal | None) and all(map(context.is_stable, shape))):
        return None
    sizes: dict[Node, Node] = {Size(tensor, axis): size for axis, size in enumerate(shape)}
    body = rewrite(block[: len(block) - len(result)], before=sizes.get)
    accesses = [x for x in find(body, Access) if x.base == tensor]
    # The loops that hold all its uses, and in which an index stands alone on an axis.
    path: dict[int, Loop] = {}
    users = [x for x in body if tensor.name in x.names and x != declare]
    while len(users) == 1 and isinstance(loop := users[0], Loop) and accesses:
        if (
            axis := covered_axis(loop, accesses, context)
        ) is None or tensor.name in loop.extent.names:  # type: ignore[union-attr]
            break
        path[axis], users = loop, [x for x in loop.body if tensor.name in x.names]
    uses = sum(x == tensor for x in find(body, Variable))
    is_read_last = any(x.base == tensor for x in find(result, Access))
    if not path or uses != len(accesses) + 1 or is_read_last:
        return None
    innermost, rest = [*path.values()][-1], [a for a in range(len(shape)) if a not in path]
    if rest and not is_result:
        parts: dict[Node, Node] = {
            x: x.replace(indices=tuple(x.indices[a] for a in rest)) for x in accesses
        }
        order = [rest.index(a) for a in typing.variable(tensor).type.axes if a in rest]
        format = declare.format and Format(*["dense"] * len(rest), order=order)
        local = declare.replace(shape=tuple(shape[a] for a in rest), dtype=ftype, format=format)
        inside: Body | None = (local, *rewrite(innermost.body, parts.get))
    elif rest or (
        is_result and not any(tensor in find(x, Variable) for x in find(innermost.body, Loop))
    ):
        return None
    else:
        element, steps = accesses[0], innermost.body
        scalar = context.names.variable(f"{tensor.name}_value") if is_result else tensor
        store: Body = (assign(element, scalar, position=innermost.position),) * is_result
        match steps[-1]:
            case Update(target, op, value) if is_result and target == element:
                value = value if op is ops.overwrite else Call(op, (element, value))
                last = rewrite(value, {element: scalar}.get)
                steps, store = steps[:-1], (assign(element, last, position=steps[-1].position),)
        inside = _in_scalar(steps, element, scalar, declare, typing)
        inside = inside and (*inside, *store)
    if inside is None:
        return None
    body = rewrite(body, before=lambda x: x.replace(body=inside) if x is innermost else None)
    # A result keeps its type, whatever is stored now. A negative size stays an error.
    checks = (
        Agree(size, call(ops.maximum, size, 0), f"{axis} of {tensor}", position=declare.position)
        for axis, size in enumerate(shape)
        if not accesses[0].is_in_range
        and not Facts().with_sizes(*find(size, Size)).ordered(ZERO, size)
    )
    left = (declare.replace(dtype=ftype),) if is_result else tuple(checks)
    return *splice(left if x == declare else x for x in body), *rewrite(result, before=sizes.get)


def _in_scalar(
    body: Body, element: Access, scalar: Variable, declare: Declare, typing: Typing
) -> Body | None:
    """None unless the scalar would have exactly the values that the element has."""
    ftype = typing.types[declare.tensor.name].strong
    changes: dict[Node, Node] = {element: scalar}
    for update in (x for x in find(body, Update) if x.target == element):
        is_overwrite = update.op is ops.overwrite
        value: Expression = update.value if is_overwrite else Call(update.op, update.children)
        if typing.type_of(value) != ftype or (ftype.is_narrow and not is_overwrite):
            return None
        if ftype.is_narrow:  # a scalar would be held in a wider type, without this rounding
            changes[update] = assign(
                scalar, Cast(rewrite(value, changes.get), ftype), position=update.position
            )
    start: Body = ()
    if declare.init and not overwrites(body, declare.tensor.name):
        start = (assign(scalar, cast(declare.init, ftype), position=declare.position),)
    return (*start, *rewrite(body, before=changes.get))
