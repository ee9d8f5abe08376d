"""`x[mask]`. Where the selected elements are only stored back or reduced, nothing is selected.

    z[m] = z[m] ** 2 + c[m]               z[...] = np.where(m, z ** 2 + c, z)
    x[m].sum()                            np.where(m, x, 0).sum()

The selection and its count are still traced, and are then dropped as dead code.
"""

from collections.abc import Hashable, Iterable
from typing import Any

from finchlite.algebra import ops
from finchlite.logic import elementwise, shapes
from finchlite.logic.graph import fingerprint, ordered, substituted
from finchlite.logic.terms import Convert, Map, Reduce, Routine, Term
from finchlite.planning.programs import COMPRESS


class Masks:
    def __init__(self, tape: Any) -> None:
        self.tape = tape
        #: How many elements each mask selects, until memory is written or a block ends.
        self.counts: dict[Any, Any] = {}
        #: What each array that was computed since then was computed from.
        self._definitions: dict[Term, Term] = {}
        #: The terms that have no reduction of a selection left in them. None before the first mask.
        self._done: set[Term] | None = None

    def define(self, array: Term, value: Term) -> None:
        (self._definitions[array],) = substituted([value], self._definitions)

    def count(self, mask: Any) -> Any:
        tape, before = self.tape, self._key(mask._held)
        if (size := self.counts.get(_key(mask._held), self.counts.get(before))) is None:
            size = tape.solver.size(tape.late_integer(tape.scalar(mask.sum())))
        self.counts[before] = self.counts[_key(mask._held)] = size
        return size

    def _key(self, mask: Term) -> Any:
        """Equal for two masks that are spelled alike, whichever of their parts are in memory."""
        return _key(*substituted([mask], self._definitions))

    def forget(self, memories: set[Any] | None = None) -> None:
        """What depends on this memory, or on any."""
        if not (self.counts or self._definitions):
            return
        sources = self.tape.sources

        def is_stale(tokens: Iterable[Any]) -> bool:
            return not memories or any(
                x in sources and sources[x].memory in memories for x in tokens
            )

        self.counts = {x: n for x, n in self.counts.items() if not is_stale(y[3] for y in x[:-1])}
        self._definitions = {
            array: value
            for array, value in self._definitions.items()
            if not is_stale(getattr(x, "token", 0) for x in ordered([array, value]))
        }

    def selected(self, array: Any, mask: Any) -> Any:
        """The mask is for the first axes of the array."""
        self._done = self._done or set()
        shape = self.count(mask), *array.shape[mask.ndim :]
        term = Routine((array._held, mask._held), COMPRESS, shape, array._held.type)
        return self.tape.array(term, (array,))

    def stored(self, array: Any, mask: Any, value: Term) -> Term | None:
        """What the array holds after `array[mask] = value`, if that needs no selection."""
        rank = array.ndim - mask.ndim + 1
        is_selection = value.ndim == rank and value.shape[0] is self.count(mask)
        if not is_selection or (whole := _spread(value, rank, mask._held)) is None:
            return None
        value = elementwise.convert(whole, array._held.type)
        return _where(mask._held, shapes.broadcast_to(value, array.shape), array._held)

    def without_selections(self, root: Term) -> Term:
        """With each reduction over selected elements taken over all of them instead."""
        if self._done is None:
            return root
        new: dict[Term, Term] = {}
        for term in ordered([root], self._done):
            new[term] = _reduced(term.over(*(new.get(x, x) for x in term.operands)))
            self._done.add(new[term])
        return new.get(root, root)


def _key(mask: Term) -> Hashable:
    return fingerprint([mask], lambda x: (type(x), x.detail, x.shape, getattr(x, "token", 0)))[0]


def _is_selection(term: Term) -> bool:
    return isinstance(term, Routine) and term.detail is COMPRESS


def _where(mask: Term, value: Term, other: Term) -> Term:
    aligned = shapes.expand_dims(mask, tuple(range(mask.ndim, value.ndim)))
    return elementwise.elementwise(ops.where, aligned, value, other)


def _spread(value: Term, rank: int, mask: Term) -> Term | None:
    """The same computation on all elements, if it cannot fail on those that were left out."""
    new: dict[Term, Term] = {}
    fixed = {x for x in ordered([value]) if x.ndim < rank}
    inside = {y for x in ordered([value]) if _is_selection(x) for y in x.operands}
    for term in ordered([value], fixed | inside):
        if term.ndim != rank or term.shape[0] is not value.shape[0]:
            return None
        if _is_selection(term):
            new[term] = term.operands[0]
        elif not isinstance(term, Map | Convert) or (
            term.detail is ops.pow and term.type.kind == "i"
        ):
            return None
        elif all(x in new or x in fixed for x in term.operands):
            operands = tuple(new.get(x, x) for x in term.operands)
            new[term] = type(term)(operands, term.detail, (*mask.shape, *term.shape[1:]), term.type)
        else:
            return None
    return new.get(value)


def _reduced(term: Term) -> Term:
    if not (isinstance(term, Reduce) and 0 in term.detail.axes):
        return term
    (x,), (op, axes, *_) = term.operands, term.detail
    masks = (y.operands[1] for y in ordered([x]) if _is_selection(y) and y.shape[0] is x.shape[0])
    if (
        not (mask := next(masks, None))
        or x.type.is_narrow
        or not (whole := _spread(x, x.ndim, mask))
    ):
        return term
    every = *range(mask.ndim), *(a + mask.ndim - 1 for a in axes if a)
    rest = elementwise.constant(op.identity(x.type.dtype))
    return Reduce(
        (_where(mask, whole, rest),), term.detail._replace(axes=every), term.shape, term.type
    )
