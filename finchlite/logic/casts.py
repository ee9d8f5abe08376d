"""Terms for the conversions that users ask for."""

import math
from typing import Any

from finchlite.algebra import ops
from finchlite.algebra.ftypes import FLOAT32, FLOAT64, NumberFType, element_type, limits, number
from finchlite.errors import DTypeError
from finchlite.logic.elementwise import constant, convert, elementwise, stored
from finchlite.logic.terms import Convert, Map, Reduce, Term


def astype(x: Term, dtype: Any, saturate: bool = False, copy: bool = True) -> Term:
    ftype, is_computed = number(element_type(dtype)), isinstance(x, Map | Convert | Reduce)
    if saturate and "b" not in (ftype.kind, x.type.kind):
        return _saturated(x, ftype)
    if x.type != ftype:
        return convert(x, ftype)
    if copy and not is_computed and not ftype.is_narrow:
        return stored(x)
    # A narrow value that is computed is held in float32, until a conversion rounds it.
    return Convert((x,), None, x.shape, ftype) if ftype.is_narrow and (copy or is_computed) else x


def upcast_floating(x: Term) -> Term:
    return convert(x, FLOAT32) if x.type.kind == "f" and x.type.is_narrow else x


def _saturated(x: Term, target: NumberFType) -> Term:
    if "c" in (x.type.kind, target.kind):
        raise DTypeError(
            f"saturation is not defined for complex numbers, so cannot cast {x.type} to {target}"
        )
    x = convert(x, x.type.widened.strong)
    (low, high), (least, greatest) = limits(target.dtype), limits(x.type.dtype)
    if x.type.kind == target.kind == "f":
        x = convert(x, FLOAT64) if high > greatest else x
        return convert(elementwise(ops.clip, x, constant(low), constant(high)), target)
    if x.type.kind != "f" and target.kind != "f":
        bounds = constant(max(low, least)), constant(min(high, greatest))
        return convert(elementwise(ops.clip, x, *bounds), target)
    # The type of `x` may not hold a bound, so the test is against the nearest number that it does.
    if x.type.kind == "f":
        is_high = elementwise(ops.greater_equal, x, constant(float(high + 1)))
        is_low = elementwise(ops.less_equal, x, constant(float(low)))
        inside = convert(elementwise(ops.where, elementwise(ops.isnan, x), constant(0), x), target)
    else:
        is_high = elementwise(ops.greater, x, constant(min(math.floor(high), greatest)))
        is_low = elementwise(ops.less, x, constant(max(math.ceil(low), least)))
        inside = convert(x, target)
    low, high = (convert(constant(bound), target) for bound in (low, high))
    return elementwise(ops.where, is_high, high, elementwise(ops.where, is_low, low, inside))
