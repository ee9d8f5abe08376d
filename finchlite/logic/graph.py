"""Ways through a graph of terms. None of them recurses, and each visits a shared term once."""

from collections import Counter
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from operator import attrgetter
from typing import Any, TypeVar

from finchlite.errors import Position
from finchlite.logic.terms import Align, Input, Map, Term
from finchlite.symbolic.limits import TERMS

T = TypeVar("T")


def ordered(
    outputs: Sequence[Term],
    done: Container[Term] = (),
    operands: Callable[[Term], Sequence[Term]] = attrgetter("operands"),
) -> list[Term]:
    """Every term that is not `done`, after its operands."""
    order: dict[Term, None] = {}
    stack = list(reversed(outputs))
    while stack:
        term = stack[-1]
        waiting = [x for x in operands(term) if x not in order and x not in done]
        if waiting:
            stack += reversed(waiting)
        elif stack.pop() not in done:
            order[term] = None
    return list(order)


def substituted(outputs: Sequence[Term], replacements: Mapping[Term, Term]) -> list[Term]:
    """The outputs, with some of the terms that they are computed from replaced."""
    new = dict(replacements)
    for term in ordered(outputs, new) if new else ():
        new[term] = term.over(*map(new.__getitem__, term.operands))
    return [new.get(term, term) for term in outputs]


def placed(term: Term, position: Position | None) -> Term:
    """Give a line to the term, and to those behind it, as far as they have none."""
    stack = [term] if position else []
    while stack:
        if (own := stack.pop()).operands and not own.origin.position:
            own.origin = own.origin._replace(position=position)
            stack += own.operands
    return term


def _with_shape(term: Term) -> tuple[Any, ...]:
    return type(term), term.detail, term.shape, term.type.dtype


def fingerprint(
    outputs: Sequence[Term], describe: Callable[[Term], tuple[Any, ...]] = _with_shape
) -> tuple[tuple[Any, ...], list[Input]]:
    """A row for each term and then the numbers of the outputs, and the distinct inputs in order.

    A row is the term's description, followed by the numbers of its operands.
    """
    numbers: dict[Term, int] = {}
    inputs: dict[Hashable, Input] = {}
    rows: list[Any] = []
    TERMS.require(len(terms := ordered(outputs)))
    for term in terms:
        if type(term) is Input and (first := inputs.setdefault(term.token, term)) is not term:
            numbers[term] = numbers[first]
            continue
        numbers[term] = len(rows)
        rows.append((*describe(term), *map(numbers.get, term.operands)))
    return (*rows, tuple(map(numbers.get, outputs))), list(inputs.values())


class Rewriter:
    """Rebuilds a graph from its inputs up, and makes one term of those that are equal."""

    def __init__(self, outputs: Sequence[Term]) -> None:
        self.outputs = outputs
        #: The rebuilt terms that have several uses.
        self.shared: set[Term] = set()
        self._known: dict[Any, Term] = {}
        self._unique: dict[Term, Term] = {}

    def apply(self, rule: Callable[[Term], Term | None]) -> list[Term]:
        """`rule` sees each term once its operands are rebuilt, and gives None to leave it."""
        terms = ordered(self.outputs)
        uses = Counter([*self.outputs, *(x for term in terms for x in set(term.operands))])
        new: dict[Term, Term] = {}
        for term in terms:
            rebuilt = self.unique(term.over(*map(new.__getitem__, term.operands)))
            new[term] = self.unique(placed(rule(rebuilt) or rebuilt, term.origin.position))
            if uses[term] > 1:
                self.shared.add(new[term])
        return [new[term] for term in self.outputs]

    def unique(self, root: Term) -> Term:
        for term in ordered([root], self._unique):
            rebuilt = term.over(*map(self._unique.__getitem__, term.operands))
            key = (
                term.token
                if isinstance(term, Input)
                else (type(term), term.detail, term.shape, term.type, rebuilt.operands)
            )
            self._unique[term] = found = self._known.setdefault(key, rebuilt)
            self._unique[found] = found
        return self._unique[root]


def along(term: Term, marks: Sequence[T | None]) -> list[tuple[Term, tuple[T | None, ...]]]:
    """Each operand of a pointwise term, with the mark of the axis that each of its own lies along.

    An axis that is broadcast gets None.
    """
    if isinstance(term, Align):
        return [(term.operands[0], tuple(None if a is None else marks[a] for a in term.detail))]
    if not isinstance(term, Map):
        return [(term.operands[0], tuple(marks))]
    return [
        (
            x,
            tuple(
                marks[a] if x.shape[a] != 1 or term.shape[a] == 1 else None
                for a in range(-x.ndim, 0)
            ),
        )
        for x in term.operands
    ]
