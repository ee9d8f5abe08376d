"""The logarithms, and the inverse hyperbolic functions."""

import math
from fractions import Fraction

from finchlite.algebra import ops
from finchlite.algebra.ftypes import FLOAT32
from finchlite.codegen.elementary.tools import (
    LN2,
    bias,
    fma,
    fraction_bits,
    pick,
    polynomial,
    rounder,
)
from finchlite.codegen.expansions import (
    all_ones,
    bits_of,
    copysign,
    div,
    eq,
    fabs,
    float_of,
    gt,
    like,
    lt,
    neg,
    shr,
    where,
)
from finchlite.symbolic.expressions import Expression, call

_LN10 = Fraction(0x24D763776AAA2B05BA95B58AE0B4C28A3, 2**128)

# fmt: off
#: (log(1 + f) - f) / f², for sqrt(1/2) <= 1 + f <= sqrt(2).
_LOG_SINGLE = (
    -0.4999999, 0.3333395, -0.25001752, 0.19962054, -0.16570567, 0.14918292, -0.14307351,
    0.08733702,
)
#: (2 atanh(s) / s - 2) / s² in powers of s², for |s| <= 3 - 2 sqrt(2).
_LOG_DOUBLE = (
    0.6666666666666734, 0.39999999999416636, 0.2857142874203112, 0.22222198604433763,
    0.18183562906464104, 0.15314082737977622, 0.14795661953611963,
)
# fmt: on


def octave(x: Expression) -> tuple[Expression, Expression]:
    """n and f, for which x = 2**n * (1 + f), and sqrt(1/2) <= 1 + f < sqrt(2)."""
    place = fraction_bits(x)
    subnormal = lt(x, like(x, 2.0 ** (1 - bias(x))))
    # The offset moves the step between exponents from 1 to sqrt(1/2).
    one, least = (bits_of(like(x, value)) for value in (1, math.sqrt(0.5)))
    bits = bits_of(where(subnormal, x * like(x, 2.0**place), x)) + (one - least)
    f = float_of(call(ops.bitwise_and, bits, 2**place - 1) + least) - 1
    biased = float_of(call(ops.bitwise_or, shr(bits, place), bits_of(rounder(x))))
    return biased - where(subnormal, rounder(x, bias(x) + place), rounder(x, bias(x))), f


def _parts(x: Expression) -> tuple[Expression, Expression, Expression, Expression]:
    """n, f, a and b, for which log(x) = n ln(2) + f + ab."""
    n, f = octave(x)
    if x.type == FLOAT32:
        return n, f, polynomial(f, _LOG_SINGLE), f * f
    # log(1 + f) = 2 atanh(s), and 2s = f - sf keeps the rounding of s out of the first term.
    s = div(f, f + 2)
    return n, f, fma(polynomial(s * s, _LOG_DOUBLE), s * s, neg(f)), s


def with_ends(x: Expression, value: Expression) -> Expression:
    """A logarithm of `x`, from its value for positive, finite numbers."""
    value = where(lt(x, like(x, math.inf)), value, x)
    return where(lt(x, 0), all_ones(x), where(eq(x, 0), like(x, -math.inf), value))


def log(x: Expression) -> Expression:
    n, f, a, b = _parts(x)
    return with_ends(x, fma(n, float(LN2), fma(a, b, f)))


def log2(x: Expression) -> Expression:
    n, f, a, b = _parts(x)
    return with_ends(x, fma(fma(a, b, f), float(1 / LN2), n))


def log10(x: Expression) -> Expression:
    """Each constant is in two pieces, so that a power of ten gives its exponent exactly."""
    n, f, a, b = _parts(x)
    (step, step_rest), (unit, unit_rest) = (_pieces(c / _LN10) for c in (LN2, Fraction(1)))
    small = fma(a * b, float(1 / _LN10), fma(f, unit_rest, n * like(x, step_rest)))
    return with_ends(x, fma(n, step, fma(f, unit, small)))


def _pieces(value: Fraction) -> tuple[float, float]:
    first = Fraction(round(value * 2**16), 2**16)
    return float(first), float(value - first)


def log1p(x: Expression) -> Expression:
    n, f, a, b = _parts(rounded := x + 1)
    lost = div(x - (rounded - 1), rounded)
    return where(eq(x, 0), x, with_ends(rounded, fma(n, float(LN2), fma(a, b, lost) + f)))


def _area(x: Expression, excess: Expression) -> Expression:
    """log(1 + excess), or log(2x) where the square of `x` could overflow."""
    is_large = gt(x, like(x, pick(x, 2.0**30, 2.0**60)))
    return log1p(where(is_large, x, excess)) + where(is_large, like(x, float(LN2)), 0)


def asinh(x: Expression) -> Expression:
    size = fabs(x)
    return copysign(_area(size, size + div(x * x, call(ops.sqrt, fma(x, x, 1)) + 1)), x)


def acosh(x: Expression) -> Expression:
    return where(lt(x, 1), all_ones(x), _area(x, x - 1 + call(ops.sqrt, (x - 1) * (x + 1))))


def atanh(x: Expression) -> Expression:
    size = fabs(x)
    return copysign(log1p(div(size + size, like(x, 1) - size)) * like(x, 0.5), x)
