"""The circular functions and their inverses, and `hypot`."""

import math
from collections.abc import Sequence

from finchlite.algebra import ops
from finchlite.algebra.operator import Operator
from finchlite.codegen.elementary.tools import PI, clamped, fma, pick, polynomial, reduced, rounder
from finchlite.codegen.expansions import (
    bits_of,
    copysign,
    div,
    either,
    eq,
    fabs,
    float_of,
    gt,
    isinf,
    like,
    lt,
    neg,
    shl,
    where,
)
from finchlite.codegen.hardware import library_where
from finchlite.codegen.target import current_target
from finchlite.symbolic.expressions import Expression, call

# fmt: off
#: (sin(r) / r - 1) / r² in powers of r², for |r| <= 1.58 and 1.572.
_SIN = (
    (-0.1666666, 0.0083330665, -0.00019809442, 2.6051487e-06),
    (
        -0.16666666666666666, 0.008333333333333207, -0.00019841269841212476,
        2.7557319211568724e-06, -2.5052106904300523e-08, 1.6058940992978554e-10,
        -7.643019033896989e-13, 2.721414875221249e-15,
    ),
)
#: (atan(t) / t - 1) / t² in powers of t², for |t| <= 1.
_ATAN = (
    (
        -0.33333153, 0.19993773, -0.14211056, 0.106660046, -0.07552215, 0.043211866, -0.016367933,
        0.0029206933,
    ),
    (
        -0.3333333333333186, 0.1999999999975502, -0.14285714271334807, 0.11111110678749152,
        -0.09090901235395218, 0.07692212930523114, -0.06665860362844113, 0.05877307769350104,
        -0.05239232993993464, 0.046739495853120976, -0.04092638163137022, 0.03406780971299941,
        -0.025826795005124272, 0.01697803402963229, -0.009184557882547429, 0.0038559742273198147,
        -0.0011640715210180573, 0.0002230223470185565, -2.0258547362062927e-05,
    ),
)
# fmt: on


def _wave(op: Operator, x: Expression) -> tuple[Expression, Expression]:
    """Whether `x` is too large to reduce, and if not ±sin(x - nπ).

    n is whole for the sine, and halfway between for the cosine.
    """
    # Unfused, the product of n and a piece of π is exact only if the two fit one float together.
    widths: Sequence[int]
    if current_target().has_fma:
        limit, widths = pick(x, (2**17, (24,) * 3), (2**38, (53,) * 3))
    else:
        limit, widths = pick(x, (2**12, (12, 12, 12, 12, 24)), (2**24, (29, 29, 29, 53)))
    if op is ops.sin:
        rounded = fma(x, float(1 / PI), rounder(x))
        n = rounded - rounder(x)
    else:
        rounded = fma(fabs(x), float(1 / PI), 0.5) + rounder(x)
        n = rounded - rounder(x) - like(x, 0.5)
    r = reduced(x if op is ops.sin else fabs(x), n, PI, widths)
    # Adding 0 makes a zero correction positive, which keeps the sign of sin(-0).
    near = fma(fma(polynomial(r * r, pick(x, *_SIN)), r * r, 0), r, r)
    sign = shl(bits_of(rounded), pick(x, 31, 63))
    result = float_of(call(ops.bitwise_xor, bits_of(clamped(near, 1)), sign))
    return gt(fabs(x), limit), result


def sin(x: Expression) -> Expression:
    return call(library_where[ops.sin], *_wave(ops.sin, x), x)


def cos(x: Expression) -> Expression:
    return call(library_where[ops.cos], *_wave(ops.cos, x), x)


def tan(x: Expression) -> Expression:
    (is_far, sine), (_, cosine) = _wave(ops.sin, x), _wave(ops.cos, x)
    return call(library_where[ops.tan], is_far, div(sine, cosine), x)


def atan2(y: Expression, x: Expression) -> Expression:
    """From the angle in the first octant."""
    rise, run = fabs(y), fabs(x)
    is_steep = gt(rise, run)
    t = div(where(is_steep, run, rise), where(is_steep, rise, run))
    angle = fma(polynomial(t * t, pick(x, *_ATAN)) * (t * t), t, t)
    # The quotient of two zeros or two infinities was NaN.
    angle = where(eq(rise, run), where(eq(run, 0), 0, like(x, math.pi / 4)), angle)
    angle = where(is_steep, like(x, math.pi / 2) - angle, angle)
    return copysign(where(call(ops.signbit, x), like(x, math.pi) - angle, angle), y)


def atan(x: Expression) -> Expression:
    return atan2(x, like(x, 1))


def _other_side(x: Expression) -> Expression:
    """sqrt(1 - x²)"""
    square = fma(neg(x), x, 1) if current_target().has_fma else (like(x, 1) - x) * (x + 1)
    return call(ops.sqrt, square)


def asin(x: Expression) -> Expression:
    return atan2(x, _other_side(x))


def acos(x: Expression) -> Expression:
    return atan2(_other_side(x), x)


def hypot(x: Expression, y: Expression) -> Expression:
    """Scaled by a power of two where the squares would overflow or underflow."""
    size = where(gt(fabs(x), fabs(y)), fabs(x), fabs(y))
    bound, factor = pick(x, (2.0**40, 2.0**90), (2.0**400, 2.0**600))

    def scale(large: float) -> Expression:
        small = where(lt(size, like(x, 1 / bound)), like(x, 1 / large), 1)
        return where(gt(size, like(x, bound)), like(x, large), small)

    a, b = x * scale(1 / factor), y * scale(1 / factor)
    result = call(ops.sqrt, fma(a, a, b * b)) * scale(factor)
    return where(either(isinf(x), isinf(y)), like(x, math.inf), result)
