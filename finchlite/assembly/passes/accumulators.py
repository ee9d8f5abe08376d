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
from finchlite.assembly.nodes import Assign, Break, Check, For, Function, Load, Store, While, store
from finchlite.assembly.queries import assigned, operands, reads_memory
from finchlite.symbolic.expressions import (
    Body,
    Expression,
    If,
    Statement,
    Variable,
    call,
    integer_value,
)
from finchlite.symbolic.linear import difference
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import Node, Tree, contains, find, rewrite, walk
from finchlite.symbolic.statements import map_blocks

#: A buffer with more cells than this stays in memory.
MAX_CELLS = 64


def hold_accumulators(function: Function) -> Function:
    names = Namespace(function.names)

    def block(body: Body) -> Body:
        done: list[Statement] = []
        for node in (map_blocks(statement, block) for statement in body):
            cells = _steady_cells(node) if isinstance(node, For | While) else []
            if not cells:
                done.append(node)
                continue
            assert isinstance(node, For | While)
            held = {c: names.variable(_name(c), c.type) for c in cells}
            unread = [c for c in cells if not _take_store(done, c, held[c])]
            # A cell that was just stored is in bounds. Any other is so only if the loop runs.
            loads = [Assign(held[c], c, position=node.position) for c in unread]
            stores = {c: store(c, held[c]).replace(position=node.position) for c in cells}
            guarded = (*loads, _in_variables(node, held), *map(stores.pop, unread))
            done += [If(_runs(node), guarded, position=node.position)] if unread else guarded
            done += stores.values()
        return tuple(done)

    return function.replace(body=block(function.body))


def _runs(loop: For | While) -> Expression:
    if isinstance(loop, While):
        return loop.condition
    return call(ops.less if loop.step > 0 else ops.greater, loop.start, loop.stop)


def _steady_cells(loop: For | While) -> list[Load]:
    """The elements that every iteration accesses, of the buffers that it accesses nowhere else."""
    # A check or a break may be what keeps an access in bounds.
    if (
        (isinstance(loop, For) and loop.grain is not None)
        or contains(loop.body, Check, Break)
        or any(map(reads_memory, operands(loop)))
    ):
        return []
    changing = assigned((loop,))
    stored, loaded = _on_every_path(loop.body)
    found: list[Load] = []
    for buffer in dict.fromkeys(cell.buffer for cell in stored):
        cells = _cells(list(walk(loop.body)), buffer)
        steady = all(changing.isdisjoint(c.names) and not reads_memory(c.index) for c in cells)
        found += cells if steady and set(cells) <= {*stored, *loaded} else []
    return found


def _on_every_path(body: Body) -> tuple[list[Load], list[Load]]:
    """The cells that a body is sure to store to, and those that it is sure to load."""
    stored = [node.target for node in body if isinstance(node, Store)]
    loaded = find([x for node in body for x in operands(node)], Load)
    for node in body:
        if isinstance(node, If) and node.otherwise:
            sides = map(_on_every_path, (node.then, node.otherwise))
            for cells, first, second in zip((stored, loaded), *sides, strict=True):
                cells += [cell for cell in first if cell in second]
    return stored, loaded


def _take_store(before: list[Statement], cell: Load, variable: Variable) -> bool:
    """If the last statement to touch the cell stores to it, make that assign the variable."""
    for place, node in reversed(list(enumerate(before))):
        if isinstance(node, Store) and node.target == cell:
            before[place] = Assign(variable, node.value, position=node.position)
            return True
        plain = isinstance(node, Assign | Store) and assigned((node,)).isdisjoint(cell.names)
        if not plain or any(x.buffer == cell.buffer for x in find(node, Load)):
            return False
        if isinstance(node, Store) and not _cells([node, cell], cell.buffer):
            return False
    return False


def _name(cell: Load) -> str:
    offset = integer_value(cell.index)
    return f"{cell.buffer.name}_{'held' if offset is None or offset < 0 else offset}"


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
