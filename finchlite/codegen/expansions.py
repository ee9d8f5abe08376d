"""NumPy's meaning of each operator, in terms of what a machine or its C library has.

A backend spells only the operations for which `expand`, here and in `elementary`, gives None. No
expansion traps or branches, so each serves for vectors too.
"""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import COMPLEX128, FLOAT32, FLOAT64, INT64, UINT64, number
from finchlite.algebra.operator import Operator
from finchlite.codegen.hardware import (
    as_float,
    as_unsigned,
    complex_asin,
    complex_atanh,
    complex_power,
    make_complex,
    modulus,
    quotient,
    shift_left,
    shift_right,
)
from finchlite.codegen.target import current_target
from finchlite.symbolic.expressions import (
    FALSE,
    TRUE,
    Call,
    Expression,
    Literal,
    call,
    cast,
    constant,
)

Expansion = Callable[..., Expression | None]
_EXPANSIONS: dict[tuple[Operator, str], Expansion] = {}


def expand(node: Call) -> Expression | None:
    """One step of expansion of a call on scalars."""
    expansion = _EXPANSIONS.get((node.op, node.operands[-1].type.kind))
    return expansion and expansion(*node.operands)


def _define(op: Operator, kinds: str, expansion: Expansion) -> None:
    _EXPANSIONS.update({(op, kind): expansion for kind in kinds})


def _defines(op: Operator, kinds: str) -> Callable[[Expansion], None]:
    return lambda expansion: _define(op, kinds, expansion)


def _builder(op: Operator) -> Callable[..., Any]:
    return lambda *operands: call(op, *operands)


where, div, neg, fabs, copysign = map(
    _builder, (ops.where, ops.divide, ops.negative, ops.fabs, ops.copysign)
)
eq, ne, lt, le, gt, ge = map(_builder, ops.COMPARISONS)
both, either, no = map(_builder, (ops.bitwise_and, ops.bitwise_or, ops.bitwise_invert))
isnan, isinf, re, im, pair = map(_builder, (ops.isnan, ops.isinf, ops.real, ops.imag, make_complex))
exp, log, sin, cos, hypot = map(_builder, (ops.exp, ops.log, ops.sin, ops.cos, ops.hypot))
bits_of, float_of, shl, shr = map(_builder, (as_unsigned, as_float, shift_left, shift_right))


def like(x: Expression, value: complex) -> Expression:
    return constant(value, x.type)


def _same(x: Expression) -> Expression:
    return x


# Every kind

for _op, _kinds in [
    (ops.positive, "iufc"),
    (ops.abs, "bu"),
    (ops.conj, "biuf"),
    (ops.real, "biuf"),
    *((rounding, "biu") for rounding in (ops.floor, ops.ceil, ops.trunc, ops.round)),
]:
    _define(_op, _kinds, _same)
_define(ops.imag, "biuf", lambda x: like(x, 0))
_define(ops.square, "iufc", lambda x: x * x)
_define(ops.clip, "biufc", lambda x, low, high: call(ops.minimum, call(ops.maximum, x, low), high))
_define(ops.multiply_add, "biu", lambda a, b, c: a * b + c)


@_defines(ops.byteswap, "biuf")
def _(x: Expression) -> Expression:
    size = x.type.dtype.itemsize
    bits = call(as_unsigned, x) if x.type.kind == "f" else cast(x, number(np.dtype(f"u{size}")))
    moved = [
        call(shift_left, both(call(shift_right, bits, 8 * n), 255), 8 * (size - 1 - n))
        for n in range(size)
    ]
    swapped = reduce(either, moved)
    return call(as_float, swapped) if x.type.kind == "f" else cast(swapped, x.type)


# Booleans and integers

for _op in (ops.add, ops.maximum, ops.fmax, ops.logical_or):
    _define(_op, "b", either)
for _op in (ops.multiply, ops.minimum, ops.fmin, ops.logical_and):
    _define(_op, "b", both)
_define(ops.logical_xor, "b", ne)
_define(ops.logical_not, "b", no)
_define(ops.isnan, "biu", lambda x: FALSE)
_define(ops.isinf, "biu", lambda x: FALSE)
_define(ops.isfinite, "biu", lambda x: TRUE)
for _op in (ops.minimum, ops.fmin):
    _define(_op, "iu", lambda a, b: where(lt(a, b), a, b))
for _op in (ops.maximum, ops.fmax):
    _define(_op, "iu", lambda a, b: where(gt(a, b), a, b))
_define(ops.negative, "iu", lambda x: like(x, 0) - x)
_define(ops.abs, "i", lambda x: where(lt(x, 0), neg(x), x))
_define(ops.sign, "iu", lambda x: cast(gt(x, 0), x.type) - cast(lt(x, 0), x.type))
_define(ops.reciprocal, "iu", lambda x: cast(div(1, cast(x, FLOAT64)), x.type))
_define(ops.within, "i", lambda index, size: lt(cast(index, UINT64), cast(size, UINT64)))


def _mixed(op: Operator) -> Expansion:
    """Compare an int64 with a uint64: a negative number is below every unsigned one."""

    def expansion(a: Expression, b: Expression) -> Expression | None:
        if a.type == b.type:
            return None
        signed, when_negative = (a, op(-1, 0)) if a.type == INT64 else (b, op(0, -1))
        return where(
            lt(signed, 0),
            TRUE if when_negative else FALSE,
            call(op, cast(a, UINT64), cast(b, UINT64)),
        )

    return expansion


for _op in ops.COMPARISONS:
    _define(_op, "iu", _mixed(_op))


def _divisor(b: Expression) -> Expression:
    """1 in place of the divisors that trap: 0, and -1 for the least integer."""
    return where(either(eq(b, 0), eq(b, -1)) if b.type.kind == "i" else eq(b, 0), 1, b)


def _wrong_side(rest: Expression, b: Expression) -> Expression:
    return both(ne(rest, 0), ne(lt(rest, 0), lt(b, 0)))


@_defines(ops.floor_divide, "iu")
def _(a: Expression, b: Expression) -> Expression:
    result = call(quotient, a, _divisor(b))
    if a.type.kind == "i":
        result = where(
            eq(b, -1), neg(a), result - cast(_wrong_side(call(ops.fmod, a, b), b), a.type)
        )
    return where(eq(b, 0), 0, result)


_define(ops.fmod, "iu", lambda a, b: call(modulus, a, _divisor(b)))


@_defines(ops.remainder, "iuf")
def _(a: Expression, b: Expression) -> Expression:
    rest = call(ops.fmod, a, b)
    result = where(_wrong_side(rest, b), rest + b, rest)
    return where(eq(rest, 0), copysign(0, b), result) if a.type.kind == "f" else result


def _shifted(op: Operator) -> Expansion:
    def expansion(a: Expression, count: Expression) -> Expression:
        last = 8 * a.type.dtype.itemsize - 1
        inside = both(ge(count, 0), le(count, last))
        result = call(op, a, where(inside, count, last))
        return result if op is shift_right and a.type.kind == "i" else where(inside, result, 0)

    return expansion


_define(ops.bitwise_left_shift, "iu", _shifted(shift_left))
_define(ops.bitwise_right_shift, "iu", _shifted(shift_right))

# Floats


def all_ones(x: Expression) -> Expression:
    """The NaN with every bit set. Selecting it takes one `or`, which is cheaper than a blend."""
    return Literal(np.frombuffer(b"\xff" * 8, x.type.dtype)[0])


_define(ops.abs, "f", fabs)
_define(ops.round, "fc", _builder(ops.rint))
_define(ops.reciprocal, "f", lambda x: div(1, x))
_define(ops.isnan, "f", lambda x: ne(x, x))
_define(ops.isinf, "f", lambda x: eq(fabs(x), like(x, math.inf)))
_define(ops.isfinite, "f", lambda x: lt(fabs(x), like(x, math.inf)))
_define(ops.signbit, "f", lambda x: lt(copysign(1, x), 0))
_define(
    ops.sign, "f", lambda x: where(isnan(x), x, cast(gt(x, 0), x.type) - cast(lt(x, 0), x.type))
)
_define(ops.minimum, "f", lambda a, b: where(isnan(a), all_ones(a), where(lt(a, b), a, b)))
_define(ops.maximum, "f", lambda a, b: where(isnan(a), all_ones(a), where(gt(a, b), a, b)))
_define(ops.fmin, "fc", lambda a, b: where(either(isnan(b), le(a, b)), a, b))
_define(ops.fmax, "fc", lambda a, b: where(either(isnan(b), ge(a, b)), a, b))


@_defines(ops.floor_divide, "f")
def _(a: Expression, b: Expression) -> Expression:
    rest = call(ops.fmod, a, b)
    exact = div(a - rest, b) - cast(_wrong_side(rest, b), a.type)
    whole = call(ops.floor, exact)
    nearest = whole + cast(gt(exact - whole, like(a, 0.5)), a.type)
    return where(eq(b, 0), div(a, b), where(eq(exact, 0), copysign(0, div(a, b)), nearest))


@_defines(ops.logaddexp, "f")
def _(a: Expression, b: Expression) -> Expression:
    general = call(ops.maximum, a, b) + call(ops.log1p, exp(neg(fabs(a - b))))
    return where(eq(a, b), a + like(a, math.log(2)), general)


# Words of several short numbers


def _halves(pair: Expression) -> tuple[Expression, Expression]:
    return float_of(shl(pair, 16)), float_of(both(pair, 0xFFFF0000))


_define(ops.pair, "f", lambda a, b: either(shr(bits_of(a), 16), both(bits_of(b), 0xFFFF0000)))
_define(ops.pair_dot, "u", lambda a, b: call(ops.DOTS[ops.pair_dot], a, b, constant(-0.0, FLOAT32)))


@_defines(ops.DOTS[ops.pair_dot], "f")
def _(a: Expression, b: Expression, total: Expression) -> Expression:
    for factors in zip(_halves(a), _halves(b), strict=True):
        total = call(ops.multiply_add, *factors, total)
    return total


def _fields(word: Expression, dtype: type) -> list[Expression]:
    bits, is_signed = np.iinfo(dtype).bits, np.iinfo(dtype).min < 0
    fields = (shr(shl(word, 32 - bits - at), 32 - bits) for at in range(0, 32, bits))
    return [x if is_signed else both(x, 2**bits - 1) for x in fields]


def _integer_dot(
    op: Operator, a: Expression, b: Expression, total: Expression | None = None
) -> Expression:
    if total is None:
        return call(ops.DOTS[op], a, b, like(a, 0))
    return sum(map(operator.mul, *map(_fields, (a, b), ops.FIELDS[op])), total)


for _op in ops.FIELDS:
    _define(_op, "i", partial(_integer_dot, _op))
    _define(ops.DOTS[_op], "i", partial(_integer_dot, _op))

# Complex numbers


def _by_parts(op: Operator) -> Expansion:
    return lambda *z: pair(call(op, *map(re, z)), call(op, *map(im, z)))


def _scaled(z: Expression, factor: float) -> Expression:
    return pair(re(z) * like(re(z), factor), im(z) * like(re(z), factor))


def _lexicographic(strict: Operator, last: Operator) -> Expansion:
    def expansion(a: Expression, b: Expression) -> Expression:
        ahead = both(call(strict, re(a), re(b)), no(either(isnan(im(a)), isnan(im(b)))))
        return either(ahead, both(eq(re(a), re(b)), call(last, im(a), im(b))))

    return expansion


for _op in (ops.add, ops.subtract, ops.negative, ops.rint, ops.byteswap):
    _define(_op, "c", _by_parts(_op))
for _strict, _loose in ((ops.less, ops.less_equal), (ops.greater, ops.greater_equal)):
    _define(_strict, "c", _lexicographic(_strict, _strict))
    _define(_loose, "c", _lexicographic(_strict, _loose))
_define(ops.conj, "c", lambda z: pair(re(z), neg(im(z))))
_define(ops.abs, "c", lambda z: hypot(re(z), im(z)))
_define(ops.equal, "c", lambda a, b: both(eq(re(a), re(b)), eq(im(a), im(b))))
_define(ops.not_equal, "c", lambda a, b: no(eq(a, b)))
_define(ops.isnan, "c", lambda z: either(isnan(re(z)), isnan(im(z))))
_define(ops.isinf, "c", lambda z: either(isinf(re(z)), isinf(im(z))))
_define(ops.isfinite, "c", lambda z: no(either(isnan(z), isinf(z))))
_define(ops.minimum, "c", lambda a, b: where(either(isnan(a), le(a, b)), a, b))
_define(ops.maximum, "c", lambda a, b: where(either(isnan(a), ge(a, b)), a, b))
_define(ops.log2, "c", lambda z: _scaled(log(z), 1 / math.log(2)))
_define(ops.log10, "c", lambda z: _scaled(log(z), 1 / math.log(10)))
_define(ops.exp2, "c", lambda z: exp(_scaled(z, math.log(2))))
_define(
    ops.log1p, "c", lambda z: pair(log(hypot(re(z) + 1, im(z))), call(ops.atan2, im(z), re(z) + 1))
)


@_defines(ops.multiply, "c")
def _(a: Expression, b: Expression) -> Expression:
    if not current_target().has_fma:
        return pair(re(a) * re(b) - im(a) * im(b), re(a) * im(b) + im(a) * re(b))
    fused = _builder(ops.multiply_add)  # with the roundings of NumPy's own vector loops
    return pair(fused(re(a), re(b), neg(im(a) * im(b))), fused(re(a), im(b), im(a) * re(b)))


@_defines(ops.multiply_add, "c")
def _(a: Expression, b: Expression, c: Expression) -> Expression:
    fused = _builder(ops.multiply_add)
    real = fused(neg(im(a)), im(b), fused(re(a), re(b), re(c)))
    return pair(real, fused(im(a), re(b), fused(re(a), im(b), im(c))))


@_defines(ops.divide, "c")
def _(a: Expression, b: Expression) -> Expression:
    # Smith's method: scale by the larger part of the divisor, so that nothing overflows early.
    flat = ge(fabs(re(b)), fabs(im(b)))
    large, small = where(flat, re(b), im(b)), where(flat, im(b), re(b))
    ratio = div(small, large)
    scale = div(1, large + small * ratio)
    real = where(flat, re(a) + im(a) * ratio, re(a) * ratio + im(a))
    imag = where(flat, im(a) - re(a) * ratio, im(a) * ratio - re(a))
    by_zero = pair(div(re(a), like(large, 0)), div(im(a), like(large, 0)))
    return where(eq(b, 0), by_zero, pair(real * scale, imag * scale))


@_defines(ops.reciprocal, "c")
def _(z: Expression) -> Expression:
    flat = le(fabs(im(z)), fabs(re(z)))
    large, small = where(flat, re(z), im(z)), where(flat, im(z), re(z))
    ratio = div(small, large)
    size = large + small * ratio
    return pair(div(where(flat, 1, ratio), size), div(neg(where(flat, ratio, 1)), size))


@_defines(ops.sign, "c")
def _(z: Expression) -> Expression:
    size, x, y = call(ops.abs, z), re(z), im(z)
    nowhere = like(z, complex(math.nan, math.nan))
    infinite = where(isinf(x), pair(copysign(1, x), like(x, 0)), pair(like(x, 0), copysign(1, y)))
    finite = where(eq(size, 0), 0, pair(div(x, size), div(y, size)))
    return where(both(isinf(x), isinf(y)), nowhere, where(isinf(size), infinite, finite))


@_defines(ops.exp, "c")
def _(z: Expression) -> Expression:
    x, y = re(z), im(z)
    # A part may be finite where exp(x) is not.
    is_large = gt(x, 80)
    size, scale = exp(where(is_large, x - 64, x)), where(is_large, like(x, math.exp(64)), 1)
    usual = pair(size * cos(y) * scale, where(eq(y, 0), y, size * sin(y) * scale))
    no_angle = where(lt(x, 0), pair(size, copysign(0, y)), pair(x, y - y))
    return where(both(isinf(x), no(call(ops.isfinite, y))), no_angle, usual)


@_defines(ops.expm1, "c")
def _(z: Expression) -> Expression:
    half = sin(im(z) * like(im(z), 0.5))
    return pair(call(ops.expm1, re(z)) * cos(im(z)) - half * half * 2, exp(re(z)) * sin(im(z)))


@_defines(ops.pow, "c")
def _(a: Expression, b: Expression) -> Expression:
    result = cast(call(complex_power, cast(a, COMPLEX128), cast(b, COMPLEX128)), a.type)
    for power, exact in ((-1, div(1, like(a, 1) * a)), (1, a), (2, a * a), (3, a * (a * a))):
        result = where(eq(b, power), exact, result)
    of_zero = where(gt(re(b), 0), 0, like(a, complex(math.nan, math.nan)))
    return where(eq(b, 0), 1, where(eq(a, 0), of_zero, result))


# The C library of Windows gets the imaginary parts of these wrong: on the branch cuts, at infinity,
# or both. It gives asin(2 + 0j) as a real number. Its `cacos` is right.


def _on_windows(expansion: Expansion) -> Expansion:
    return lambda z: expansion(z) if current_target().is_windows else None


def _asin(z: Expression) -> Expression:
    return pair(re(call(complex_asin, z)), copysign(im(call(ops.acos, z)), im(z)))


def _atanh(z: Expression) -> Expression:
    return pair(re(result := call(complex_atanh, z)), copysign(im(result), im(z)))


def _swapped(z: Expression) -> Expression:
    return pair(im(z), re(z))


_define(ops.asin, "c", _on_windows(_asin))
_define(ops.atanh, "c", _on_windows(_atanh))
_define(ops.asinh, "c", _on_windows(lambda z: _swapped(_asin(_swapped(z)))))
_define(ops.atan, "c", _on_windows(lambda z: _swapped(_atanh(_swapped(z)))))
