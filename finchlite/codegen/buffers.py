"""Where a native function keeps the buffers that it allocates."""

import math

from finchlite.assembly.nodes import Allocate, Exchange, Function, Resize
from finchlite.symbolic.expressions import Variable, integer_value
from finchlite.symbolic.statements import statements

#: The most that one function keeps on the stack, in bytes.
STACK_BYTES = 64 * 1024


def stack_buffers(function: Function) -> dict[Variable, int]:
    """The small buffers of constant length that never leave the function, with their lengths."""
    lengths: dict[Variable, float] = {}
    for node in statements(function.body):
        if isinstance(node, Allocate | Resize):
            length = math.inf
            if isinstance(node, Allocate) and node.buffer not in function.results:
                sizes = [integer_value(size) for size in node.sizes]
                length = math.prod(math.inf if n is None or n < 1 else n for n in sizes)
            lengths[node.buffer] = max(lengths.get(node.buffer, 1), length)
        elif isinstance(node, Exchange):
            lengths |= dict.fromkeys(node.children, math.inf)
    chosen, room = {}, float(STACK_BYTES)
    for buffer, length in lengths.items():
        if (size := length * buffer.type.element_type.itemsize) <= room:
            chosen[buffer], room = int(length), room - size
    return chosen


def heap_buffers(function: Function) -> list[Variable]:
    """The others, which the function has to release or return."""
    on_stack = stack_buffers(function)
    local = dict.fromkeys(s.buffer for s in statements(function.body) if isinstance(s, Allocate))
    return [buffer for buffer in local if buffer not in on_stack]
