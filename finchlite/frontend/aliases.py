"""Which arrays of a trace would share memory in NumPy.

A term never changes, so an update reaches only the array that it is made through. Reading the same
elements through another would give their old values, and is refused.
"""

from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from finchlite.errors import TraceError
from finchlite.logic.terms import Align, Input, Reshape, Slice, Term

#: The indices along each axis of the array that owns the memory, or None for all of it.
Region = tuple[range, ...] | None


@dataclass
class _Place:
    """Where an array lies."""

    #: The updates of that memory so far, in one list for all that lie in it.
    updates: list[Region] = field(default_factory=list)
    #: How many of them its term knows of.
    known: int = 0
    region: Region = None
    is_view: bool = False
    #: Whether it is an updated view, whose term no longer says where it lies.
    is_apart: bool = False


class Aliases:
    def __init__(self) -> None:
        #: Each array is kept, so that its id stays its own.
        self._places: dict[int, tuple[Any, _Place]] = {}

    def _place(self, array: Any) -> _Place:
        return self._places.setdefault(id(array), (array, _Place()))[1]

    def viewed(self, view: Any, term: Term, array: Any, source: Term) -> bool:
        """Whether a term only views the `source`, an array's term. If so, that is noted."""
        root, region = _seen(term)
        if root is not _seen(source)[0] or (isinstance(root, Input) and root.has_sparse):
            return False  # a slice of sparse storage is a copy
        place = self._place(array)
        place = replace(place, region=place.region if place.is_apart else region, is_view=True)
        self._places[id(view)] = view, place
        if not term.ndim:  # NumPy copies an element
            self.check(view)
            place.updates, place.known = [], 0
        return True

    def updated(self, old: Any, new: Any, part: Any) -> None:
        """`new` is what `old` has become by an update of `part`, which is itself or a view."""
        place = self._place(old)
        place.updates.append(self._place(part).region)
        self._places[id(new)] = (
            new,
            replace(place, known=len(place.updates), is_apart=place.is_view),
        )

    def take_back(self, array: Any, part: Any, value: Any) -> None:
        """The last step of `array[key] += ...` assigns an updated view to its own place."""
        place, own = self._place(array), self._place(value)
        is_own = own.updates is place.updates and own.region == self._place(part).region
        if is_own and own.known == place.known + 1:
            place.known = own.known

    def check(self, array: Any) -> None:
        if id(array) in self._places:
            place = self._place(array)
            if any(_overlap(place.region, x) for x in place.updates[place.known :]):
                raise TraceError(
                    "this array was updated in place through another name or a view, which fl.jit "
                    "cannot follow. Write y = y + v or y[key] += v, or update a copy"
                )


def _seen(term: Term) -> tuple[Term, Region]:
    """The term behind any views, and a region of it that holds all that they show."""
    region = None
    while isinstance(term, Align | Slice | Reshape):
        region = tuple(term.detail) if isinstance(term, Slice) else None
        (term,) = term.operands
    return term, region


def _overlap(first: Region, second: Region) -> bool:
    return first is None or second is None or all(map(_may_meet, first, second))


def _may_meet(a: range, b: range) -> bool:
    if not (a and b) or (abs(a.step) == abs(b.step) and (a[0] - b[0]) % a.step):
        return False
    return min(a[0], a[-1]) <= max(b[0], b[-1]) and min(b[0], b[-1]) <= max(a[0], a[-1])


#: Those of the jit function that is being traced.
aliases: ContextVar[Aliases | None] = ContextVar("finchlite_aliases", default=None)
