"""Load an element once where straight-line code uses it several times.

s += x[i] * a                         x_value = x[i]
t += x[i] * b                         s += x_value * a
                                      t += x_value * b
"""

from collections import Counter
from collections.abc import Iterator

from finchlite.assembly.nodes import Assign, Function, Load, Store
from finchlite.assembly.queries import assigned, reads_memory
from finchlite.symbolic.expressions import Body, Statement
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import find, rewrite, splice
from finchlite.symbolic.statements import map_blocks


def share_loads(function: Function) -> Function:
    names = Namespace(function.names)

    def block(body: Body) -> Body:
        return splice(map(shared, _runs([map_blocks(node, block) for node in body])))

    def shared(run: Body) -> Body:
        if not isinstance(run[0], Assign | Store):
            return run
        changing = assigned(run)
        counts = Counter(
            x for x in find(run, Load) if changing.isdisjoint(x.names) and not reads_memory(x.index)
        )
        held = {
            x: names.variable(f"{x.buffer.name}_value", x.type) for x, n in counts.items() if n > 1
        }
        if not held:
            return run
        loads = (
            Assign(variable, load, position=run[0].position) for load, variable in held.items()
        )
        return (*loads, *rewrite(run, before=held.get))

    return function.replace(body=block(function.body))


def _runs(body: list[Statement]) -> Iterator[Body]:
    """Stretches in which memory does not change: assignments, and then at most one store."""
    run: list[Statement] = []
    for node in body:
        if run and not (isinstance(run[-1], Assign) and isinstance(node, Assign | Store)):
            yield tuple(run)
            run = []
        run.append(node)
    if run:
        yield tuple(run)
