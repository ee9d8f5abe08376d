"""Distribute a product over a sum, where that sum would be costly to visit.

    (A + u[:, None] * v) @ x              A @ x + u * (v @ x)
    (A - A.mean(0)) @ X                   A @ X - A.mean(0) @ X

A sum that is a factor twice is left alone, since an expanded square cancels.
"""

import math
from collections.abc import Sequence

from finchlite.algebra import ops
from finchlite.logic import shapes
from finchlite.logic.elementwise import convert, elementwise, stored
from finchlite.logic.graph import Rewriter, along, ordered
from finchlite.logic.products import Factor, Labels, Semiring, contract
from finchlite.logic.terms import Align, Convert, Map, Reduce, Term
from finchlite.planning.estimates import Estimates, volume
from finchlite.planning.program import size_term
from finchlite.planning.range_checks import checked, checked_sum, is_checked
from finchlite.planning.reorder import MIN_GAIN, MIN_SHARE, Product, reorder_contractions

#: The most terms of one sum, and the most sums of one product.
MAX_TERMS, MAX_SUMS = 8, 3
#: Whether it is subtracted, and its factors.
Summand = tuple[bool, list[Factor]]


def distribute_products(
    graph: Rewriter, estimates: Estimates, reassociates: bool, sums: int = MAX_SUMS
) -> list[Term]:
    def rule(term: Term) -> Term | None:
        is_sum = isinstance(term, Reduce) and term.has_sparse and term.detail.op is ops.add
        if not is_sum or term.type.is_narrow or (term.type.kind in "fc" and not reassociates):
            return None
        product = Product(term, Semiring(), graph, estimates)
        if math.prod(product.sizes.values()) < MIN_GAIN:
            return None
        terms = [x for x, _ in product.factors]
        options = [
            (number, own)
            for number, (x, labels) in enumerate(product.factors)
            if len({*labels} - {None}) > 1 and terms.count(x) == 1
            if 1 < len(own := _summands(x, labels)) <= MAX_TERMS
        ]
        if not options or 0 in product.sizes.values():
            return None
        number, summands = max(options, key=lambda option: estimates.entries(terms[option[0]]))
        others = [*product.factors, *((x, ()) for x in product.scalars)]
        del others[number]
        parts = improved([_part(product, [*own, *others]) for _, own in summands])
        result = graph.unique(_total(term, parts, [x for x, _ in summands]))
        if estimates[result].is_sparse != estimates[term].is_sparse:
            if estimates[term].is_sparse:
                return None
            result = stored(result, "dense")
        old, new = ({*ordered([x])} for x in (term, result))
        before, after = estimates.steps(old - new), estimates.steps(new - old)
        after += sum(map(estimates.entries, parts))
        return result if before - after >= max(MIN_GAIN, MIN_SHARE * before) else None

    def improved(parts: list[Term]) -> list[Term]:
        parts = reorder_contractions(Rewriter(parts), estimates, reassociates)
        return distribute_products(Rewriter(parts), estimates, reassociates, sums - 1)

    return graph.apply(rule) if sums else list(graph.outputs)


def _summands(term: Term, labels: Labels, depth: int = MAX_TERMS) -> list[Summand]:
    whole: list[Summand] = [(False, [(term, labels)])]
    if not (depth and term.operands and term.ndim):
        return whole
    if is_checked(term):
        inner = _summands(term.operands[0], labels, depth)
        return inner if inner[1:] else whole
    if not isinstance(term, Map | Align | Convert):
        return whole

    def opened(x: Term, own: Labels) -> list[Summand]:
        is_wider = x.type.kind == term.type.kind == "f" and not x.type.is_narrow
        is_wider = is_wider and x.type.dtype.itemsize < term.type.dtype.itemsize
        if x.type == term.type or is_wider:
            return _summands(x, own, depth - 1)
        return [(False, [(convert(x, term.type), own)])]

    first, *rest = along(term, labels)
    found = whole
    match term:
        case Align():
            found = opened(*first)
        case Convert() if first[0].type != term.type:
            found = opened(*first)
        case Map(_, ops.negative):
            found = [(not sign, own) for sign, own in opened(*first)]
        case Map(_, ops.add | ops.subtract as op):
            right = [(sign != (op is ops.subtract), own) for sign, own in opened(*rest[0])]
            found = opened(*first) + right
        case Map(_, ops.multiply):
            sides = sorted([opened(*first), opened(*rest[0])], key=len)
            if len(sides[0]) == 1:
                found = [(sides[0][0][0] != sign, own + sides[0][0][1]) for sign, own in sides[1]]
        case Map((x, divisor), ops.divide) if divisor.size < x.size:
            scale = checked(elementwise(ops.reciprocal, convert(divisor, term.type)), [])
            found = [(sign, [*own, (scale, rest[0][1])]) for sign, own in opened(*first)]
    return found if found[1:] else whole


def _part(product: Product, factors: list[Factor]) -> Term:
    """It has the size 1 on each axis of the result that its factors lack."""
    present = {x for _, labels in factors for x in labels}
    absent = (n for x, n in product.sizes.items() if x not in present and x not in product.output)
    if (repeats := math.prod(absent)) != 1:
        factors = [*factors, (size_term(repeats), ())]
    factors = [(convert(x, product.root.type), labels) for x, labels in factors]
    output = tuple(x if x in present else None for x in product.output)
    return contract(factors, output, product.sizes, product.ring)


def _total(whole: Term, parts: Sequence[Term], signs: Sequence[bool]) -> Term:
    total = elementwise(ops.negative, parts[0]) if signs[0] else parts[0]
    for part, sign in zip(parts[1:], signs[1:], strict=True):
        total = elementwise(ops.subtract if sign else ops.add, total, part)
    total = shapes.align(total, range(total.ndim), whole.shape)
    return checked_sum(total, sorted(parts, key=volume)[:-1]) if whole.type.kind in "fc" else total
