"""Make long loops poll for signals, so that Ctrl-C can stop a kernel.

    while x != 1:                         while x != 1:
        x = step[x]                           fuel -= 9
                                              if fuel < 0:
                                                  poll()
                                                  fuel = 4194304
                                              x = step[x]

The fuel counts work across all the loops of a nest. Hot loops are spared even that:

- A nest with a small constant bound on its work, such as a matmul tile, is left as it is.
- So is a cheap innermost loop along a buffer, such as a row or a merge of two fibers. The loop
  around it counts its work.
- An outermost loop is cut into strips, with a poll after each. So is any other cheap innermost
  loop, in a second copy that runs only if it is long.
- The thread pool polls between batches of the iterations of a parallel loop.
"""

from finchlite.algebra import ops
from finchlite.algebra.ftypes import INT64, UINT64
from finchlite.assembly.nodes import Assign, Break, For, Function, While
from finchlite.codegen.work import (
    TripCounts,
    loop_depth,
    most_steps,
    own_work,
    walks_a_buffer,
    walks_consecutive_fibers,
)
from finchlite.symbolic.expressions import (
    Body,
    Expression,
    If,
    Statement,
    call,
    cast,
    constant,
    integer_value,
)
from finchlite.symbolic.limits import LOOP_DEPTH
from finchlite.symbolic.linear import Linear, atom
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.simplify import simplify
from finchlite.symbolic.statements import blocks, statements

#: The work between two polls, in the units of `work.py`: about a millisecond.
POLL_INTERVAL = 2**22
#: With less work than this for each element, or each step of a merge, a loop is cheap.
CHEAP, CHEAP_MERGE = 64, 256
#: A loop of up to so many steps is counted as if it had that many, which takes no arithmetic.
SHORT = 64
#: After so many steps, the time of one poll does not show.
WORTH_A_POLL = 1024
#: With a longer step, the length of a strip might overflow.
_MAX_STRIP_STEP = 2**32

Loops = tuple[For | While, ...]


class Poll(Statement):
    """Let Python handle signals, and leave the function if the call has failed on any thread."""


class BatchedFor(For):
    """A parallel loop, of which the pool runs at most `batch` iterations between two polls."""

    grain: Expression = constant(1)
    batch: Expression = constant(1)


def with_polls(function: Function, names: Namespace) -> Function:
    inserter = _Inserter(function, names)
    body, _ = inserter.block(function.body, ())
    if any(inserter.fuel.name in node.names for node in body):
        body = (Assign(inserter.fuel, constant(POLL_INTERVAL)), *body)
    return function.replace(body=body)


class _Inserter:
    """Each method gives new statements, and the work in them that they do not count themselves.

    `outer` has the loops around them. The work does not vary within the innermost of those.
    """

    def __init__(self, function: Function, names: Namespace) -> None:
        self.names, self.trips = names, TripCounts(function)
        self.fuel = names.variable("fuel", INT64)
        self.may_nest_deeper = loop_depth(function.body) < LOOP_DEPTH.most

    def block(self, body: Body, outer: Loops) -> tuple[Body, Linear]:
        result: list[Statement] = []
        total = Linear()
        for node in body:
            new: Body = (node,)
            work = Linear()
            if isinstance(node, For | While):
                new, work = self.loop(node, outer)
            elif isinstance(node, If):
                new, work = self.branches(node, outer)
            result += new
            total += work + own_work(node)
        return tuple(result), total

    def branches(self, node: If, outer: Loops) -> tuple[Body, Linear]:
        bodies, most = [], 0
        for branch in blocks(node):
            body, work = self.block(branch, outer)
            bodies.append((*self.spend(work), *body) if work.terms else body)
            most = max(most, work.constant)
        return (node.replace(then=bodies[0], otherwise=bodies[1]),), Linear({}, most)

    def loop(self, loop: For | While, outer: Loops) -> tuple[Body, Linear]:
        body, work = self.block(loop.body, (*outer, loop))
        work += own_work(loop)
        new, is_inner_leaf = loop.replace(body=body), bool(outer) and not loop_depth(body)
        if isinstance(new, While):
            if new.kind == "search":
                return (new,), work * SHORT
            if new.kind == "merge" and is_inner_leaf and work.constant < CHEAP_MERGE:
                return self.in_memory(loop, work.constant, outer)
        elif new.grain is not None:
            parts = new.index, new.start, new.stop, body, new.step, new.grain
            return (BatchedFor(*parts, _between_polls(work), position=new.position),), Linear()
        elif not work.terms and (most := self.trips.most(new) * work.constant) <= POLL_INTERVAL:
            return (new,), Linear({}, int(most))
        elif is_inner_leaf and work.constant < CHEAP * abs(new.step):
            if walks_a_buffer(new):
                return self.in_memory(loop, work.constant, outer)
            if self.can_cut(new):
                is_long = call(ops.greater, cast(most_steps(new), UINT64), WORTH_A_POLL)
                return (If(is_long, self.strips(new, work), (new,)),), work * WORTH_A_POLL
        elif _runs_once(loop, outer) and self.can_cut(new):
            return self.strips(new, work), Linear()
        if not any(isinstance(node, BatchedFor) for node in body):  # or else the pool polls
            new = new.replace(body=(*self.spend(work), *body))
        return (new,), Linear()

    def in_memory(self, loop: For | While, work: int, outer: Loops) -> tuple[Body, Linear]:
        """A cheap innermost loop that is no longer than a buffer. It stays as it is."""
        *further, parent = outer
        if isinstance(loop, For) and (count := self.trips.before(loop, parent)) is not None:
            return (loop,), atom(count) * work
        is_one_pass = (
            isinstance(parent, For)
            and _runs_once(parent, tuple(further))
            and walks_consecutive_fibers(loop, parent)
        )
        steps = most_steps(loop)
        if_long = If(call(ops.greater, steps, SHORT), self.spend(atom(steps) * work))
        return (loop,) if is_one_pass else (if_long, loop), Linear({}, SHORT * work)

    def can_cut(self, loop: For) -> bool:
        """A `break` would leave only one strip, and a body that polls gains nothing."""
        return (
            self.may_nest_deeper
            and abs(loop.step) <= _MAX_STRIP_STEP
            and not any(
                isinstance(node, Break | Poll | BatchedFor) for node in statements(loop.body)
            )
        )

    def strips(self, loop: For, work: Linear) -> Body:
        first, stop, span = (
            self.names.variable(f"{loop.index.name}_{part}", INT64)
            for part in ("strip", "limit", "span")
        )
        low, high = (first, stop) if loop.step > 0 else (stop, first)
        end = first + span if loop.step > 0 else first - span
        longest = simplify(_between_polls(work) * abs(loop.step))
        # The distance between two int64 may need all 64 bits.
        length = call(ops.minimum, cast(high - low, UINT64), cast(longest, UINT64))
        body = (
            Assign(span, cast(length, INT64)),
            loop.replace(start=first, stop=end),
            Assign(first, end),
            Poll(),
        )
        strips = While(call(ops.less, low, high), body, position=loop.position)
        return Assign(first, loop.start), Assign(stop, loop.stop), strips

    def spend(self, work: Linear) -> Body:
        refill = Poll(), Assign(self.fuel, constant(POLL_INTERVAL))
        return (
            Assign(self.fuel, self.fuel - work.expression()),
            If(call(ops.less, self.fuel, 0), refill),
        )


def _between_polls(work: Linear) -> Expression:
    """How many iterations with this much work make one interval."""
    return simplify(call(ops.maximum, constant(POLL_INTERVAL) // work.expression(), 1))


def _runs_once(loop: For | While, outer: Loops) -> bool:
    """Whether the loop is outermost, is parallel, or runs over the rows of one thread's share."""
    match outer:
        case (*_, For(grain=Expression() as grain) as shares) if integer_value(grain) == 1:
            if walks_consecutive_fibers(loop, shares):  # from bounds[share] to bounds[share + 1]
                return True
    return not outer or getattr(loop, "grain", None) is not None
