"""A call of a kernel, as statements of the program that calls it."""

from collections.abc import Sequence

from finchlite.errors import NotationError
from finchlite.notation.jumps import without_jumps
from finchlite.notation.nodes import (
    WHILE_INDEX,
    Access,
    Elements,
    Function,
    Padded,
    Rank,
    Size,
    assign,
)
from finchlite.notation.queries import assigned_scalars, ranks
from finchlite.symbolic.expressions import (
    Body,
    Expression,
    Literal,
    Statement,
    Variable,
    substitute,
)
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import Node, find, rewrite


def inlined(
    function: Function, arguments: Sequence[Expression], names: Namespace
) -> tuple[Body, Expression | tuple[Expression, ...] | None]:
    """Its statements and its result. An argument such as `A[i]` may stand for a row."""
    function = without_jumps(function)
    own = {name: names.variable(name) for name in sorted(function.names - WHILE_INDEX.names)}
    tensors = {*ranks(function), *(x.tensor.name for x in find(function, Size | Rank | Elements))}  # type: ignore[arg-type]
    assigned, rows = assigned_scalars(function.body), dict[Expression, Access]()
    start: list[Statement] = []

    def held(variable: Variable, value: Expression) -> Variable:
        start.append(assign(variable, value, position=function.position))
        return variable

    for parameter, value in zip(function.parameters, arguments, strict=True):
        name = parameter.name
        if isinstance(value, Variable) and name not in assigned:
            own[name] = value
        elif name not in tensors:
            held(own[name], value)
        elif isinstance(value, Access) and value.tensor is value.base:
            indices = [held(names.variable("row"), x) for x in value.indices]
            rows[own[name]] = value.replace(indices=indices)
        else:
            raise NotationError(f"{function.name} takes a tensor as {name}, not `{value}`")

    def in_row(node: Node) -> Node | None:
        match node:
            case Access(Variable() as tensor, indices) if tensor in rows:
                return Access(rows[tensor].base, (*rows[tensor].indices, *indices))
            case Size(tensor, axis) if tensor in rows:
                return Size(rows[tensor].base, axis + len(rows[tensor].indices) * (axis >= 0))
            case Rank(tensor) if tensor in rows:
                return Rank(rows[tensor].base) - Literal(len(rows[tensor].indices))
            case Padded(tensor) | Elements(tensor) if tensor in rows:
                raise NotationError(f"{function.name} needs a whole tensor, not `{rows[tensor]}`")
        return None

    function = rewrite(substitute(function, own), in_row)
    if not (result := function.result):
        return (*start, *function.body), None
    # The caller may change what a result was computed from.
    body = [*start, *function.body[:-1]]
    values = [x if isinstance(x, Variable) else names.variable("result") for x in result.values]
    pairs = zip(values, result.values, strict=True)
    body += [assign(a, b, position=result.position) for a, b in pairs if a is not b]
    return tuple(body), tuple(values) if isinstance(result.value, tuple) else values[0]
