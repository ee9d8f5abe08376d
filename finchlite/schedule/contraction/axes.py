"""The block, panel and lane loops of a packed contraction."""

from typing import Any

from finchlite.algebra import ops
from finchlite.notation.dtypes import Typing
from finchlite.notation.nodes import ZERO, Loop, Range, assign
from finchlite.schedule.analysis.context import Context
from finchlite.schedule.analysis.cost import has_library_calls
from finchlite.schedule.analysis.strides import why_not_consecutive
from finchlite.symbolic.expressions import (
    Expression,
    Literal,
    Statement,
    Variable,
    call,
    substitute,
)


def counting(index: Variable, stop: Expression | int, *body: Statement, **tags: Any) -> Loop:
    return Loop(index, Range(ZERO, Literal(stop) if isinstance(stop, int) else stop), body, **tags)


class Axis:
    """One of the three blocked loops: blocks of panels, of `width` lanes each."""

    def __init__(self, loop: Loop, panels: int, width: int, context: Context) -> None:
        assert loop.extent is not None and context.typing is not None
        self.index, self.start, self.stop = loop.index, loop.extent.start, loop.extent.stop
        self.width, self.span = width, panels * width
        hints = ("block", "count", "panels", "panel", "lane", "group")
        made = [context.names.variable(f"{loop.index.name}_{hint}") for hint in hints]
        self.block, self.count, self.panels, self.panel, self.lane, self.group = made
        self.names = context.names
        #: Where the current panel starts. `each_panel` gives it a real name.
        self.corner = Variable(f"{loop.index.name}_corner'")
        context.typing.add_indices(*made, self.corner)
        self.at = self.corner + self.lane
        self.filled = call(ops.minimum, self.stop - self.corner, width)
        #: A lane's index, clamped to the end of the axis.
        self.clamped = call(ops.minimum, self.at, self.stop - 1)

    def holds(self, lanes: int) -> Expression:
        """A test of whether the current panel has this many lanes before the edge."""
        return call(ops.less_equal, self.corner + lanes, self.stop)

    def each_block(self, *body: Statement, grain: Expression | None = None) -> Loop:
        sizes = [assign(self.count, call(ops.minimum, self.stop - self.block, self.span))]
        if self.width > 1:
            sizes.append(assign(self.panels, (self.count + (self.width - 1)) // self.width))
        return Loop(self.block, Range(self.start, self.stop, self.span), (*sizes, *body), grain)

    def each_panel(self, *body: Statement, among: Range | None = None) -> Loop:
        # A fresh name, since the prover only substitutes scalars that are assigned once.
        corner = self.names.variable(self.corner.name.rstrip("'"))
        body = (
            assign(corner, self.block + self.panel * self.width),
            *substitute(body, {self.corner.name: corner}),
        )
        return Loop(self.panel, among or Range(ZERO, self.panels), body)


def in_lanes(loop: Loop, typing: Typing) -> Loop:
    """An innermost loop of independent iterations, vectorized if that would gain anything."""
    is_scalar = why_not_consecutive(loop, typing) or has_library_calls(loop.body, typing)
    return loop.replace(vectorized=not is_scalar)
