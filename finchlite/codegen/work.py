"""Rough estimates of the work in assembly, which decide where a kernel polls for signals.

No result depends on them. The unit is one node of an expression: a nanosecond at most, as a rule.
"""

import math
from collections import Counter
from itertools import takewhile

from finchlite.algebra import ops
from finchlite.algebra.ftypes import INT64
from finchlite.assembly.nodes import Assign, For, Function, Load, Store, While
from finchlite.assembly.queries import assigned, iterations, operands, reads_memory
from finchlite.codegen.blocks import BlockProduct
from finchlite.symbolic.expressions import (
    Body,
    Call,
    Expression,
    Statement,
    Variable,
    chain,
    integer_value,
    substitute,
)
from finchlite.symbolic.linear import Linear, affine_in, difference, linearize
from finchlite.symbolic.node import find, names_in, walk
from finchlite.symbolic.simplify import simplify
from finchlite.symbolic.statements import blocks, statements

ELEMENTARY_CALL, BLOCK_PRODUCT = 64, 8192
#: Limits on the search for a bound, and on the substitutions in a trip count.
_SEARCH_STEPS, _SUBSTITUTIONS = 256, 3


def own_work(node: Statement) -> int:
    """The work of a statement, apart from the statements inside it."""
    if isinstance(node, BlockProduct):
        return BLOCK_PRODUCT
    return 1 + sum(
        ELEMENTARY_CALL if isinstance(x, Call) and x.op.cost != "instruction" else 1
        for x in walk(operands(node))
    )


def loop_depth(body: Body) -> int:
    depths = (isinstance(s, For | While) + loop_depth(inner) for s in body for inner in blocks(s))
    return max(depths, default=0)


def walks_a_buffer(loop: For) -> bool:
    """Whether each iteration accesses a new element, so that memory bounds the trip count."""
    direct = [x for node in loop.body for x in operands(node)]
    accesses = [*find(direct, Load), *(x.target for x in loop.body if isinstance(x, Store))]
    varying = assigned(loop.body)
    forms = (affine_in(x.index, loop.index, varying) for x in accesses if x.mask is None)
    return any(form and form[0] for form in forms)


def most_steps(loop: For | While) -> Expression:
    """About how many steps a `for` or a merge will take. It may be negative if there are none."""
    if isinstance(loop, For):
        span = loop.stop - loop.start if loop.step > 0 else loop.start - loop.stop
        return simplify(span // abs(loop.step))
    tests = (x for x in find(loop.condition, Call) if x.op is ops.less)
    return chain(ops.add, [x.operands[1] - x.operands[0] for x in tests])


def walks_consecutive_fibers(loop: For | While, parent: For) -> bool:
    """Whether its length comes from `pointers[i]` and `pointers[i + 1]`, for the parent's `i`."""
    sources = {most_steps(loop)}
    earlier = takewhile(lambda x: x is not loop, statements(parent.body))
    for node in reversed(list(earlier)):
        if isinstance(node, Assign) and node.variable.name in names_in(sources):
            sources.add(node.value)
    loads, varying = set(find(sources, Load)), assigned(parent.body)

    def is_paired(load: Load) -> bool:
        form = affine_in(load.index, parent.index, varying)
        steps = (difference(x.index, load.index) for x in loads if x.buffer == load.buffer)
        return form is not None and abs(form[0]) == 1 and not {1, -1}.isdisjoint(steps)

    return bool(loads) and all(map(is_paired, loads))


class TripCounts:
    """Answers questions about a function's loops from its variables that are assigned once."""

    def __init__(self, function: Function) -> None:
        binders = [x for x in statements(function.body) if isinstance(x, Assign | For)]
        assignments = [x for x in binders if isinstance(x, Assign)]
        counts = Counter(x.name for x in (*function.parameters, *(x.variable for x in assignments)))
        mutable = {name for name, count in counts.items() if count > 1}
        self._values = {
            x.variable.name: x.value
            for x in assignments
            if x.variable.type == INT64 and mutable.isdisjoint(x.names)
        }
        self._order = {x.children[0].name: place for place, x in enumerate(binders)}

    def most(self, loop: For) -> float:
        """A constant that the trip count cannot exceed, or infinity."""
        span = (linearize(loop.stop) - linearize(loop.start)) * (1 if loop.step > 0 else -1)
        bound = self._upper_bound(span, _SEARCH_STEPS)
        return bound if bound == math.inf else max(math.ceil(bound / abs(loop.step)), 0)

    def before(self, loop: For, parent: For | While) -> Expression | None:
        """The trip count in terms of what is known before the parent starts, if it can be."""
        count, varying = iterations(loop), assigned((parent,))
        for _ in range(_SUBSTITUTIONS):
            local = count.names & varying & self._values.keys()
            count = substitute(count, {name: self._values[name] for name in local})
        return count if varying.isdisjoint(count.names) and not reads_memory(count) else None

    def _upper_bound(self, form: Linear, steps: int) -> float:
        if not form.terms or not steps:
            return math.inf if form.terms else form.constant
        # The term that was defined last goes first, since its parts may cancel the others.
        term = max(form.terms, key=self._rank)
        factor, rest = form.terms[term], form.without(term)
        match term:
            case Variable(name) if name in self._values:
                return self._upper_bound(rest + linearize(self._values[name]) * factor, steps - 1)
            case Call(ops.minimum | ops.maximum as op, cases):
                choose = min if (op is ops.minimum) == (factor > 0) else max
                return choose(
                    self._upper_bound(rest + linearize(x) * factor, steps // 2) for x in cases
                )
            case Call(ops.floor_divide, (a, b)) if (divisor := integer_value(b) or 0) > 0:
                dividend = linearize(a) - (0 if factor > 0 else divisor - 1)
                bound = self._upper_bound(rest * divisor + dividend * factor, steps - 1)
                return bound if bound == math.inf else bound // divisor
        return math.inf

    def _rank(self, term: Expression) -> tuple[int, int]:
        return max((self._order.get(name, -1) for name in term.names), default=-1), term.depth
