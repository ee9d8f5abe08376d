"""Small rewrites that give later passes one form to handle."""

from finchlite.algebra import ops
from finchlite.notation.nodes import (
    CastLike,
    Conditional,
    Declare,
    Freeze,
    Function,
    Loop,
    Return,
    Size,
    Thaw,
    Update,
    assign,
)
from finchlite.notation.queries import mutable_scalars, ranks
from finchlite.symbolic.expressions import (
    Body,
    Call,
    Expression,
    Literal,
    Statement,
    Variable,
    substitute,
)
from finchlite.symbolic.limits import EXPRESSION_DEPTH
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import Node, find, rewrite, walk
from finchlite.symbolic.statements import statements

_INDEX_ARITHMETIC = (
    *(ops.add, ops.subtract, ops.multiply, ops.floor_divide, ops.remainder, ops.negative),
    *(ops.minimum, ops.maximum, *ops.COMPARISONS),
)
_LARGEST_INLINED = 24


def drop_lifecycle(function: Function) -> Function:
    """Forget where tensors are frozen and thawed: that is inferred again after scheduling."""
    return rewrite(function, lambda node: () if isinstance(node, Freeze | Thaw) else None)


def split_deep_expressions(function: Function) -> Function:
    """Name the parts of a very deep expression, so that no pass recurses far."""
    names = Namespace(function.names)

    def split(statement: Node) -> Body | None:
        if not isinstance(statement, Update | Return) or statement.depth <= EXPRESSION_DEPTH:
            return None
        parts: list[Statement] = []

        def name(node: Node) -> Node | None:
            if not isinstance(node, Call) or node.depth < EXPRESSION_DEPTH:
                return None
            parts.append(assign(part := names.variable("part"), node, position=statement.position))
            return part

        rest = rewrite(statement, name, before=lambda node: node if _is_lazy(node) else None)
        return (*parts, rest)

    return rewrite(function, split) if function.depth > EXPRESSION_DEPTH else function


def _is_lazy(node: Node) -> bool:
    return isinstance(node, Conditional) or (
        isinstance(node, Call) and node.op in (ops.lazy_and, ops.lazy_or)
    )


def inline_index_scalars(function: Function) -> Function:
    """After `k = i + j - 1` or `n = A.shape[0]`, use the expression, so that it can be analysed."""
    mutable = mutable_scalars(function)
    indices = {loop.index.name for loop in statements(function.body) if isinstance(loop, Loop)}
    tensors = {size.tensor.name for size in find(function, Size)}
    parameters = {p.name for p in function.parameters} - mutable - ranks(function).keys()
    allowed = indices | tensors | parameters
    typed = {node.like.name for node in find(function, CastLike)}
    typed |= {d.dtype.name for d in find(function, Declare) if isinstance(d.dtype, Variable)}
    values: dict[str, Expression] = {}
    for statement in statements(function.body):
        match statement:
            case Update(Variable(name), ops.overwrite, value) if name not in mutable | typed:
                value = substitute(value, values)
                counts = value.names & (indices | tensors)
                if counts and value.names <= allowed and _is_index_arithmetic(value):
                    values[name] = value

    def dropped(node: Node) -> Body | None:
        return () if isinstance(node, Update) and node.variable.name in values else None

    return substitute(rewrite(function, dropped), values) if values else function


def _is_index_arithmetic(expression: Expression) -> bool:
    nodes = list(walk(expression))
    return len(nodes) <= _LARGEST_INLINED and all(
        node.op in _INDEX_ARITHMETIC
        if isinstance(node, Call)
        else isinstance(node, Variable | Size | Literal)
        for node in nodes
    )
