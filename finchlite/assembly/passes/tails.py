"""For the vectorizer: take the last iterations under a mask, where the machine has masked moves.

for i in range(i_rest, n):            for i in range(i_rest, n, 4):
    s += x[i]                             inside = ramp(0, 1, 4) < broadcast(n - i, 4)
                                          s_by4 = where(inside, s_by4 + x[i:][:4][inside], s_by4)
"""

from collections.abc import Collection

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import number
from finchlite.assembly.nodes import Assign, Broadcast, Check, For, Load, Ramp, Store, While
from finchlite.symbolic.expressions import Body, Cast, Variable, call, constant
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import Node, contains, find, rewrite

_INT32 = number(np.dtype(np.int32))


def suits_masks(body: Body, vector_bytes: int) -> bool:
    """Of a body in vectors. Masks came in part with 32-byte registers, and in full with 64."""
    loads = [x for x in find(body, Load) if x.type.lanes > 1]
    stores = [x.target for x in find(body, Store)]
    return not (
        vector_bytes < 32
        or contains(body, Check, For, While)
        or any(x.lanes == 1 or x.type.kind == "c" for x in loads + stores)
        or (vector_bytes < 64 and (stores or any(x.type.dtype.itemsize < 4 for x in loads)))
        # A masked store is not forwarded to the load of the next pass, which would wait for it.
        or {x.buffer for x in loads} & {x.buffer for x in stores}
    )


def masked(
    rest: For, body: Body, lanes: int, partials: Collection[Variable], names: Namespace
) -> For:
    """The loop `rest`, which is short, with this body in vectors."""
    places = Cast(Ramp(constant(0), constant(1), lanes), _INT32.with_lanes(lanes))
    test = call(ops.less, places, Broadcast(Cast(rest.stop - rest.index, _INT32), lanes))
    inside = names.variable("inside", test.type)

    def rule(node: Node) -> Node | None:
        match node:
            case Load(mask=mask) | Store(mask=mask) if isinstance(node, Store) or node.lanes > 1:
                return node.replace(mask=call(ops.bitwise_and, inside, mask) if mask else inside)
            case Assign(variable, value) if variable in partials:
                return node.replace(value=call(ops.where, inside, value, variable))
        return None

    first = Assign(inside, test, position=rest.position)
    return rest.replace(body=(first, *rewrite(body, rule)), step=lanes)
