"""`exp`, `log`, `tanh`, `erf`, `sin` and `cos` of real floats, as arithmetic that vectorizes.

Each is within 4 ulp, with or without a fused multiply-add. A polynomial is listed from its constant
term up. It is the minimax fit, by the Remez exchange, for the relative error of the whole function.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import TypeVar

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.operator import Operator
from finchlite.codegen.expansions import (
    all_ones,
    bits_of,
    copysign,
    div,
    eq,
    fabs,
    float_of,
    gt,
    library_where,
    like,
    lt,
    shl,
    shr,
    where,
)
from finchlite.codegen.target import host
from finchlite.symbolic.expressions import Call, Expression, call

T = TypeVar("T")

_PI = Fraction(0x3243F6A8885A308D313198A2E03707344A4093822299F31D, 2**188)
_LN2 = Fraction(0xB17217F7D1CF79ABC9E3B39803F2F6AF, 2**128)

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
#: (sin(r) / r - 1) / r² in powers of r², for |r| <= 1.58 and 1.572.
_SIN = (
    (-0.1666666, 0.0083330665, -0.00019809442, 2.6051487e-06),
    (
        -0.16666666666666666, 0.008333333333333207, -0.00019841269841212476,
        2.7557319211568724e-06, -2.5052106904300523e-08, 1.6058940992978554e-10,
        -7.643019033896989e-13, 2.721414875221249e-15,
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


def expand(node: Call) -> Expression | None:
    """The arithmetic for a call on scalars, if it is one of these functions."""
    function = _FUNCTIONS.get(node.op)
    return function(*node.operands) if function and node.type.kind == "f" else None


def _pick(x: Expression, single: T, double: T) -> T:
    return single if x.type.dtype == np.float32 else double


def _fraction_bits(x: Expression) -> int:
    return _pick(x, 23, 52)


def _bias(x: Expression) -> int:
    return _pick(x, 127, 1023)


def _fma(a: Expression, b: Expression | float, c: Expression | float) -> Expression:
    # Spelled out without the instruction, or constants would be folded with other roundings.
    b, c = (x if isinstance(x, Expression) else like(a, x) for x in (b, c))
    return call(ops.multiply_add, a, b, c) if host().has_fma else a * b + c


def _horner(x: Expression, coefficients: Sequence[Expression | float]) -> Expression:
    *rest, last = coefficients
    total = last if isinstance(last, Expression) else like(x, last)
    for coefficient in reversed(rest):
        total = _fma(total, x, coefficient)
    return total


def _polynomial(x: Expression, coefficients: Sequence[float]) -> Expression:
    """A long one runs as two chains, which halves the wait, up to the terms that set its error."""
    if len(coefficients) < 10:
        return _horner(x, coefficients)
    even, odd = (_horner(x * x, coefficients[first::2]) for first in (2, 3))
    return _horner(x, [*coefficients[:2], _fma(odd, x, even)])


def _at_most(x: Expression, limit: float) -> Expression:
    return where(gt(x, like(x, limit)), like(x, limit), x)


def _clamped(x: Expression, limit: float) -> Expression:
    """Within ±limit. NaN passes."""
    return _at_most(where(lt(x, like(x, -limit)), like(x, -limit), x), limit)


def _rounder(x: Expression, offset: int = 0) -> Expression:
    """Adding this rounds a number to a whole n, and leaves n + offset in the sum's low bits."""
    return like(x, 1.5 * 2 ** _fraction_bits(x) + offset)


def _reduced(x: Expression, n: Expression, period: Fraction, widths: Sequence[int]) -> Expression:
    """x - n * period, with the period cut into pieces of these many bits."""
    for width in widths:
        unit = Fraction(2) ** (math.frexp(period)[1] - width)
        piece = period // unit * unit
        x, period = _fma(n, -float(piece), x), period - piece
    return x


def _exp(x: Expression) -> Expression:
    x = _clamped(x, _pick(x, 150, 1200))
    rounder = _rounder(x, 2 * _bias(x))
    rounded = _fma(x, float(1 / _LN2), rounder)
    r = _reduced(x, rounded - rounder, _LN2, _pick(x, (16, 24), (42, 53)))
    # Two factors make up 2**n, so that results overflow and turn subnormal as they should.
    exponents, place = bits_of(rounded), _fraction_bits(x)
    first = shl(shr(exponents, 1), place)
    second = shl(exponents, place) - first
    return _fma(_polynomial(r, _pick(x, *_EXP)), r, 1) * float_of(first) * float_of(second)


def _log(x: Expression) -> Expression:
    place = _fraction_bits(x)
    subnormal = lt(x, like(x, 2.0 ** (1 - _bias(x))))
    # x = 2**n * (1 + f). The offset moves the step between exponents from 1 to sqrt(1/2).
    one, least = (bits_of(like(x, value)) for value in (1, math.sqrt(0.5)))
    bits = bits_of(where(subnormal, x * like(x, 2.0**place), x)) + (one - least)
    f = float_of(call(ops.bitwise_and, bits, 2**place - 1) + least) - 1
    biased = float_of(call(ops.bitwise_or, shr(bits, place), bits_of(_rounder(x))))
    n = biased - where(subnormal, _rounder(x, _bias(x) + place), _rounder(x, _bias(x)))
    if x.type.dtype == np.float32:
        near = _fma(_polynomial(f, _LOG_SINGLE), f * f, f)
    else:
        # log(1 + f) = 2 atanh(s), and 2s = f - sf keeps the rounding of s out of the first term.
        s = div(f, f + 2)
        near = _fma(_fma(_polynomial(s * s, _LOG_DOUBLE), s * s, call(ops.negative, f)), s, f)
    result = where(lt(x, like(x, math.inf)), _fma(n, float(_LN2), near), x)
    return where(lt(x, 0), all_ones(x), where(eq(x, 0), like(x, -math.inf), result))


def _tanh(x: Expression) -> Expression:
    # tanh(a) = u / (u + 1) for u = (exp(2a) - 1) / 2, in which nothing cancels.
    a = _at_most(fabs(x), _pick(x, 10, 20))
    rounder = _rounder(x, _bias(x))
    rounded = _fma(a, float(2 / _LN2), rounder)
    # One piece of the period will do: its error grows with n, but tanh flattens faster.
    r = _fma(rounded - rounder, float(-_LN2 / 2), a)
    scale = float_of(shl(bits_of(rounded), _fraction_bits(x)))
    u = _fma(_fma(_polynomial(r, _pick(x, *_TANH)), r * r, r), scale, _fma(scale, 0.5, -0.5))
    return copysign(div(u, u + 1), x)


def _erf(x: Expression) -> Expression:
    # erf(x) = y / sqrt(1 + y²). Where erf flattens, y need only be large, so one fit serves all x.
    x = _clamped(x, _pick(x, 5, 7))
    y = _fma(_polynomial(x * x, _pick(x, *_ERF)), x, x)
    return div(y, call(ops.sqrt, _fma(y, y, 1)))


def _wave(op: Operator, x: Expression) -> Expression:
    """±sin(x - nπ), where n is whole for the sine and halfway between for the cosine."""
    # Unfused, the product of n and a piece of π is exact only if the two fit one float together.
    widths: Sequence[int]
    if host().has_fma:
        limit, widths = _pick(x, (2**17, (24,) * 3), (2**38, (53,) * 3))
    else:
        limit, widths = _pick(x, (2**12, (12, 12, 12, 12, 24)), (2**24, (29, 29, 29, 53)))
    if op is ops.sin:
        rounded = _fma(x, float(1 / _PI), _rounder(x))
        n = rounded - _rounder(x)
    else:
        rounded = _fma(fabs(x), float(1 / _PI), 0.5) + _rounder(x)
        n = rounded - _rounder(x) - like(x, 0.5)
    r = _reduced(x if op is ops.sin else fabs(x), n, _PI, widths)
    # Adding 0 makes a zero correction positive, which keeps the sign of sin(-0).
    near = _fma(_fma(_polynomial(r * r, _pick(x, *_SIN)), r * r, 0), r, r)
    sign = shl(bits_of(rounded), _pick(x, 31, 63))
    result = float_of(call(ops.bitwise_xor, bits_of(_clamped(near, 1)), sign))
    return call(library_where[op], gt(fabs(x), limit), result, x)


_FUNCTIONS: dict[Operator, Callable[[Expression], Expression]] = {
    ops.exp: _exp,
    ops.log: _log,
    ops.tanh: _tanh,
    ops.erf: _erf,
    ops.sin: lambda x: _wave(ops.sin, x),
    ops.cos: lambda x: _wave(ops.cos, x),
}
