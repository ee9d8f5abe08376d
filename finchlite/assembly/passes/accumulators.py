"""Keep in variables, and so in registers, the elements that a loop updates again and again.

for k in range(n):                    if 0 < n:
    y[i] += x[k]                          y_held = y[i]
                                          for k in range(n):
                                              y_held += x[k]
                                          y[i] = y_held
"""

from collections.abc import Sequence
from itertools import combinations

from finchlite.algebra import ops
from finchlite.assembly.nodes import (
    Allocate,
    Assign,
    Break,
    Broadcast,
    Check,
    For,
    Function,
    Load,
    Store,
    store,
)
from finchlite.assembly.queries import assigned, operands, reads_memory, rewrite_loops
from finchlite.symbolic.expressions import (
    Body,
    Expression,
    If,
    Variable,
    call,
    constant,
    integer_value,
)
from finchlite.symbolic.linear import difference
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import Node, Tree, contains, find, rewrite, walk

#: A buffer with more cells than this stays in memory.
MAX_CELLS = 64


def promote_buffers(function: Function) -> Function:
    """Replace a local buffer that is only ever indexed by constants with a variable per cell."""
    names = Namespace(function.names)
    for buffer in dict.fromkeys(allocation.buffer for allocation in find(function, Allocate)):
        uses = [node for node in walk(function) if buffer in node.children]
        cells = _cells(uses, buffer)
        plain = all(isinstance(use, Load | Store | Allocate) for use in uses)
        fixed = all(not a.names - buffer.names for a in uses if isinstance(a, Allocate))
        shared = any(
            loop.grain is not None
            and buffer.name in loop.names
            and buffer.name not in assigned(loop.body)
            for loop in find(function, For)
        )
        if (
            plain
            and fixed
            and not shared
            and cells
            and all(integer_value(c.index) is not None for c in cells)
        ):
            held = {c: names.variable(f"{buffer.name}_{c.index}", c.type) for c in cells}
            zeros = tuple(Assign(variable, _zero(variable)) for variable in held.values())

            def replaced(node: Node, buffer: Variable = buffer, zeros: Body = zeros) -> Body | None:
                return zeros if isinstance(node, Allocate) and node.buffer == buffer else None

            function = rewrite(_in_variables(function, held), replaced)
    return function


def hold_accumulators(function: Function) -> Function:
    names = Namespace(function.names)

    def rule(loop: For, defined: frozenset[str]) -> Body | None:
        # A check or a break may be what keeps an access in bounds.
        if loop.grain is not None or contains(loop.body, Check, Break):
            return None
        changing = assigned((loop,))
        certain = [s for s in loop.body if isinstance(s, Store)] + find(
            [x for s in loop.body for x in operands(s)], Load
        )
        held: dict[Load, Variable] = {}
        for buffer in dict.fromkeys(s.buffer for s in loop.body if isinstance(s, Store)):
            cells = _cells(list(walk(loop.body)), buffer)
            steady = all(changing.isdisjoint(c.names) and not reads_memory(c.index) for c in cells)
            if steady and set(cells) <= set(_cells(certain, buffer)):
                held |= {c: names.variable(f"{buffer.name}_held", c.type) for c in cells}
        if not held or reads_memory(loop.start) or reads_memory(loop.stop):
            return None
        at = loop.position
        body = (
            *(Assign(variable, cell, position=at) for cell, variable in held.items()),
            _in_variables(loop, held),
            *(store(cell, variable).replace(position=at) for cell, variable in held.items()),
        )
        runs = call(ops.less if loop.step > 0 else ops.greater, loop.start, loop.stop)
        return (If(runs, body, position=at),)

    return rewrite_loops(function, rule)


def _cells(nodes: Sequence[Node], buffer: Variable) -> list[Load]:
    """The distinct places of a buffer that are accessed, or none if two of them may overlap."""
    accesses = (n for n in nodes if isinstance(n, Load | Store) and n.buffer == buffer)
    cells = list(dict.fromkeys(n.target if isinstance(n, Store) else n for n in accesses))
    if len(cells) > MAX_CELLS or any(cell.mask or cell.index.type.lanes > 1 for cell in cells):
        return []
    for a, b in combinations(cells, 2):
        gap = difference(b.index, a.index)
        if gap is None or -b.lanes < gap < a.lanes:
            return []
    return cells


def _in_variables(tree: Tree, held: dict[Load, Variable]) -> Tree:
    def rule(node: Node) -> Node | None:
        if isinstance(node, Store) and node.target in held:
            return Assign(held[node.target], node.value, position=node.position)
        return held.get(node) if isinstance(node, Load) else None

    return rewrite(tree, rule)


def _zero(variable: Variable) -> Expression:
    zero = constant(0, variable.type.with_lanes(1))
    return zero if variable.type.lanes == 1 else Broadcast(zero, variable.type.lanes)
