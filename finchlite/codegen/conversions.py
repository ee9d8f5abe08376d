"""Conversions, in terms of those between real types that a machine has. None of them branches.

The narrow types are converted by arithmetic on their bits. A narrow float goes by way of float32,
and a narrow integer by way of a byte. Results are rounded once, to nearest even, and values that a
type cannot hold become what ml_dtypes makes of them.
"""

import math

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import FLOAT32, FLOAT64, INT64, UINT32, NumberFType, limits, number
from finchlite.algebra.narrow import NARROW_FORMATS, FloatFormat, IntegerFormat, Specials
from finchlite.codegen.expansions import (
    all_ones,
    bits_of,
    both,
    copysign,
    either,
    eq,
    fabs,
    float_of,
    ge,
    gt,
    im,
    isnan,
    like,
    lt,
    ne,
    pair,
    re,
    shl,
    shr,
    where,
)
from finchlite.codegen.hardware import as_integer, as_narrow, from_half, to_half
from finchlite.codegen.target import current_target
from finchlite.symbolic.expressions import Cast, Expression, call, cast

_INT32, _UINT8 = (number(np.dtype(code)) for code in ("i4", "u1"))
# The layout of float32.
_MANTISSA_BITS, _EXPONENT_BITS, _BIAS = 23, 8, 127
_SIGN, _EXPONENT = 0x80000000, 0x7F800000


def part_type(ftype: NumberFType) -> NumberFType:
    """The type of each part of a complex number. A real type is its own."""
    return number(np.empty(0, ftype.dtype).real.dtype, ftype.lanes)


def expand(node: Cast) -> Expression | None:
    """One step of a conversion of a scalar, or None for one that a backend spells itself."""
    x, target = node.value, node.type
    if x.type == target:
        return x
    if not x.type.is_narrow:
        return _narrowed(x, target) if target.is_narrow else _ordinary(x, target)
    wide = _widened(x)
    if wide.type.kind == "i" and target in (FLOAT32, FLOAT64) and current_target().is_arm:
        # For NEON, LLVM would extend the sign one lane at a time, so convert an unsigned offset.
        half = -int(limits(x.type.dtype)[0])
        offset = cast(both(bits_of(x) + half, 2 * half - 1), target)
        return offset - like(offset, half)
    # NumPy's float16 overflows an integer as float32 does.
    if wide.type.kind == "f" and target.kind in "iu" and x.type.dtype != np.float16:
        wide = _whole(wide, target)
    return cast(wide, target)


def _ordinary(x: Expression, target: NumberFType) -> Expression | None:
    if target.kind == "b":
        return ne(x, 0)
    if target.kind == "c":
        part = part_type(target)
        real = cast(re(x) if x.type.kind == "c" else x, part)
        return pair(real, cast(im(x), part) if x.type.kind == "c" else like(real, 0))
    if x.type.kind == "c":
        return cast(re(x), target)
    return _truncated(x, target) if x.type.kind == "f" and target.kind != "f" else None


def _truncated(x: Expression, target: NumberFType) -> Expression:
    """Float to integer. Out of range, which C and LLVM leave undefined, it does what x86 does."""
    through = INT64 if limits(target.dtype)[1] >= 2**31 else _INT32
    least = limits(through.dtype)[0]
    limit = like(x, -least)

    def signed(value: Expression) -> Expression:
        return call(as_integer[through.dtype], where(lt(fabs(value), limit), value, least))

    result = signed(x)
    if target.dtype == np.uint64:
        result = where(ge(x, limit), call(ops.bitwise_xor, signed(x - limit), least), result)
    return cast(result, target)


def _widened(x: Expression) -> Expression:
    form, bits = NARROW_FORMATS[x.type.dtype.name], bits_of(x)
    if isinstance(form, IntegerFormat):
        return shr(cast(shl(bits, 8 - form.bits), x.type.widened), 8 - form.bits)
    if x.type.dtype == np.float16 and current_target().converts_half:
        return call(from_half, x)
    return _decoded(bits, form)


def _narrowed(x: Expression, target: NumberFType) -> Expression:
    form = NARROW_FORMATS[target.dtype.name]
    x = re(x) if x.type.kind == "c" else x
    if isinstance(form, IntegerFormat):
        x = _whole(x, target) if x.type.kind == "f" else x
        bits = both(cast(x, _UINT8), 2**form.bits - 1)
    elif target.dtype == np.float16 and current_target().converts_half:
        return call(to_half, _single(x, form))
    else:
        unsigned = number(np.dtype(f"u{target.dtype.itemsize}"))
        bits = cast(_encoded(_single(x, form), form), unsigned)
    return call(as_narrow[target.dtype.name], bits)


def _whole(x: Expression, target: NumberFType) -> Expression:
    """A float's integer part, or 0 if that is outside the target's range."""
    least, greatest = limits(target.dtype)
    real = x.type.dtype.type
    below = min(real(least - 1), np.nextafter(real(least), real(-math.inf)))
    inside = both(gt(x, like(x, below)), lt(x, like(x, greatest + 1)))
    return cast(where(inside, x, 0), target.widened)


def _sticky(bits: Expression, count: int) -> Expression:
    """Clear the low bits, and set the next one if any was set. A later rounding sees no change."""
    low = like(bits, 2**count - 1)
    return both(either(bits, both(bits, low) + low), call(ops.bitwise_invert, low))


def _single(x: Expression, form: FloatFormat) -> Expression:
    """A float32 that rounds to the same value of the format as a real number does."""
    if x.type.kind != "f":
        # float32 holds an integer exactly, unless that overflows the format anyway.
        if x.type.dtype.itemsize <= 2 or form.limits[1] < 2**_MANTISSA_BITS:
            return cast(x, FLOAT32)
        if x.type.dtype.itemsize == 8:
            exact = lt(x, 2**53) if x.type.kind == "u" else both(lt(x, 2**53), gt(x, -(2**53)))
            x = where(exact, x, _sticky(x, 11))
        x = cast(x, FLOAT64)
    if x.type == FLOAT32:
        return x
    if not form.signed:
        # These formats tell a number from zero however small it is, so it must not underflow.
        least = like(x, 2.0**-149)
        x = where(both(gt(fabs(x), 0), lt(fabs(x), least)), copysign(least, x), x)
    # With two bits more than the format, it is exact even where float32 is subnormal.
    return cast(float_of(_sticky(bits_of(x), 52 - form.mantissa_bits - 2)), FLOAT32)


def _pattern(value: float) -> int:
    return int(np.float32(value).view(np.uint32))


def _decoded(stored: Expression, form: FloatFormat) -> Expression:
    bits, shift = cast(stored, UINT32), _MANTISSA_BITS - form.mantissa_bits
    if form.exponent_bits == _EXPONENT_BITS and form.mantissa_bits:
        return float_of(shl(bits, shift))
    code = both(bits, 2**form.code_bits - 1)
    value = float_of(shl(code, shift) + ((_BIAS - form.bias) << _MANTISSA_BITS))
    if form.mantissa_bits:
        # A subnormal code has gained a leading 1. Taking that off lessens only such a value.
        subnormal = value + value - like(value, 2.0 ** (1 - form.bias))
        value = where(lt(subnormal, value), subnormal, value)
    else:
        value = where(eq(code, 0), like(value, form.value(0)), value)
    special = gt(cast(code, _INT32), form.greatest_code)
    if form.specials is Specials.IEEE:
        value = float_of(either(bits_of(value), where(special, like(bits, _EXPONENT), 0)))
    elif form.specials is Specials.NAN_ON_TOP:
        value = where(special, like(value, math.nan), value)
    elif form.specials is Specials.NAN_FOR_NEGATIVE_ZERO:
        value = where(eq(bits, 2**form.code_bits), all_ones(value), value)
    if not form.signed:
        return value
    if form.code_bits + 1 == 8 * stored.type.dtype.itemsize:
        sign = shl(bits, 31 - form.code_bits)
    else:
        # To ml_dtypes, each spare bit of the byte is a sign too.
        sign = like(bits, 2**form.code_bits - 1) - bits
    return float_of(either(bits_of(value), both(sign, _SIGN)))


def _encoded(x: Expression, form: FloatFormat) -> Expression:
    """The bits of a float32 in the format, at the low end of a uint32."""
    bits, shift = bits_of(x), _MANTISSA_BITS - form.mantissa_bits
    half, ones = 2 ** (shift - 1), like(bits, 2**32 - 1)
    if not form.mantissa_bits:
        # The leading 1 is odd, so every tie goes up. Code 0 is a subnormal number of float32.
        code = where(lt(x, like(x, 1.5 * form.value(0))), 0, shr(bits + half, shift))
        return where(gt(x, 0), code, ones)
    if form.exponent_bits == _EXPONENT_BITS:
        return shr(where(isnan(x), ones, bits + (half - 1) + both(shr(bits, shift), 1)), shift)
    code, sign_bit = _code(x, form), 2**form.code_bits
    if not form.signed:
        return where(ge(x, 0), code, ones)
    sign = both(shr(bits, 31 - form.code_bits), sign_bit)
    if form.specials is Specials.IEEE:
        code = where(isnan(x), sign_bit - 1, code)
    elif form.specials is Specials.NAN_FOR_NEGATIVE_ZERO:
        sign = where(eq(code, 0), 0, sign)
    elif form.specials is Specials.NONE:
        # ml_dtypes makes a NaN the zero of the other sign.
        return where(isnan(x), call(ops.bitwise_xor, sign, sign_bit), either(code, sign))
    return either(code, sign)


def _code(x: Expression, form: FloatFormat) -> Expression:
    """The code nearest to |x|. Overflow and NaN give the first special code, if there is one."""
    shift, least_normal = _MANTISSA_BITS - form.mantissa_bits, 2.0 ** (1 - form.bias)
    top = like(x, form.value(form.greatest_code + (form.specials is not Specials.NONE)))
    if current_target().is_arm:
        # LLVM would use `fminnm` for the floats, which lets a signaling NaN through.
        size = float_of(call(ops.minimum, bits_of(fabs(x)), bits_of(top)))
    else:
        size = where(lt(fabs(x), top), fabs(x), top)
    power = float_of(both(bits_of(size), _EXPONENT))
    power = where(gt(power, like(x, least_normal)), power, like(x, least_normal))
    # The last place of `rounder` is the format's at this power, so adding it rounds, and leaves a
    # count of such places in the low bits. Its own low bits take the bias off the exponent.
    offset = -(_pattern(least_normal) >> shift) % 2**16
    rounder = float_of(bits_of(power) + ((shift << _MANTISSA_BITS) + offset))
    code = bits_of(size + rounder) + shr(bits_of(power), shift)
    return both(code, 0xFF if form.code_bits <= 8 else 0xFFFF)
