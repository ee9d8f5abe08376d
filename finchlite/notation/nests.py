"""Taking loop nests apart, and building them."""

from collections.abc import Iterable

from finchlite.notation.nodes import ZERO, Loop, Range
from finchlite.symbolic.expressions import Body, Expression, Statement, Variable
from finchlite.symbolic.linear import tidy


def perfect_nest(loop: Loop) -> list[Loop]:
    """The loop and those inside it, as long as each is the only statement of the last."""
    nest = [loop]
    while len(nest[-1].body) == 1 and isinstance(inner := nest[-1].body[0], Loop):
        if inner.is_while:
            break
        nest.append(inner)
    return nest


def nested(loops: Iterable[Loop], body: Body) -> Body:
    """The loops, outermost first, around another body."""
    for loop in reversed(list(loops)):
        body = (loop.replace(body=body),)
    return body


def nest_of(loops: Iterable[Loop], body: Body) -> list[Loop]:
    """The same, for at least one loop, as a perfect nest."""
    (outermost,) = nested(loops, body)
    assert isinstance(outermost, Loop)
    return perfect_nest(outermost)


def length_of(loop: Loop) -> Expression:
    """From its start to its stop."""
    assert loop.extent is not None
    return tidy(loop.extent.stop - loop.extent.start)


def loops_over(extents: Iterable[tuple[Variable, Expression]], statement: Statement) -> Body:
    """A nest that runs each index from zero to its size, at the statement's own position."""
    loops = (Loop(i, Range(ZERO, size), (), position=statement.position) for i, size in extents)
    return nested(loops, (statement,))
