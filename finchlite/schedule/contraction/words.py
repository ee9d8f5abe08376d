"""Pack several terms of a short type in each word, where one instruction sums their products.

    for k in range(n):                    for k in range(n - n // 2):
        s += a[k] * b[k]                      s += pair_dot(pair(a[k], a[k + n // 2]),
                                                            pair(b[k], b[k + n // 2]))

The terms of a word lie far apart in the depth, so that each is packed from consecutive elements.
Where the operands' types have values that the instruction would get wrong, such as subnormal
numbers, those are searched for first. If there is one, the terms are summed one at a time.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import FLOAT32, INT32, UINT32, limits
from finchlite.algebra.narrow import bfloat16_format
from finchlite.algebra.operator import Operator
from finchlite.codegen.target import Target
from finchlite.notation.nests import length_of, nested
from finchlite.notation.nodes import Access, Declare, Loop, Range, Update, assign
from finchlite.schedule.analysis.context import Context
from finchlite.schedule.contraction.recognize import Contraction
from finchlite.symbolic.expressions import (
    Body,
    Call,
    Cast,
    Expression,
    Literal,
    call,
    chain,
    substitute,
)
from finchlite.symbolic.linear import tidy

#: A bfloat16 from here up is a multiple of 2**-63, so no sum of products of two is subnormal.
MIN_SAFE_MAGNITUDE = 2.0**-56


class InWords(NamedTuple):
    contraction: Contraction
    #: Loops that run before it, and after it.
    before: Body = ()
    after: Body = ()
    #: Whether the search has found no unsafe value, if there was one.
    is_safe: Expression | None = None


def in_words(contraction: Contraction, context: Context, target: Target) -> InWords | None:
    typing, update = context.typing, contraction.update
    assert typing is not None
    parts = (*contraction.left, *contraction.right)
    products = Call(ops.multiply, parts), Call(ops.multiply, parts[::-1])
    if update.op is not ops.add or update.value not in products:
        return None
    types = {typing.type_of(update.target), typing.type_of(update.value)}
    sources = [_source(typing.expression(x).node) for x in parts]
    if types == {FLOAT32}:
        return _floats(contraction, sources, context)
    return _integers(contraction, sources, context, target) if types == {INT32} else None


def _source(value: Expression) -> np.dtype:
    """The type of a typed value before it was widened."""
    if isinstance(value, Cast) and np.can_cast(value.value.type.dtype, value.type.dtype):
        return _source(value.value)
    return value.type.dtype


def _floats(contraction: Contraction, sources: list[np.dtype], context: Context) -> InWords | None:
    parts, zero = (*contraction.left, *contraction.right), Literal(np.float32(0))
    forms = list(filter(None, map(bfloat16_format, sources)))
    if len(forms) < 2:
        return None
    words = _in_words(contraction, parts, ops.pair_dot, 2, zero, lambda x: call(ops.pair, *x))
    # An integer that sorts against the magnitude, except that zero is the least.
    ranks = [
        (Literal(np.uint32(0)) - call(ops.pair, zero, part) * 2)
        for part, form in zip(parts, forms, strict=True)
        if form.value(1) < MIN_SAFE_MAGNITUDE
    ]
    most = 2**32 - 2 * int(np.float32(MIN_SAFE_MAGNITUDE).view(np.uint32))
    return _searched(words, contraction, ranks, most, context)


def _integers(
    contraction: Contraction, sources: list[np.dtype], context: Context, target: Target
) -> InWords | None:
    parts: list[Expression] = [Cast(x, INT32) for x in (*contraction.left, *contraction.right)]

    def fits(number: int, dtype: type) -> bool:
        source = sources[number]
        low, high = (0, 1) if source.kind == "b" else limits(source)
        return np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max

    def words(op: Operator, count: int) -> Contraction:
        def word(terms: Sequence[Expression]) -> Expression:
            bits = 32 // count
            fields = [call(ops.bitwise_and, x, 2**bits - 1) for x in terms]
            placed = [call(ops.bitwise_left_shift, x, n * bits) for n, x in enumerate(fields)]
            return chain(ops.bitwise_or, [*placed])

        return _in_words(contraction, parts, op, count, Literal(np.int32(0)), word)

    if (op := target.byte_dot) and fits(1, np.int8) and (fits(0, np.int8) or fits(0, np.uint8)):
        if fits(0, np.int8 if op is ops.byte_dot else np.uint8):
            return InWords(words(op, 4))
        shift = -128 if op is ops.byte_dot else 128
        parts[0] += shift
        return _corrected(words(op, 4), contraction, parts[1] * -shift, context)
    if not target.is_x86:
        return None
    ranks = [Cast(x + 2**15, UINT32) for n, x in enumerate(parts) if not fits(n, np.int16)]
    return _searched(words(ops.short_dot, 2), contraction, ranks, 2**16 - 1, context)


def _in_words(
    contraction: Contraction,
    parts: Sequence[Expression],
    op: Operator,
    count: int,
    zero: Literal,
    word: Callable[[Sequence[Expression]], Expression],
) -> Contraction:
    """The terms that are left over each get a word of their own, as its last."""
    k = contraction.k
    assert k.extent is not None
    step = length_of(k) // count
    is_whole = call(ops.less, k.index, tidy(k.extent.start + step))

    def terms(part: Expression) -> list[Expression]:
        *firsts, last = (
            substitute(part, {k.index.name: tidy(k.index + step * n)}) for n in range(count)
        )
        return [*(call(ops.where, is_whole, x, zero) for x in firsts), last]

    left, right = (word(terms(x)) for x in parts)
    return replace(
        contraction,
        update=contraction.update.replace(value=call(op, left, right)),
        k=k.replace(extent=Range(k.extent.start, tidy(k.extent.stop - step * (count - 1)))),
        left=(left,),
        right=(right,),
    )


def _loops_of(value: Expression, contraction: Contraction) -> list[Loop]:
    loops = (*contraction.outer, contraction.m, contraction.k, contraction.n)
    return [x for x in loops if x.index.name in value.names]


def _searched(
    words: Contraction, given: Contraction, ranks: Sequence[Expression], most: int, context: Context
) -> InWords:
    """It is safe if no rank is above the most."""
    assert context.typing is not None
    if not ranks:
        return InWords(words)
    worst, at = context.names.variable("worst"), given.update.position
    context.typing.types[worst.name] = UINT32
    context.mutable.add(worst.name)
    nests = (
        nested(_loops_of(x, given), (Update(worst, ops.maximum, x, position=at),)) for x in ranks
    )
    search = assign(worst, Literal(np.uint32(0)), position=at), *(x for own in nests for x in own)
    return InWords(words, search, is_safe=call(ops.less_equal, worst, Literal(np.uint32(most))))


def _corrected(
    words: Contraction, given: Contraction, term: Expression, context: Context
) -> InWords:
    """Add the sums of a term that does not depend on the row."""
    assert context.typing is not None
    loops, update = _loops_of(term, given), given.update
    kept, sums = [x for x in loops if x is not given.k], context.names.variable("corrections")
    context.typing.add_tensor(sums, INT32, len(kept))
    cell = Access(
        sums, tuple(tidy(x.index - x.extent.start) for x in kept if x.extent), is_in_range=True
    )
    before = (
        Declare(
            sums, Literal(np.int32(0)), tuple(map(length_of, kept)), INT32, position=update.position
        ),
        *nested(loops, (update.replace(target=cell, value=term),)),
    )
    if given.epilogue:
        epilogue = substitute(given.epilogue, {update.variable.name: update.target + cell})
        return InWords(replace(words, epilogue=epilogue), before)
    return InWords(
        words, before, nested([*given.outer, given.m, given.n], (update.replace(value=cell),))
    )
