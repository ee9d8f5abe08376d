"""Which loops visit the elements that a sparse operand does not store."""

from typing import Any

from finchlite.lowering.collapse import collapsed
from finchlite.notation.dtypes import Typing
from finchlite.notation.nodes import Access, Loop, Update
from finchlite.schedule.analysis import strides
from finchlite.schedule.analysis.fills import (
    format_of,
    has_effects,
    sparse_accesses,
    without_entries,
)
from finchlite.symbolic.expressions import Body, If
from finchlite.symbolic.node import contains, find, names_in
from finchlite.symbolic.statements import statements


def visited_densely(loop: Loop, typing: Typing) -> list[Access]:
    """The operands whose sparse level it goes through, if it has work where none has an entry."""
    reads = sparse_accesses(_values(loop.body), typing)
    listed = [x for x in reads if strides.is_listed(loop, x, typing)]
    if not listed or any(format_of(x, typing).has_runs for x in listed):
        return []
    rest = without_entries(loop.body, listed, typing)
    if all(_stores_a_fill(x, typing) for x in find(rest, Update)):
        return []
    is_busy = loop.index.name in names_in(_values(rest))
    index = typing.expression(loop.index).node
    is_busy |= collapsed(rest, index, index, index, ()) is None  # type: ignore[arg-type]
    return listed if is_busy and has_effects(rest) else []


def _stores_a_fill(update: Update, typing: Typing) -> bool:
    """A constant in the gaps is the fill of a sparse result."""
    return bool(sparse_accesses(update.target, typing)) and not contains(update.value, Access)


def _values(body: Body) -> tuple[Any, ...]:
    """What a block computes and tests."""
    own = (x for x in statements(body) if isinstance(x, Update | If))
    return tuple(x.value if isinstance(x, Update) else x.condition for x in own)
