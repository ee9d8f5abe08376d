"""What a computation gives where its sparse operands have no entries.

The answer comes from the simplifier that lowering uses. The planner asks it about one operation,
and the scheduler about a whole nest.
"""

from collections.abc import Collection, Sequence
from typing import Any

from finchlite.algebra import ops
from finchlite.algebra.formats import Format
from finchlite.algebra.ftypes import NumberFType, is_narrow_float
from finchlite.algebra.operator import Operator
from finchlite.lowering.places import Unstored
from finchlite.lowering.simplify import simplify_body
from finchlite.notation.dtypes import Typing, applied
from finchlite.notation.nodes import Access, Padded, Update, assign
from finchlite.notation.promotion import Typed
from finchlite.symbolic.expressions import Body, Call, Expression, If, Literal, Variable, constant
from finchlite.symbolic.facts import Facts
from finchlite.symbolic.node import Node, find, rewrite

#: A fill that depends on scalars which come at run time.
UNKNOWN: Any = object()


def format_of(access: Access, typing: Typing) -> Format:
    return typing.variable(access.base).type.format


def sparse_accesses(tree: Node | Body, typing: Typing) -> list[Access]:
    return [access for access in find(tree, Access) if not format_of(access, typing).is_dense]


def without_entries(body: Body, absent: Collection[Access], typing: Typing) -> Body:
    """What is left of a block, typed, where these operands have no entries."""
    fills: dict[Node, Expression] = {}
    for access in absent:
        typed = typing.expression(access)
        fill = typing.variable(access.base).type.fill_value
        padding = access.tensor.value if isinstance(access.tensor, Padded) else None
        if fill is not None and (padding is None or getattr(padding, "value", None) == fill):
            fills[typed.node] = Unstored(constant(fill, typed.type).value)

    def read(node: Node) -> Node | None:
        if isinstance(node, Update):
            return node.replace(value=rewrite(node.value, before=fills.get))
        return fills.get(node)

    return simplify_body(rewrite(typing.block(body), before=read), Facts(), (), ())


def has_effects(body: Body) -> bool:
    """Whether a block does more than to name values, which as a rule only it reads."""
    return not all(
        isinstance(x, Update) and isinstance(x.target, Variable) and x.op is ops.overwrite
        for x in body
    )


def for_most_data(body: Body) -> Body:
    """What is left of such a block for most data, in which `0 / x` is 0, and `0 > x` is false."""
    return simplify_body(rewrite(body, _mostly), Facts(), (), ())


def _mostly(node: Node) -> Node | Body | None:
    match node:
        case Call(ops.divide | ops.floor_divide, (Unstored(0) as zero, _)):
            return zero
        case If(Call(op, operands), _, otherwise) if op in ops.COMPARISONS and Unstored in map(
            type, operands
        ):
            return otherwise
    return None


def fill_of(op: Operator, operands: Sequence[tuple[Any, NumberFType]]) -> Any:
    """The fill of an operation's result, UNKNOWN, or None if the result is dense.

    Each operand has its type, and is a `Literal`, a fill, UNKNOWN, or None for a dense array.
    """

    fills: dict[Node, Node] = {}
    typed = []
    for number, (value, ftype) in enumerate(operands):
        ftype = ftype.widened if is_narrow_float(ftype) else ftype
        node = Variable("dense" if value is None else f"x{number}", ftype.strong)
        typed.append(Typed(value if isinstance(value, Literal) else node, ftype))
        if not (value is None or value is UNKNOWN or isinstance(value, Literal)):
            fills[node] = Unstored(constant(value, ftype.strong).value)
    call = rewrite(applied(op, typed).node, before=fills.get)
    (exact,) = simplify_body((assign(Variable("result", call.type), call),), Facts(), (), ())
    if isinstance(value := exact.children[1], Literal):
        return value.value
    return None if "dense" in for_most_data((exact,))[0].names else UNKNOWN
