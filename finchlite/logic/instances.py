"""Terms with symbolic sizes, for one choice of those sizes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from finchlite.logic import shapes
from finchlite.logic.graph import ordered
from finchlite.logic.sizes import Symbolic, estimate, with_sizes
from finchlite.logic.terms import Align, Input, Reshape, Routine, Slice, Term


def symbolic_sizes(outputs: Sequence[Term]) -> Iterator[Symbolic]:
    found: list[Symbolic] = []
    for term in ordered(outputs):
        with_sizes(
            (term.shape, term.value if isinstance(term, Input) else term.detail), found.append
        )
    return iter(found)


def instantiated(
    outputs: Sequence[Term],
    convert: Callable[[Symbolic], Any],
    inputs: Mapping[Term, Term],
    *,
    stretches: bool = True,
) -> list[Term]:
    """With each size converted, and these inputs replaced.

    With `stretches`, the new sizes tell which axes are broadcast.
    """
    new = dict(inputs)
    for term in ordered(outputs, new):
        shape, operands = with_sizes(term.shape, convert), tuple(new[x] for x in term.operands)
        detail = term.detail if isinstance(term, Input) else with_sizes(term.detail, convert)
        if isinstance(term, Input):
            new[term] = _input(term, shape, convert)
        elif shape is term.shape and detail is term.detail and operands == term.operands:
            new[term] = term
        elif isinstance(term, Align):
            new[term] = shapes.align(operands[0], detail, shape)
        elif isinstance(term, Slice):
            pairs = zip(detail, shape, strict=True)
            steps = tuple(
                (x if n != 0 else 0, 1 if n in (0, 1) else step) for (x, step), n in pairs
            )
            new[term] = shapes.window(operands[0], steps, shape)
        elif isinstance(term, Reshape):
            new[term] = shapes.reshaped(operands[0], shape)
        elif is_stretch(term) and stretches:
            new[term] = shapes.align(operands[0], range(len(shape)), shape)
        else:
            new[term] = type(term)(operands, detail, shape, term.type)
            new[term].origin = term.origin
    return [new[x] for x in outputs]


def is_stretch(term: Term) -> bool:
    return isinstance(term, Routine) and term.detail is shapes.STRETCH


def _input(term: Input, shape: Any, convert: Callable[[Symbolic], Any]) -> Term:
    if isinstance(term.value, Symbolic):  # the divisor of a mean
        value = convert(term.value)
        return Input(float(value) if type(value) is int else value, term.detail, (), term.type)
    if shape is term.shape:
        return term
    new = Input(term.value, term.detail, shape, term.type)
    new.token, new.strides = term.token, term.strides
    new.has_sparse, new.is_traced = term.has_sparse, term.is_traced
    return new


def typical(term: Term) -> Term:
    """At sizes like those of the call that is traced. It serves to choose layouts."""
    return instantiated([term], lambda x: max(estimate(x), 2), {})[0]
