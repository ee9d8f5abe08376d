"""How rows are cut into shares of equal weight. `balance` is its name for the usual weights."""

from finchlite.algebra import ops
from finchlite.algebra.ftypes import INT64, BufferFType
from finchlite.assembly.nodes import Balance, Function, Load, While
from finchlite.assembly.parser import parse_fragment
from finchlite.symbolic.expressions import Body, Statement, Variable, cast, chain, substitute
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import Node, contains, find, rewrite

#: `weight[row]` is that of all the rows before that one.
CUT = """
bounds[0] = 0
bounds[shares] = rows
for cut in range(1, shares):
    low = bounds[cut - 1]
    high = rows
    target = weight[rows] // shares * cut
    while low < high:
        middle = (low + high) >> 1
        if weight[middle] < target:
            low = middle + 1
        else:
            high = middle
    bounds[cut] = low
"""


def spelled_out(function: Function, names: Namespace | None = None) -> Function:
    """With the statements that each `balance` stands for."""
    if not contains(function.body, Balance):
        return function
    taken = names or Namespace(function.names)
    return rewrite(function, before=lambda x: _cut(x, taken) if isinstance(x, Balance) else None)


def _cut(node: Balance, names: Namespace) -> Body:
    weight = names.variable("weight", BufferFType(INT64.dtype, False))
    given = {"bounds": node.buffer, "shares": node.shares, "rows": node.rows, "weight": weight}
    body = parse_fragment(CUT, tuple((name, x.type) for name, x in given.items()))
    own = {x.name: x for x in find(body, Variable) if x.name not in given}

    def rule(part: Node) -> Node | None:
        if isinstance(part, Load) and part.buffer == weight:
            entries = (cast(Load(x, part.index), INT64) for x in node.pointers)
            return chain(ops.add, [part.index, *entries])
        if isinstance(part, While):
            part = part.replace(kind="search")
        return part.replace(position=node.position) if isinstance(part, Statement) else None

    fresh = {name: names.variable(name, x.type) for name, x in own.items()}
    return rewrite(substitute(body, given | fresh), rule)
