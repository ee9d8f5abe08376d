"""`x ** y`, as exp(y log(x)) with digits to spare, so that a power such as 10.0 ** 3 is exact.

float32 goes through float64. float64 goes through pairs of floats, whose sum is the value.
"""

import math
from fractions import Fraction

from finchlite.algebra import ops
from finchlite.algebra.ftypes import FLOAT32, FLOAT64
from finchlite.codegen.elementary.exponentials import exp, times_octaves
from finchlite.codegen.elementary.logarithms import log, octave, with_ends
from finchlite.codegen.elementary.tools import LN2, bias, clamped, fma, polynomial, rounder
from finchlite.codegen.expansions import (
    all_ones,
    both,
    copysign,
    div,
    either,
    eq,
    fabs,
    isinf,
    like,
    lt,
    neg,
    no,
    where,
)
from finchlite.codegen.target import current_target
from finchlite.symbolic.expressions import Expression, call, cast

Pair = tuple[Expression, Expression]

#: The first has 42 bits, so that its product with an exponent is exact.
_LN2_HIGH = Fraction(round(LN2 * 2**42), 2**42)
_LN2_LOW = float(LN2 - _LN2_HIGH)
#: Taylor's series: of 2 atanh(s) from s**5 on, in powers of s², and of exp(r) from r**3 on.
_ATANH = [2 / n for n in range(5, 27, 2)]
_EXP = [1 / math.factorial(n) for n in range(3, 16)]


def pow(x: Expression, y: Expression) -> Expression | None:
    def is_whole(value: Expression) -> Expression:
        return eq(call(ops.floor, value), value)

    if x.type == FLOAT32:
        size = cast(exp(log(cast(fabs(x), FLOAT64)) * cast(y, FLOAT64)), FLOAT32)
    elif current_target().has_fma:
        high, low = _log(fabs(x))
        product, error = _product(y, high)
        size = _exp(product, where(lt(fabs(product), 1200), fma(y, low, error), 0))
    else:
        return None
    is_odd = both(is_whole(y), no(is_whole(y * like(y, 0.5))))
    is_real = either(is_whole(y), either(isinf(x), no(lt(x, 0))))
    is_one = either(either(eq(y, 0), eq(x, 1)), both(eq(x, -1), isinf(y)))
    return where(is_one, 1, where(is_real, where(is_odd, copysign(size, x), size), all_ones(x)))


def _sum(large: Expression, small: Expression) -> Pair:
    return (total := large + small), small - (total - large)


def _product(a: Expression, b: Expression) -> Pair:
    return (product := a * b), fma(a, b, neg(product))


def _log(x: Expression) -> Pair:
    """n ln(2) + 2s + 2s³/3 + ..., for s = f / (2 + f)."""
    n, f = octave(x)
    divisor, lost = _sum(like(x, 2), f)
    s = f * (inverse := div(1, divisor))
    s_low = fma(neg(s), lost, fma(neg(s), divisor, f)) * inverse
    square, square_low = _product(s, s)
    cube, cube_low = _product(square, s)
    third, third_low = _product(cube, like(x, 2 / 3))
    third_low = fma(fma(square_low, s, cube_low), 2 / 3, third_low)
    third_low = fma(cube, float(Fraction(2, 3) - Fraction(2 / 3)), third_low)
    rest = fma(cube * square, polynomial(square, _ATANH), third_low)
    rest = fma(s_low + s_low, fma(square, square + 1, 1), fma(n, _LN2_LOW, rest))
    first, first_low = _sum(n * like(x, float(_LN2_HIGH)), s + s)
    second, second_low = _sum(first, third)
    high, low = _sum(second, rest + first_low + second_low)
    return with_ends(x, high), low


def _exp(high: Expression, low: Expression) -> Expression:
    high = clamped(high, 1200)
    rounded = fma(high, float(1 / LN2), shift := rounder(high, 2 * bias(high)))
    n = rounded - shift
    r, r_low = _sum(fma(n, -float(_LN2_HIGH), high), fma(n, -_LN2_LOW, low))
    half, half_low = _product(r, r * like(r, 0.5))
    first, first_low = _sum(like(r, 1), r)
    second, second_low = _sum(first, half)
    rest = fma(r * r * r, polynomial(r, _EXP), fma(r_low, second, half_low))
    return times_octaves(second + (rest + first_low + second_low), rounded)
