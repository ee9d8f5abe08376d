"""Bring a convolution that is written as a loop over slices to one nest, which can be regrouped.

for r in ...:                             for r, x, f, c in ...:
    for x, f in ...:                          Y[x, f] += X[x + r, c] * W[r, c, f]
        total = 0
        for c in ...:
            total += X[x + r, c] * W[r, c, f]
        Y[x, f] = Y[x, f] + total
"""

from finchlite.algebra import ops
from finchlite.notation.dtypes import Typing
from finchlite.notation.nests import nested, perfect_nest
from finchlite.notation.nodes import Access, Function, Loop, Update, assign
from finchlite.schedule.contraction.groups import summand_of
from finchlite.symbolic.expressions import Cast, Literal, Variable, substitute
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import find, names_in

#: The loops, the update inside them, and the first value of its target if they set that.
_Sum = tuple[list[Loop], Update, Literal | None]


def as_one_convolution(function: Function, typing: Typing) -> Function | None:
    """None unless its only loop is one, and is written in such a way."""
    loops = [x for x in function.body if isinstance(x, Loop)]
    if len(loops) != 1:
        return None
    outer, at = perfect_nest(loops[0]), function.body.index(loops[0])
    before, after = function.body[:at], function.body[at + 1 :]
    found = _by_terms(outer, typing, names_in(after)) or _by_results(outer)
    if not found:
        return None
    nest, update, init = found
    indices, result = [x.index.name for x in nest], update.target
    kept = [x for x in nest if x.index.name in result.names]
    summed = [x for x in nest if x not in kept]
    subscripts = (x.names for read in find(update.value, Access) for x in read.indices)
    if (
        update.op is not ops.add
        or update.variable.name in update.value.names
        or not any(len(x.intersection(indices)) > 1 for x in subscripts)
        or not summand_of(update.value).groups(
            *([x.index.name for x in own] for own in (kept, summed))
        )
    ):
        return None
    body = nested(nest, (update,))
    if init is not None:
        total, line = Namespace(function.names).variable("total"), update.position
        terms = nested(summed, (update.replace(target=total),))
        start = assign(total, Cast(init, typing.type_of(result)), position=line)
        body = nested(kept, (start, *terms, assign(result, total, position=line)))
    return function.replace(body=(*before, *body, *after))


def _by_terms(outer: list[Loop], typing: Typing, later: frozenset[str]) -> _Sum | None:
    """Each iteration adds a sum to every element."""
    match outer[-1].body:
        case (
            Update(Variable() as total, ops.overwrite, Literal(zero)),
            Loop() as terms,
            Update(Access() as result, op, value),
        ) if zero == 0 and (op, value) in ((ops.add, total), (ops.overwrite, result + total)):
            match (inner := perfect_nest(terms))[-1].body:
                case (Update(target) as update,) if (
                    target == total
                    and total.name not in update.value.names | later
                    and typing.type_of(total) == typing.type_of(result)
                ):
                    return outer + inner, update.replace(target=result), None
    return None


def _by_results(outer: list[Loop]) -> _Sum | None:
    """Each iteration sets some elements, and then sums into them."""
    if len(body := outer[-1].body) != 2 or not all(isinstance(x, Loop) for x in body):
        return None
    first, second = map(perfect_nest, body)  # type: ignore[arg-type]
    match first[-1].body, second[-1].body:
        case (Update(Access() as cell, ops.overwrite, Literal() as init),), (
            Update(Access() as result) as update,
        ):
            kept = [x for x in second if x.index.name in result.names]
            renamed = {x.index.name: y.index for x, y in zip(first, kept, strict=False)}
            if (
                [x.extent for x in first] == [x.extent for x in kept]
                and substitute(cell, renamed) == result
                and all(x.index in result.indices for x in outer + kept)
                and not any(
                    x.extent and x.extent.names & {y.index.name for y in second} for x in second
                )
            ):
                return outer + second, update, init
    return None
