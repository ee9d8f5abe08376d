"""The exponentials, and the hyperbolic functions and `erf`, which saturate or grow like them."""

from finchlite.algebra import ops
from finchlite.codegen.elementary.tools import (
    LN2,
    at_most,
    bias,
    clamped,
    fma,
    fraction_bits,
    pick,
    polynomial,
    reduced,
    rounder,
)
from finchlite.codegen.expansions import (
    bits_of,
    copysign,
    div,
    fabs,
    float_of,
    like,
    lt,
    shl,
    shr,
    where,
)
from finchlite.symbolic.expressions import Expression, call

# fmt: off
#: (exp(r) - 1) / r, for |r| <= ln(2) / 2.
_EXP = (
    (1.0, 0.49999228, 0.16667116, 0.041890547, 0.008312498),
    (
        1.0, 0.5000000000000012, 0.16666666666666213, 0.041666666666516625, 0.008333333333551638,
        0.0013888888946699282, 0.00019841269434039263, 2.480149024893512e-05,
        2.755762816228652e-06, 2.7631181554015236e-07, 2.499124863182795e-08,
    ),
)
#: ((exp(2r) - 1) / 2 - r) / r², for |r| <= ln(2) / 4.
_TANH = (
    (0.99999994, 0.66666174, 0.33333755, 0.13386537, 0.04442583),
    (
        1.000000000000001, 0.6666666666666635, 0.33333333333260906, 0.1333333333342428,
        0.04444444458172702, 0.01269841261945822, 0.0031745926378875544, 0.0007054696505960448,
        0.00014144593949515984, 2.5654959510925417e-05,
    ),
)
#: erf(x) / sqrt(1 - erf(x)²) / x - 1 in powers of x², for |x| <= 3.9 and 5.9.
_ERF = (
    (
        0.12837921, 0.34221974, 0.08048014, 0.012590054, 0.0014599845, 9.3425384e-05,
        2.5106052e-05, -1.5910393e-06, 2.1872603e-07,
    ),
    (
        0.12837916709551256, 0.3422220994688332, 0.08046170505357311, 0.012639935224748638,
        0.0013987203811443032, 0.00013191216167953007, 1.2156879566759836e-05,
        7.193242151295622e-07, 1.7194327514523265e-08, 6.4515658962232276e-09,
        2.7251696820717246e-10, -5.33980906452413e-11, -2.3707608881298617e-11,
        1.335268712096651e-11, -3.371079268481298e-12, 5.786831713283339e-13,
        -7.484059500176363e-14, 7.599481974189155e-15, -6.167151188693924e-16,
        4.023692759856811e-17, -2.1069884060132065e-18, 8.784104657914308e-20,
        -2.8728530135995346e-21, 7.199431542596068e-23, -1.3322975061553962e-24,
        1.7125098736190768e-26, -1.3630435494150453e-28, 5.051692115749195e-31,
    ),
)
# fmt: on


def exp(x: Expression) -> Expression:
    x = clamped(x, pick(x, 150, 1200))
    return _scaled(*_octaves(x, 2 * bias(x)))


def exp2(x: Expression) -> Expression:
    x = clamped(x, pick(x, 200, 1200))
    rounded = x + (shift := rounder(x, 2 * bias(x)))
    return _scaled(rounded, (x - (rounded - shift)) * like(x, float(LN2)))


def _octaves(x: Expression, offset: int) -> tuple[Expression, Expression]:
    """For x = n ln(2) + r: a float with n + offset in its low bits, and r."""
    rounded = fma(x, float(1 / LN2), shift := rounder(x, offset))
    return rounded, reduced(x, rounded - shift, LN2, pick(x, (16, 24), (42, 53)))


def _scaled(rounded: Expression, r: Expression) -> Expression:
    """2**n exp(r)"""
    return times_octaves(fma(polynomial(r, pick(r, *_EXP)), r, 1), rounded)


def times_octaves(x: Expression, rounded: Expression) -> Expression:
    """2**n x. Two factors make up 2**n, so that it overflows and underflows as it should."""
    exponents, place = bits_of(rounded), fraction_bits(x)
    first = shl(shr(exponents, 1), place)
    second = shl(exponents, place) - first
    return x * float_of(first) * float_of(second)


def _quarter(x: Expression) -> Expression:
    """(exp(x) - 1) / 4, which is finite a little beyond where `sinh` is."""
    x = at_most(where(lt(x, -40), -40, x), pick(x, 89.6, 710.6))
    rounded, r = _octaves(x, bias(x) - 2)
    coefficients = [c / 2 ** (n + 1) for n, c in enumerate(pick(x, *_TANH))]
    scale = float_of(shl(bits_of(rounded), fraction_bits(x)))
    return fma(fma(polynomial(r, coefficients), r * r, r), scale, scale - like(x, 0.25))


def _unless_tiny(x: Expression, value: Expression) -> Expression:
    """For a function that is `x` there. A quarter of a subnormal number would lose bits."""
    return where(lt(fabs(x), like(x, 2.0**-60)), x, value)


def expm1(x: Expression) -> Expression:
    return _unless_tiny(x, _quarter(x) * 4)


def sinh(x: Expression) -> Expression:
    u = _quarter(fabs(x))
    return _unless_tiny(x, copysign(fma(div(u, u + like(x, 0.25)), 0.5, u + u), x))


def cosh(x: Expression) -> Expression:
    u = _quarter(fabs(x))
    return fma(u, div(u, u + like(x, 0.25)) * 2, 1)


def tanh(x: Expression) -> Expression:
    # tanh(a) = u / (u + 1) for u = (exp(2a) - 1) / 2, in which nothing cancels.
    a = at_most(fabs(x), pick(x, 10, 20))
    shift = rounder(x, bias(x))
    rounded = fma(a, float(2 / LN2), shift)
    # One piece of the period will do: its error grows with n, but tanh flattens faster.
    r = fma(rounded - shift, float(-LN2 / 2), a)
    scale = float_of(shl(bits_of(rounded), fraction_bits(x)))
    u = fma(fma(polynomial(r, pick(x, *_TANH)), r * r, r), scale, fma(scale, 0.5, -0.5))
    return copysign(div(u, u + 1), x)


def erf(x: Expression) -> Expression:
    # erf(x) = y / sqrt(1 + y²). Where erf flattens, y need only be large, so one fit serves all x.
    x = clamped(x, pick(x, 5, 7))
    y = fma(polynomial(x * x, pick(x, *_ERF)), x, x)
    return div(y, call(ops.sqrt, fma(y, y, 1)))
