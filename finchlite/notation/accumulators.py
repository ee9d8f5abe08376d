"""Accumulate in a wider type than that of the result.

y = fl.declare(0)                     y_sum = fl.declare(0, dtype=np.float64)
for i, j in fl.loops():               for i, j in ...:
    y[j] += A[i, j]                       y_sum[j] += A[i, j]
                                      for j in ...: y[j] = y_sum[j]
"""

from collections.abc import Collection

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import NumberFType, number
from finchlite.notation.dtypes import Typing
from finchlite.notation.nests import loops_over
from finchlite.notation.nodes import (
    Access,
    CastLike,
    Declare,
    Function,
    Padded,
    Reset,
    Size,
    Update,
    assign,
)
from finchlite.notation.queries import written_tensors
from finchlite.symbolic.expressions import Body, Cast, Variable
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import Node, contains, rewrite
from finchlite.symbolic.statements import map_blocks, statements

#: The type in which a long sum of each single-precision type is accumulated.
DOUBLE = {
    np.dtype(np.float32): number(np.dtype(np.float64)),
    np.dtype(np.complex64): number(np.dtype(np.complex128)),
}


def in_double(function: Function, typing: Typing, accumulators: Collection[str]) -> Function:
    """Hold these single-precision scalars and tensors in double precision."""
    wide = {name: DOUBLE[typing.types[name].dtype] for name in sorted(accumulators)}
    for name in wide.keys() - typing.ranks.keys():
        function = _with_wider_scalar(function, name, typing.types[name], wide[name])
    return with_wider_tensors(function, typing, {x: wide[x] for x in wide if x in typing.ranks})


def _with_wider_scalar(
    function: Function, name: str, own: NumberFType, wide: NumberFType
) -> Function:
    scalar = Variable(name)

    def rule(node: Node) -> Node | None:
        match node:
            case Update(target, op, value) if target == scalar:
                value = rewrite(value, before=rule)
                return node.replace(
                    value=Cast(Cast(value, own), wide) if op is ops.overwrite else value
                )
            case CastLike(value, like) if like == scalar:
                return Cast(rewrite(value, before=rule), own)
            case Declare(dtype=like) if like == scalar:
                return rewrite(node.replace(dtype=own), before=rule)
        return Cast(scalar, own) if node == scalar else None

    start = (assign(scalar, Cast(scalar, wide), position=function.position),)
    body = rewrite(function.body, before=rule)
    return function.replace(body=(*start, *body) if scalar in function.parameters else body)


def with_wider_tensors(
    function: Function, typing: Typing, wide: dict[str, NumberFType]
) -> Function:
    """Each of these tensors gets a copy of the given type, which takes its updates."""
    names = Namespace(function.names)

    def block(body: Body) -> Body:
        body = tuple(map_blocks(node, block) for node in body)
        for node in body:
            if isinstance(node, Declare) and (name := node.tensor.name) in wide:
                place, node = body.index(node), node.replace(dtype=typing.types[name].strong)
                body = (
                    *body[:place],
                    node,
                    *_updating_copy(
                        node.tensor, body[place + 1 :], node, wide[name], typing, names
                    ),
                )
        return body

    body = block(function.body)
    for parameter in function.parameters:
        if parameter.name in wide:
            body = _updating_copy(parameter, body, None, wide[parameter.name], typing, names)
    return function.replace(body=body)


def _updating_copy(
    tensor: Variable,
    body: Body,
    declare: Declare | None,
    wide: NumberFType,
    typing: Typing,
    names: Namespace,
) -> Body:
    name, ftype = tensor.name, typing.types[tensor.name]
    updates = [x for x in statements(body) if isinstance(x, Update) and x.variable == tensor]
    writers = [place for place, node in enumerate(body) if name in written_tensors((node,))]
    first, last, at = writers[0], writers[-1] + 1, updates[0].position
    total = names.variable(f"{name}_sum")
    shape = tuple(Size(tensor, axis) for axis in range(typing.ranks[name]))

    def copy(source: Variable, target: Variable) -> Body:
        indices = tuple(names.variable(f"{name}_{axis}") for axis in range(len(shape)))
        copying = assign(Access(target, indices), Access(source, indices), position=at)
        return loops_over(zip(indices, shape, strict=True), copying)

    def redirected(node: Node) -> Node | None:
        match node:
            case Access(Padded() as padded) if node.base == tensor:
                return Cast(node.replace(tensor=padded.replace(tensor=total)), ftype)
            case Access() if node.base == tensor:
                return Cast(node.replace(tensor=total), ftype)
            case Reset() if node.tensor == tensor:
                return node.replace(tensor=total)
        return None

    def statement(node: Node) -> Node | None:
        if isinstance(node, Update) and node.variable == tensor and isinstance(node.target, Access):
            indices = rewrite(node.target.indices, redirected)
            value = rewrite(node.value, redirected)
            return node.replace(target=Access(total, indices), value=value)
        return rewrite(node, redirected) if isinstance(node, Reset | Access) else None

    if declare:
        start: Body = (declare.replace(tensor=total, shape=shape, dtype=wide),)
    elif isinstance(reset := body[first], Reset) and not contains(reset, Access):
        start = (Declare(total, reset.value, shape, wide, position=reset.position),)
        body, last = (*body[:first], *body[first + 1 :]), last - 1
    else:
        start = (Declare(total, None, shape, wide, position=at), *copy(tensor, total))
    return (
        *body[:first],
        *start,
        *rewrite(body[first:last], before=statement),
        *copy(total, tensor),
        *body[last:],
    )
