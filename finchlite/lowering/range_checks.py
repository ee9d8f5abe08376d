"""Move range checks out of loops. An affine index is in range if it is at both ends.

    for i in range(n):                    if 0 < n:
        assert within(i + 1, m), ...          assert within(1, m), ...
        y[i] = x[i + 1]                       assert within(n, m), ...
                                          for i in range(n):
                                              y[i] = x[i + 1]

Only a check that every iteration makes is moved, so no program fails that would have run.
"""

from finchlite.algebra import ops
from finchlite.assembly.nodes import Callback, Check, For, Function
from finchlite.assembly.queries import assigned, iterations, reads_memory
from finchlite.symbolic.expressions import TRUE, Body, Call, If, Statement, call, substitute
from finchlite.symbolic.facts import Facts
from finchlite.symbolic.linear import affine_in
from finchlite.symbolic.node import contains
from finchlite.symbolic.simplify import simplify


def hoist_checks(loop: For, facts: Facts) -> Body:
    """The loop, after the checks that can be made for all of its iterations at once."""
    if contains(loop, Callback):  # its effects, such as printing, come before the error
        return (loop,)
    changing = assigned((loop,))
    runs = call(ops.less if loop.step > 0 else ops.greater, loop.start, loop.stop)
    last = (
        loop.stop - loop.step
        if abs(loop.step) == 1
        else loop.start + (iterations(loop) - 1) * loop.step
    )

    def at_ends(check: Check) -> Body | None:
        if reads_memory(check):
            return None
        if changing.isdisjoint(check.names):
            return (check,)
        match check.condition:
            case Call(ops.within, (index, size)) if changing & check.names == loop.index.names:
                if affine_in(index, loop.index) and changing.isdisjoint(size.names):
                    ends = [substitute(check, {loop.index.name: end}) for end in (loop.start, last)]
                    if not (facts.is_small(loop.start) and facts.is_small(loop.stop)):
                        # So long a loop could wrap all the way around, and end in range again.
                        span = last - loop.start if loop.step > 0 else loop.start - last
                        ends.append(ends[1].replace(condition=call(ops.within, span, size)))
                    return tuple(ends)
        return None

    def separate(body: Body) -> tuple[Body, Body]:
        moved: list[Statement] = []
        kept: list[Statement] = []
        for node in body:
            if isinstance(node, Check) and (ends := at_ends(node)) is not None:
                moved += ends
            elif (
                isinstance(node, If)
                and _only_checks(node)
                and changing.isdisjoint(node.condition.names)
            ):
                inner = separate(node.then)
                moved += [node.replace(then=inner[0])] if inner[0] else []
                kept += [node.replace(then=inner[1])] if inner[1] else []
            else:
                kept.append(node)
        return tuple(moved), tuple(kept)

    moved, kept = separate(loop.body)
    if not moved:
        return (loop,)
    checks = _unproved(moved, facts.with_condition(runs))
    return (*_unproved((If(runs, checks, position=loop.position),), facts), loop.replace(body=kept))


def check_first(function: Function) -> Function:
    """Make the checks that depend only on the arguments before anything is written."""
    if contains(function, Callback):
        return function
    fixed = {p.name for p in function.parameters} - assigned(function.body)
    return function.replace(
        body=sorted(function.body, key=lambda s: not (_only_checks(s) and s.names <= fixed))
    )


def _only_checks(node: Statement) -> bool:
    if isinstance(node, If):
        return (
            not node.otherwise
            and not reads_memory(node.condition)
            and all(map(_only_checks, node.then))
        )
    return isinstance(node, Check) and not reads_memory(node)


def _unproved(body: Body, facts: Facts) -> Body:
    """Drop the checks that are proved, and join the guards of the same condition."""
    result: list[Statement] = []
    for node in body:
        assert isinstance(node, Check | If)
        condition = simplify(node.condition, facts)
        if isinstance(node, Check):
            if condition != TRUE:
                result.append(simplify(node))
                facts = facts.with_condition(node.condition)
        elif inner := _unproved(node.then, facts.with_condition(condition)):
            if condition == TRUE:
                result += inner
            elif result and isinstance(before := result[-1], If) and before.condition == condition:
                result[-1] = before.replace(
                    then=_unproved(before.then + inner, facts.with_condition(condition))
                )
            else:
                result.append(node.replace(condition=condition, then=inner))
    return tuple(result)
