"""Ask early for memory that a loop is about to use, where the processor would ask too late.

    for k in range(n):                    for k in range(n):
        s += panel[k * 16:][:16]              prefetch(panel, k * 16 + 512)
                                              s += panel[k * 16:][:16]

A prefetch changes nothing and cannot fail, so it may point past the end of its buffer.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise

from finchlite.algebra import ops
from finchlite.algebra.ftypes import INT64
from finchlite.assembly.nodes import Allocate, Assign, For, Function, Load, Store, While
from finchlite.assembly.queries import assigned, reads_memory, rewrite_loops
from finchlite.symbolic.expressions import (
    Body,
    Cast,
    Expression,
    If,
    Statement,
    Variable,
    call,
    constant,
)
from finchlite.symbolic.linear import Linear, affine_in, difference, linearize
from finchlite.symbolic.node import contains, find, splice
from finchlite.symbolic.statements import blocks, map_blocks, statements

#: The bytes of a cache line, and how many bytes ahead a stream is fetched.
LINE, AHEAD = 64, 2048
#: So many entries are fetched for each sparse fiber, unless it has so many. The processor follows
#: a long one by itself, and would only be disturbed.
FETCHED, LONG_FIBER = 16, 40


class Prefetch(Statement):
    """Start to bring `buffer[index]` into the nearest cache."""

    buffer: Variable
    index: Expression


def with_prefetches(function: Function) -> Function:
    own = {x.buffer for x in statements(function.body) if isinstance(x, Allocate)}

    def rule(loop: For, defined: frozenset[str]) -> Body | None:
        if contains(loop.body, For, While):
            return (loop.replace(body=_fibers(loop.body, loop.index)),)
        # A short loop over an argument may be on a tile of it, and what lies beyond is not wanted.
        cells = _cells(loop.body)
        if loop.grain is None:
            cells = [x for x in cells if x.buffer in own and not contains(loop.body, Store)]
        ahead = _lines((x for x in cells if _streams(x, loop)), AHEAD)
        return (loop.replace(body=(*ahead, *loop.body)),)

    function = rewrite_loops(function, rule)
    return function.replace(body=_destinations(function.body, own))


def _cells(body: Body) -> list[Load]:
    return [*find(body, Load), *(x.target for x in find(body, Store))]


def _streams(cell: Load, loop: For) -> bool:
    """Whether each iteration takes a vector, a line or more after the last."""
    if cell.lanes == 1 or reads_memory(cell.index):
        return False
    form = affine_in(cell.index, loop.index, assigned(loop.body))
    return form is not None and LINE <= form[0] * loop.step * cell.type.dtype.itemsize <= AHEAD


def _lines(cells: Iterable[Load], ahead: int) -> Body:
    """A prefetch for each line of the cells, so many bytes further on."""
    found: dict[tuple[Variable, Expression], None] = {}
    for cell in cells:
        size, form = cell.type.dtype.itemsize, linearize(cell.index)
        start = form.constant * size // LINE * LINE
        for byte in range(start, (form.constant + cell.lanes) * size, LINE):
            index = Linear(form.terms, (byte + ahead) // size)
            found[cell.buffer, index.expression()] = None
    return tuple(Prefetch(*x) for x in found)


def _fibers(body: Body, parent: Variable) -> Body:
    """Fibers that are read in turn lie end to end. At the start of a short one, fetch ahead."""
    result = list(body[:1])
    for place, (before, node) in enumerate(pairwise(body)):
        result.append(node)
        match before, node:
            case Assign(first, start), Assign(last, stop) if (
                _pointer_at(start, parent) == 0 and _pointer_at(stop, parent) == 1
            ):
                buffers = dict.fromkeys(
                    cell.buffer
                    for loop in find(body[place:], For)
                    if loop.start == first
                    for cell in find(loop.body, Load)
                    if cell.index == loop.index
                )
                if ahead := _lines((Load(x, first, FETCHED) for x in buffers), AHEAD):
                    result.append(If(call(ops.less, last - first, constant(LONG_FIBER)), ahead))
    return tuple(result)


def _pointer_at(value: Expression, parent: Variable) -> int | None:
    """If a position is read from a buffer, how far from the parent's own element."""
    read = value.value if isinstance(value, Cast) else value
    if isinstance(read, Load) and value.type == INT64:
        return difference(read.index, parent)
    return None


def _destinations(body: Body, own: set[Variable]) -> Body:
    """Before a loop that sums panels in registers, fetch the elements that the sums then go to."""
    result: list[Statement] = []
    for place, node in enumerate(body):
        if isinstance(node, For) and isinstance(node.body[0] if node.body else None, Prefetch):
            later = assigned(body[place:])
            cells = [x for x in _stored(body[place + 1 :]) if later.isdisjoint(x.names)]
            result += _lines((x for x in cells if x.buffer not in own), 0)
        result.append(map_blocks(node, lambda inner: _destinations(inner, own)))
    return tuple(result)


def _stored(body: Body) -> Iterator[Load]:
    """The vectors that are stored outside any loop."""
    for node in body:
        if isinstance(node, If):
            yield from _stored(splice(blocks(node)))
        elif isinstance(node, Store) and node.target.lanes > 1 and not reads_memory(node.index):
            yield node.target
