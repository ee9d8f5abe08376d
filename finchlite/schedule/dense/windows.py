"""Sum a sliding window in a register, with the lanes of a vector on neighbouring results.

for r in range(3):                    for x in fl.vectorized(range(n)):
    for x in range(n):                    total = y[x]
        y[x] += a[x + r] * w[r]           total += a[x] * w[0]; total += a[x + 1] * w[1]; ...
                                          y[x] = total

Any few terms are summed so. A window whose length comes at run time stays a loop.
"""

import math
from itertools import product
from typing import NamedTuple

from finchlite.algebra import ops
from finchlite.notation.nests import length_of, nested
from finchlite.notation.nodes import Access, Loop, Padded, Size, Update, assign
from finchlite.schedule.analysis import strides
from finchlite.schedule.analysis.context import Context
from finchlite.schedule.analysis.dependence import reordered
from finchlite.schedule.dense.tags import MAX_COPIES, is_independent, short_count, why_scalar
from finchlite.symbolic.expressions import Body, Expression, call, chain, substitute
from finchlite.symbolic.linear import tidy
from finchlite.symbolic.node import contains, find, rewrite, walk

#: The most nodes of the terms, once they are written out.
MAX_NODES = 1200
#: A window may be so many times as long as the row of results.
MAX_RATIO = 4


class Windows(NamedTuple):
    #: Its innermost loop over results is tagged, and the others are not.
    nest: Loop
    #: Whether it pays, if that depends on sizes.
    pays: Expression | None


def in_registers(nest: list[Loop], context: Context) -> Windows | None:
    typing = context.typing
    assert typing is not None
    match nest[-1].body:
        case (Update(Access() as target) as update,) if not contains(update, Padded):
            summed = [x for x in nest if x.index.name not in target.names]
        case _:
            return None
    kept = strides.by_strides([x for x in nest if x not in summed], [target], typing)
    reads, indices = find(update.value, Access), {x.index.name for x in nest}
    subscripts = [x.names & indices for read in reads for x in read.indices]
    counts = [short_count(x) for x in summed]
    copies = math.prod(x or MAX_COPIES + 1 for x in counts)
    is_short = 3 < copies <= MAX_COPIES and copies * sum(1 for _ in walk(update)) <= MAX_NODES
    if not (kept and summed) or not (
        is_short or all(any({x.index.name} < own for own in subscripts) for x in summed)
    ):
        return None
    row, facts = kept[-1], context.inside(*nest).facts
    sizes = (Size(target.base, axis) for axis in range(len(target.indices)))
    if (
        any(x.base == target.base and x != target for x in reads)
        or any(x.extent is None or x.extent.step != 1 or x.extent.names & indices for x in nest)
        or not all(context.facts.is_small(length_of(x)) for x in (row, *summed))
        or not (target.is_in_range or all(map(facts.within, target.indices, sizes)))
        or short_count(row) in range(8)
        or why_scalar(row.replace(body=(update,)), typing)
        or [x.index for x in reordered(nest, kept + summed, context)]
        != [x.index for x in kept + summed]
    ):
        return None
    total = context.names.variable(f"{target.base.name}_total")
    typing.types[total.name] = typing.type_of(target)
    context.mutable.add(total.name)
    term = rewrite(update, before={target: total}.get)
    terms: Body = nested(summed, (term,))
    if is_short:
        places = product(
            *(
                [tidy(x.extent.start + n) for n in range(count or 0)]
                for x, count in zip(summed, counts, strict=True)
                if x.extent
            )
        )
        terms = tuple(
            substitute(term, {x.index.name: y for x, y in zip(summed, at, strict=True)})
            for at in places
        )
    at = update.position
    row = row.replace(
        body=(assign(total, target, position=at), *terms, assign(target, total, position=at))
    )
    if not is_independent(row, context.inside(*kept[:-1])):
        return None
    fits = [call(ops.less_equal, length_of(x), length_of(row) * MAX_RATIO) for x in summed]
    (first,) = nested(kept[:-1], (row.replace(vectorized=True),))
    assert isinstance(first, Loop)
    return Windows(first, None if is_short else chain(ops.bitwise_and, [*fits]))
