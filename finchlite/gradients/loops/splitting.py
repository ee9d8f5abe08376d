"""Give each gradient that a loop adds to a nest of its own, which can be scheduled by itself.

for i, j, k in ...:                           for i, j, k in ...:
    A_grad[i, k] += C_grad[i, j] * B[k, j]        A_grad[i, k] += C_grad[i, j] * B[k, j]
    B_grad[k, j] += A[i, k] * C_grad[i, j]    for i, j, k in ...:
                                                  B_grad[k, j] += A[i, k] * C_grad[i, j]
"""

from collections.abc import Hashable

from finchlite.algebra import ops
from finchlite.gradients.loops.liveness import Names, changed, live_before, pruned
from finchlite.notation.nodes import Access, Declare, Loop, Update
from finchlite.notation.queries import assigned_scalars, values_read
from finchlite.symbolic.expressions import Body, Statement
from finchlite.symbolic.node import contains, find


def split(loop: Loop, outer: Names) -> Body:
    """Its iterations may run in any order. `outer` has the variables that outlive them."""
    body, last = pruned(loop.body, outer)[0], tuple[Statement, ...]()
    while body and _only_clears(body[-1]):
        body, last = body[:-1], (body[-1], *last)
    groups: dict[Hashable, list[Statement]] = {}
    writers = []
    for at, node in enumerate(body):
        updates = [x for x in find(node, Update) if x.variable.name in outer]
        passes_on = not live_before(body[at + 1 :]).isdisjoint(assigned_scalars((node,)))
        if contains(node, Declare) or (passes_on and (updates or contains(node, Loop))):
            return (loop,)
        targets = (x.target for x in updates if isinstance(x.target, Access))
        key = frozenset(x.indices for x in targets)
        writers += [(key, node)] * bool(updates)
    if not (changed(body) & outer).isdisjoint(values_read(body)):
        return (loop,)
    first = next((key for key, _ in writers if key), None)
    for key, node in writers:  # a scalar is summed along with the first tensor
        groups.setdefault(key or first, []).append(node)
    others = {id(node) for _, node in writers}
    parts = [
        tuple(x for x in body if id(x) not in others - {*map(id, own)})
        for own in (*groups.values(), [])
    ]
    parts[-1] += last
    return tuple(loop.replace(body=own) for x in parts if (own := pruned(x, outer)[0]))


def _only_clears(node: Statement) -> bool:
    updates = find(node, Update)
    return bool(updates) and all(
        isinstance(x.target, Access) and x.op is ops.overwrite and not x.value.names
        for x in updates
    )
