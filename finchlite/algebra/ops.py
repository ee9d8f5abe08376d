"""The operator table. Names follow the array API standard, and meanings follow NumPy.

A `derivative` has one formula for each operand, separated by commas. The operands are `x`, `y` and
`w`, the result is `z`, and `g` is the gradient of the result. `wins(a, b)` is 1 if `a > b`, a half
if they are equal, and else 0. Ties, kinks and complex numbers follow JAX.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import BOOL, FLOAT32, INT32, INT64, UINT32, NumberFType, number
from finchlite.algebra.operator import (
    Element,
    Operator,
    Rule,
    Signature,
    Types,
    common,
    comparison,
    component,
    like,
    logical,
    rounding,
    selection,
)

TABLE: dict[str, Operator] = {}


def _row(name: str, function: Any, arity: int, rule: Rule, **algebra: Any) -> Operator:
    TABLE[name] = Operator(name, function, arity, rule, **algebra)
    return TABLE[name]


def _ufunc(name: str, rule: Rule | None = None, **algebra: Any) -> Operator:
    ufunc = getattr(np, name)
    return _row(name, ufunc, ufunc.nin, rule or like(ufunc), **algebra)


def _constant(value: int, kinds: str = "biufc") -> Element:
    return lambda dtype: np.array(value).astype(dtype)[()] if dtype.kind in kinds else None


def _extreme(sign: int, kinds: str = "biufc") -> Element:
    def element(dtype: np.dtype) -> Any:
        if dtype.kind not in kinds:
            return None
        if dtype.kind in "iu":
            return dtype.type(np.iinfo(dtype).max if sign > 0 else np.iinfo(dtype).min)
        end = sign * np.inf
        return dtype.type({"b": sign > 0, "f": end, "c": complex(end, end)}[dtype.kind])

    return element


def _monoid(name: str, identity: Element, rule: Rule | None = None, **algebra: Any) -> Operator:
    return _ufunc(name, rule, identity=identity, associative=True, commutative=True, **algebra)


def _lattice(
    name: str, identity: Element, absorbing: Element, rule: Rule | None = None, **algebra: Any
) -> Operator:
    return _monoid(name, identity, rule, annihilator=absorbing, idempotent=True, **algebra)


def _erf(x: Any) -> Any:
    """NumPy has no erf. Its types are those of cbrt, which also takes only real numbers."""
    x = np.asarray(x)
    _, dtype = np.cbrt.resolve_dtypes((x.dtype, None))
    values = np.fromiter(map(math.erf, x.ravel().tolist()), np.float64, x.size)
    return values.reshape(x.shape).astype(dtype)[()]


def _make_complex(real: Any, imag: Any) -> Any:
    result = np.empty(np.broadcast(real, imag).shape, np.result_type(np.hypot(real, imag), 1j))
    result.real, result.imag = real, imag
    return result[()]


def _from_parts(types: Types) -> Signature:
    whole = number(np.result_type(like(np.hypot)(types).result.widened.dtype, np.complex64))
    return Signature((number(np.empty(0, whole.dtype).real.dtype),) * 2, whole)


def _pair(first: Any, second: Any) -> Any:
    return first.view(np.uint32) >> 16 | second.view(np.uint32) & 0xFFFF0000


def _pair_dot(a: Any, b: Any) -> Any:
    firsts, seconds = (a << 16, b << 16), (a & 0xFFFF0000, b & 0xFFFF0000)
    return np.add(*(x.view(np.float32) * y.view(np.float32) for x, y in (firsts, seconds)))


def _integer_dot(types: tuple[type, type], *words: Any) -> Any:
    pairs = zip(np.broadcast_arrays(*words), types, strict=True)
    a, b = (np.array(x[..., None], order="C").view(dtype).astype(np.int32) for x, dtype in pairs)
    return (a * b).sum(-1, np.int32)


def _adding(op: Operator, word: NumberFType, total: NumberFType) -> Operator:
    return _fixed(f"{op.name}_add", lambda a, b, c: op(a, b) + c, word, word, total, total)


def _fixed(name: str, function: Any, *types: NumberFType) -> Operator:
    """An operator of one signature, with the type of its result last."""
    return _row(name, function, len(types) - 1, lambda _: Signature(types[:-1], types[-1]))


# No float annihilates: 0 * nan and min(-inf, nan) are both nan.
add = _monoid("add", _constant(0), derivative="g, g")
multiply = _monoid(
    "multiply", _constant(1), annihilator=_constant(0, "biu"), derivative="g * y, x * g"
)
minimum = _lattice(
    "minimum", _extreme(+1), _extreme(-1, "biu"), derivative="g * wins(y, x), g * wins(x, y)"
)
maximum = _lattice(
    "maximum", _extreme(-1), _extreme(+1, "biu"), derivative="g * wins(x, y), g * wins(y, x)"
)
bitwise_and = _lattice("bitwise_and", _constant(-1, "biu"), _constant(0, "biu"))
bitwise_or = _lattice("bitwise_or", _constant(0, "biu"), _constant(-1, "biu"))
bitwise_xor = _monoid("bitwise_xor", _constant(0, "biu"))
logical_and = _lattice("logical_and", _constant(1, "b"), _constant(0, "b"), logical)
logical_or = _lattice("logical_or", _constant(0, "b"), _constant(1, "b"), logical)
logical_xor = _monoid("logical_xor", _constant(0, "b"), logical)

subtract = _ufunc("subtract", merged_by=add, derivative="g, -g")
divide = _ufunc("divide", derivative="g / y, -(g * z) / y")
floor_divide = _ufunc("floor_divide", derivative="0, 0")
remainder = _ufunc("remainder", derivative="g, -g * (x // y)")
fmod = _ufunc("fmod", derivative="g, -g * trunc(x / y)")
pow = _ufunc(
    "pow",
    cost="polynomial",
    derivative="g * where(y == 0, 0, y * x ** (y - 1)), g * log(where(x == 0, 1, x)) * z",
)
negative = _ufunc("negative", derivative="-g")
positive = _ufunc("positive", derivative="g")
abs = _ufunc(
    "abs",
    derivative="g * conj(x) / where(z == 0, 1, z) if is_complex else g * where(x >= 0, 1, -1)",
)
fabs = _ufunc("fabs", derivative="g * where(x >= 0, 1, -1)")
sign = _ufunc("sign", derivative="0")
square = _ufunc("square", derivative="g * (2 * x)")
reciprocal = _ufunc("reciprocal", derivative="-g * z * z")
fmin = _ufunc("fmin", derivative="where((x < y) | isnan(y), g, 0), where((x < y) | isnan(y), 0, g)")
fmax = _ufunc("fmax", derivative="where((x > y) | isnan(y), g, 0), where((x > y) | isnan(y), 0, g)")
clip = _row(
    "clip",
    np.clip,
    3,
    common,
    derivative="g * (wins(x, y) * wins(w, maximum(x, y))), "
    "g * (wins(y, x) * wins(w, maximum(x, y))), g * wins(maximum(x, y), w)",
)
where = _row(
    "where",
    lambda c, a, b: np.asarray(np.where(c, a, b))[()],
    3,
    selection,
    derivative="0, where(x, g, 0), where(x, 0, g)",
)

bitwise_invert = _ufunc("bitwise_invert")
bitwise_left_shift = _ufunc("bitwise_left_shift")
bitwise_right_shift = _ufunc("bitwise_right_shift")
logical_not = _ufunc("logical_not", logical)

equal = _ufunc("equal", comparison)
not_equal = _ufunc("not_equal", comparison)
less = _ufunc("less", comparison)
less_equal = _ufunc("less_equal", comparison)
greater = _ufunc("greater", comparison)
greater_equal = _ufunc("greater_equal", comparison)
isfinite = _ufunc("isfinite")
isinf = _ufunc("isinf")
isnan = _ufunc("isnan")
signbit = _ufunc("signbit")

ceil = _ufunc("ceil", derivative="0")
floor = _ufunc("floor", derivative="0")
trunc = _ufunc("trunc", derivative="0")
rint = _ufunc("rint", derivative="0")
round = _row("round", np.round, 1, rounding, derivative="0")
copysign = _ufunc("copysign", derivative="g * where(signbit(x) == signbit(y), 1, -1), 0")
nextafter = _ufunc("nextafter", cost="library")

real = _row("real", np.real, 1, component, derivative="g")
imag = _row("imag", np.imag, 1, component, derivative="g * -1j if is_complex else 0")
conj = _ufunc("conj", derivative="conj(g)")

sqrt = _ufunc("sqrt", derivative="g * (0.5 / z)")
cbrt = _ufunc("cbrt", cost="library", derivative="g / (3 * z * z)")
hypot = _ufunc(
    "hypot",
    cost="polynomial",
    derivative="g * where(z == 0, 0.5, x) / where(z == 0, 1, z), "
    "g * where(z == 0, 0.5, y) / where(z == 0, 1, z)",
)
exp = _ufunc("exp", cost="polynomial", derivative="g * z")
exp2 = _ufunc("exp2", cost="polynomial", derivative="g * z * log(2)")
expm1 = _ufunc("expm1", cost="polynomial", derivative="g * (z + 1)")
log = _ufunc("log", cost="polynomial", derivative="g / x")
log1p = _ufunc("log1p", cost="polynomial", derivative="g / (x + 1)")
log2 = _ufunc("log2", cost="polynomial", derivative="g / (x * log(2))")
log10 = _ufunc("log10", cost="polynomial", derivative="g / (x * log(10))")
logaddexp = _ufunc("logaddexp", cost="polynomial", derivative="g * exp(x - z), g * exp(y - z)")
sin = _ufunc("sin", cost="polynomial", derivative="g * cos(x)")
cos = _ufunc("cos", cost="polynomial", derivative="-g * sin(x)")
tan = _ufunc("tan", cost="polynomial", derivative="g * (1 + z * z)")
asin = _ufunc("asin", cost="polynomial", derivative="g / sqrt(1 - x * x)")
acos = _ufunc("acos", cost="polynomial", derivative="-g / sqrt(1 - x * x)")
atan = _ufunc("atan", cost="polynomial", derivative="g / (1 + x * x)")
atan2 = _ufunc(
    "atan2", cost="polynomial", derivative="g * y / (x * x + y * y), -g * x / (x * x + y * y)"
)
sinh = _ufunc("sinh", cost="polynomial", derivative="g * cosh(x)")
cosh = _ufunc("cosh", cost="polynomial", derivative="g * sinh(x)")
tanh = _ufunc("tanh", cost="polynomial", derivative="g * (1 - z * z)")
asinh = _ufunc("asinh", cost="polynomial", derivative="g / sqrt(x * x + 1)")
acosh = _ufunc("acosh", cost="polynomial", derivative="g / (sqrt(x - 1) * sqrt(x + 1))")
atanh = _ufunc("atanh", cost="polynomial", derivative="g / (1 - x * x)")
erf = _row(
    "erf",
    _erf,
    1,
    like(np.cbrt),
    cost="polynomial",
    derivative="g * exp(-x * x) * 1.1283791670955126",
)

# The compiler's own operators.
#: `a * b + c`, rounded once where the machine can.
multiply_add = _row(
    "multiply_add", lambda a, b, c: a * b + c, 3, common, derivative="g * y, x * g, g"
)
#: The number whose bytes are in the other order, each part's if it is complex.
byteswap = _row("byteswap", lambda x: x.byteswap(), 1, common)
#: The place of the lowest bit that is set in an int64.
trailing_zeros = _fixed(
    "trailing_zeros",
    lambda x: np.bitwise_count((~x & (x - 1)).view(np.uint64)).astype(np.int64),
    INT64,
    INT64,
)
#: `0 <= index < size`, for a size that is not negative.
within = _fixed("within", lambda index, size: (index >= 0) & (index < size), INT64, INT64, BOOL)
#: From a real and an imaginary part. Unlike `a + b * 1j`, it keeps infinite ones apart.
make_complex = _row("make_complex", _make_complex, 2, _from_parts, derivative="real(g), -imag(g)")
#: Two float32, each cut to a bfloat16, in one word.
pair = _fixed("pair", _pair, FLOAT32, FLOAT32, UINT32)
#: The sum of the two products of two such pairs. An instruction takes subnormal numbers for zero.
pair_dot = _fixed("pair_dot", _pair_dot, UINT32, UINT32, FLOAT32)
#: The same for words of two int16, of four int8, and of four uint8 with four int8.
FIELDS = {
    _fixed(name, partial(_integer_dot, types), INT32, INT32, INT32): types
    for name, types in (
        ("short_dot", (np.int16, np.int16)),
        ("byte_dot", (np.int8, np.int8)),
        ("mixed_dot", (np.uint8, np.int8)),
    )
}
short_dot, byte_dot, mixed_dot = FIELDS
#: Each of these, and the operator that also adds its result to a third operand.
DOTS = {
    op: _adding(op, word, total)
    for op, word, total in ((pair_dot, UINT32, FLOAT32), *((x, INT32, INT32) for x in FIELDS))
}

# These three exist in notation only, so assembly's table leaves them out.
overwrite = Operator("overwrite", lambda old, new: new, 2, common, idempotent=True)
lazy_and = Operator(
    "and", lambda a, b: a and b, 2, common, derivative="where(x, 0, g), where(x, g, 0)"
)
lazy_or = Operator(
    "or", lambda a, b: a or b, 2, common, derivative="where(x, g, 0), where(x, 0, g)"
)

COMPARISONS = (equal, not_equal, less, less_equal, greater, greater_equal)
#: On integers, the result of these can be larger than the operands.
GROWING = (add, subtract, multiply, pow, bitwise_left_shift)
#: A tiny change of an operand can make these jump, so a narrow float is rounded before them.
DISCONTINUOUS = (
    *(*COMPARISONS, floor, ceil, trunc, round, rint, sign, floor_divide, remainder, fmod),
    *(isfinite, isinf, logical_and, logical_or, logical_xor, logical_not, lazy_and, lazy_or),
)


def needs_library(op: Operator, last: NumberFType, literal: Any) -> bool:
    """Given its last operand's type, and its value if that is known.

    The polynomials are for real floats, and serve the complex `exp` too.
    """
    if op is pow:
        return last.kind != "f" and literal != 2
    return op.cost == "library" or (op.cost == "polynomial" and last.kind == "c" and op is not exp)
