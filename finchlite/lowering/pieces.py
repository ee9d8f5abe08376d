"""A part of a loop that is being lowered."""

from dataclasses import dataclass, replace

from finchlite.lowering.looplets import Looplet
from finchlite.lowering.places import advance
from finchlite.symbolic.expressions import Body, Expression
from finchlite.symbolic.linear import Linear


@dataclass(frozen=True)
class Piece:
    """A part of the loop's extent, and the body as it stands there."""

    start: Expression
    stop: Expression
    body: Body
    #: What the splits so far say of the index. It is simpler to reason with than the bounds.
    known: tuple[Linear, ...] = ()
    tagged: bool = True
    #: Whether it lies within one chunk of a stepper.
    is_chunk: bool = False

    def advanced(self, looplet: Looplet, part: object) -> "Piece":
        return replace(self, body=advance(self.body, {looplet: part}))
