"""Looplets under an affine change of index. Padding and index masks are both built from these."""

from dataclasses import replace
from typing import Any

from finchlite.algebra import ops
from finchlite.algebra.operator import Operator
from finchlite.lowering.builder import Builder
from finchlite.lowering.fragments import search
from finchlite.lowering.looplets import (
    AcceptRun,
    Fiber,
    Leaf,
    Lookup,
    Looplet,
    Run,
    Sequence,
    Spike,
    Stepper,
    Switch,
    Thunk,
)
from finchlite.lowering.places import OUTSIDE
from finchlite.symbolic.expressions import Expression, Literal, call, constant
from finchlite.symbolic.facts import FAR, Facts


def reindex(code: Builder, looplet: Looplet, scale: int, offset: Expression) -> Looplet:
    """The looplet over `i` whose child is that of `looplet` at `scale * i + offset`.

    With a scale of 0 this is random access: only thunks, runs and switches are left. A looplet that
    has an order of its own, such as a stepper, takes no other scales than 0 and 1.
    """

    if scale == 1 and offset == constant(0):
        return looplet

    def inner(part: Looplet) -> Looplet:
        return reindex(code, part, scale, offset)

    match looplet:
        case Lookup(child) if scale:
            return Lookup(lambda code, i: child(code, code.simplify(i * scale + offset)))
        case Lookup(child):
            return Run(child(code, offset))
        case Switch(condition, then, otherwise):
            return Switch(condition, inner(then), inner(otherwise))
        case Sequence(head, split, tail) if scale:
            # The first i at which scale * i + offset has crossed the split.
            near = tamed(offset, code.facts)
            if scale > 0:
                return Sequence(inner(head), (split - near + (scale - 1)) // scale, inner(tail))
            return Sequence(inner(tail), (near - split) // -scale + 1, inner(head))
        case Sequence(head, split, tail):
            return Switch(call(ops.less, offset, split), inner(head), inner(tail))
        case Thunk(make):
            return Thunk(lambda code: reindex(code, make(code), scale, offset))
        case AcceptRun(accept) if scale:
            return AcceptRun(lambda code, start, stop: accept(code, start + offset, stop + offset))
        case AcceptRun(accept):
            return Run(accept(code, offset, offset + 1))
        case Spike(body, final, stop) if scale:
            return Spike(body, final, stop - offset)
        case Spike(body, final, stop):
            return Switch(call(ops.equal, offset + 1, stop), Run(final), Run(body))
        case Stepper(first, last, end, chunk, _, (low, high)) if scale:
            return replace(
                looplet,
                end=lambda q: end(q) - offset,
                chunk=lambda q, at: inner(chunk(q, at + offset)),
                extent=(low - offset, high - offset),
                probe=None,
            )
        case Stepper(first, last, end, chunk, rest):

            def searched(code: Builder) -> Looplet:
                q = search(code, first, last, end, offset)
                return Switch(
                    call(ops.less, q, last),
                    Thunk(lambda code: reindex(code, chunk(q, end(q)), 0, offset)),
                    Run(rest),
                )

            return Thunk(searched)
    return looplet


def unfurled(code: Builder, fiber: Fiber, scale: int, offset: Expression) -> Looplet:
    """A fiber along the index `scale * i + offset`."""
    located = None if scale else fiber.locate(code, offset)
    return located or reindex(code, fiber.unfurl(code), scale, offset)


def tamed(value: Expression, facts: Facts) -> Expression:
    """A value clamped to where sums cannot wrap. It still lies on the same side of any index."""
    if facts.is_small(value):
        return value
    return call(ops.minimum, call(ops.maximum, value, -FAR), FAR)


def window(start: Expression, inside: Looplet, stop: Expression, outside: Looplet) -> Looplet:
    return Sequence(outside, start, Sequence(inside, stop, outside))


def bounded(
    code: Builder, fiber: Fiber, size: Expression, scale: int, offset: Expression, outside: Any
) -> Looplet:
    """A fiber along the index `scale * i + offset`, with `outside` where that is out of range."""
    if scale:
        return reindex(
            code, window(constant(0), fiber.unfurl(code), size, Run(outside)), scale, offset
        )
    return Switch(call(ops.within, offset, size), unfurled(code, fiber, 0, offset), Run(outside))


def compared(op: Operator, bound: Expression) -> Looplet:
    """The truth of `op(index, bound)` along the index."""
    below, at, above = (Run(Leaf(Literal(bool(op(side, 0))))) for side in (-1, 0, 1))
    if op in (ops.equal, ops.not_equal):
        return window(bound, at, bound + 1, below)
    return Sequence(below, bound if op in (ops.less, ops.greater_equal) else bound + 1, above)


def interior(looplet: Looplet) -> tuple[Expression, Looplet, Expression] | None:
    """If a looplet is padding around another: where that starts, what it is and where it stops."""
    match looplet:
        case Sequence(Run(a), start, Sequence(inside, stop, Run(b))) if a is b is OUTSIDE:
            return start, inside, stop
        case Sequence(Sequence(Run(a), start, inside), stop, Run(b)) if a is b is OUTSIDE:
            return start, inside, stop
    return None
