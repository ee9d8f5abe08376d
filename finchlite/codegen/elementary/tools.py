"""What the functions are built from, in either precision."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import TypeVar

import numpy as np

from finchlite.algebra import ops
from finchlite.codegen.expansions import gt, like, lt, where
from finchlite.codegen.target import current_target
from finchlite.symbolic.expressions import Expression, call

T = TypeVar("T")

PI = Fraction(0x3243F6A8885A308D313198A2E03707344A4093822299F31D, 2**188)
LN2 = Fraction(0xB17217F7D1CF79ABC9E3B39803F2F6AF, 2**128)


def pick(x: Expression, single: T, double: T) -> T:
    return single if x.type.dtype == np.float32 else double


def fraction_bits(x: Expression) -> int:
    return pick(x, 23, 52)


def bias(x: Expression) -> int:
    return pick(x, 127, 1023)


def fma(a: Expression, b: Expression | float, c: Expression | float) -> Expression:
    # Spelled out without the instruction, or constants would be folded with other roundings.
    b, c = (x if isinstance(x, Expression) else like(a, x) for x in (b, c))
    return call(ops.multiply_add, a, b, c) if current_target().has_fma else a * b + c


def _horner(x: Expression, coefficients: Sequence[Expression | float]) -> Expression:
    *rest, last = coefficients
    total = last if isinstance(last, Expression) else like(x, last)
    for coefficient in reversed(rest):
        total = fma(total, x, coefficient)
    return total


def polynomial(x: Expression, coefficients: Sequence[float]) -> Expression:
    """A long one runs as two chains, which halves the wait, up to the terms that set its error."""
    if len(coefficients) < 10:
        return _horner(x, coefficients)
    even, odd = (_horner(x * x, coefficients[first::2]) for first in (2, 3))
    return _horner(x, [*coefficients[:2], fma(odd, x, even)])


def at_most(x: Expression, limit: float) -> Expression:
    return where(gt(x, like(x, limit)), like(x, limit), x)


def clamped(x: Expression, limit: float) -> Expression:
    """Within ±limit. NaN passes."""
    return at_most(where(lt(x, like(x, -limit)), like(x, -limit), x), limit)


def rounder(x: Expression, offset: int = 0) -> Expression:
    """Adding this rounds a number to a whole n, and leaves n + offset in the sum's low bits."""
    return like(x, 1.5 * 2 ** fraction_bits(x) + offset)


def reduced(x: Expression, n: Expression, period: Fraction, widths: Sequence[int]) -> Expression:
    """x - n * period, with the period cut into pieces of these many bits."""
    for width in widths:
        unit = Fraction(2) ** (math.frexp(period)[1] - width)
        piece = period // unit * unit
        x, period = fma(n, -float(piece), x), period - piece
    return x
