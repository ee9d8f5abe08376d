"""Sum products of short floats two at a time, where one instruction does that.

    for k in range(n):                    for k in range(n - n // 2):
        s += a[k] * b[k]                      s += pair_dot(pair(a[k], a[k + n // 2]),
                                                            pair(b[k], b[k + n // 2]))

Each term is paired with one half the depth away, so that both are packed from consecutive elements.
The instruction takes subnormal numbers for zero. So the operands are searched first for a value
that could lead to one, and if there is any the terms are summed one at a time.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import FLOAT32, UINT32
from finchlite.algebra.narrow import bfloat16_format
from finchlite.notation.nests import nested
from finchlite.notation.nodes import Range, Update, assign
from finchlite.schedule.analysis.context import Context
from finchlite.schedule.contraction.recognize import Contraction
from finchlite.symbolic.expressions import Body, Call, Cast, Expression, Literal, call, substitute
from finchlite.symbolic.linear import tidy

#: A bfloat16 from here up is a multiple of 2**-63, so no sum of products of two is subnormal.
MIN_SAFE_MAGNITUDE = 2.0**-56


class Pairing(NamedTuple):
    contraction: Contraction
    #: If the operands' types have unsafe values: loops that look for one, and their outcome.
    search: Body
    is_safe: Expression


def in_pairs(contraction: Contraction, context: Context) -> Pairing | None:
    typing, update, k = context.typing, contraction.update, contraction.k
    assert typing is not None and k.extent is not None
    parts = (*contraction.left, *contraction.right)
    if (
        update.op is not ops.add
        or typing.type_of(update.target) != FLOAT32
        or update.value not in (Call(ops.multiply, parts), Call(ops.multiply, parts[::-1]))
    ):
        return None
    unsafe = []
    for part in parts:
        match typing.expression(part).node:
            case Cast(value, ftype) if ftype == FLOAT32 and (
                form := bfloat16_format(value.type.dtype)
            ):
                unsafe += [part] * (form.value(1) < MIN_SAFE_MAGNITUDE)
            case _:
                return None

    start, stop, zero = k.extent.start, k.extent.stop, Literal(np.float32(0))
    half = tidy(stop - start) // 2

    def paired(part: Expression) -> Expression:
        # In an odd depth, the middle term is the second of the first pair.
        first = call(ops.where, call(ops.less, k.index, tidy(start + half)), part, zero)
        return call(ops.pair, first, substitute(part, {k.index.name: k.index + half}))

    def searching(part: Expression) -> Body:
        # An integer that sorts like the magnitude, except that zero wraps around to the top.
        rank = call(ops.pair, zero, part) * 2 - 1
        loops = (*contraction.outer, contraction.m, k, contraction.n)
        return nested(
            [x for x in loops if x.index.name in part.names],
            (Update(least, ops.minimum, rank, position=update.position),),
        )

    least = context.names.variable("least")
    typing.types[least.name] = UINT32
    context.mutable.add(least.name)
    left, right = map(paired, parts)
    pairs = replace(
        contraction,
        update=update.replace(value=call(ops.pair_dot, left, right)),
        k=k.replace(extent=Range(start, stop - half)),
        left=(left,),
        right=(right,),
    )
    search = [x for part in unsafe for x in searching(part)]
    first = assign(least, Literal(np.uint32(2**32 - 1)), position=update.position)
    is_safe = call(
        ops.greater_equal, least, Literal(np.float32(MIN_SAFE_MAGNITUDE).view(np.uint32) * 2 - 1)
    )
    return Pairing(pairs, (first, *search) if search else (), is_safe)
